package relay

import (
	"cmp"
	"context"
	"errors"
	"time"

	"spoolkit/castd/internal/store"
	"spoolkit/castd/internal/tree"
	"spoolkit/castd/internal/wire"
)

const (
	// maxQueued chunks may wait for the disk before the intakes do.
	maxQueued = 32
	// gather is how long they wait for company. Each visit to the disk wakes
	// the runtime's other threads, which costs more than writing one chunk.
	gather = 25 * time.Millisecond
	// maxRereads allows for many hosts that share a folder, and each replace a file.
	maxRereads = 256
)

// arrival is a verified chunk, plain or the same as what the host holds.
type arrival struct {
	index int
	chunk *wire.Chunk
}

func (s *session) enqueue(index int, chunk *wire.Chunk) error {
	select {
	case s.queue <- arrival{index, chunk}:
	case <-s.ctx.Done():
		return s.ctx.Err()
	}
	if len(s.queue) >= maxQueued/2 || index < s.layout.ListChunks() || index >= s.layout.Count()-tree.Lanes {
		select {
		case s.urgent <- struct{}{}:
		default:
		}
	}
	return nil
}

// commit stores every chunk, and puts the files in place if the sender's
// digest shows that the chunks are the source's.
func (s *session) commit() error {
	cursor := s.target.Cursor()
	digest, err := s.storeAll(cursor)
	if err := errors.Join(err, cursor.Close()); err != nil {
		return err
	}
	var sealed wire.Digest
	select {
	case sealed = <-s.sealed:
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	}
	for range maxRereads {
		if digest != sealed {
			return errors.New("the data received does not match the source")
		}
		if disturbed, err := s.target.Disturbed(); err != nil {
			return err
		} else if !disturbed {
			return s.target.Commit(s.ctx)
		}
		if digest, err = s.reread(); err != nil {
			return err
		}
	}
	return errors.New("the destination keeps changing")
}

// reread returns the digest of what the host now holds.
func (s *session) reread() (digest wire.Digest, err error) {
	disk := &outlet{forwarder: &s.forwarder}
	defer disk.close()
	for index := range s.layout.Count() {
		chunk, err := disk.load(index, wire.Sum{})
		if err = cmp.Or(err, context.Cause(s.ctx)); err != nil {
			return digest, err
		}
		digest.Add(index%tree.Lanes, chunk.Sum())
		chunk.Release()
		s.target.Work.Add(1)
	}
	return digest, nil
}

func (s *session) storeAll(cursor *store.Cursor) (digest wire.Digest, err error) {
	for stored := 1; stored <= s.layout.Count(); stored++ {
		for len(s.queue) == 0 {
			select {
			case <-s.urgent:
			case <-time.After(gather):
			case <-s.ctx.Done():
				return digest, context.Cause(s.ctx)
			}
		}
		next := <-s.queue
		if err := s.store(cursor, next); err != nil {
			return digest, err
		}
		digest.Add(next.index%tree.Lanes, next.chunk.Sum())
		s.shelf.store(next.index, next.chunk.Sum())
		next.chunk.Release()
		if stored == s.layout.ListChunks() { // no data is asked for before then
			if err := s.load(s.list); err != nil {
				return digest, err
			}
		}
	}
	return digest, nil
}

func (s *session) store(cursor *store.Cursor, next arrival) error {
	at, _ := s.layout.Span(next.index)
	if next.chunk.Form() == wire.Same {
		return nil
	} else if next.index >= s.layout.ListChunks() {
		return cursor.Write(next.chunk.Data(), at)
	}
	copy(s.list[at:], next.chunk.Data())
	return nil
}
