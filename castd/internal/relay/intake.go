package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"spoolkit/castd/internal/store"
	"spoolkit/castd/internal/tree"
	"spoolkit/castd/internal/wire"
)

// maxWants is how many wants may be unanswered. It covers 32 MiB of a lane.
const maxWants = 16

// lane holds the one feed that may bring a lane's chunks.
type lane struct {
	mu    sync.Mutex
	epoch int
	stop  context.CancelFunc

	turn sync.Mutex   // held by the intake that is running
	have atomic.Int64 // chunks verified, and queued for the disk
}

// claim displaces the lane's feed, unless that one is newer.
func (l *lane) claim(epoch int, stop context.CancelFunc) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if epoch < l.epoch {
		return false
	}
	if l.stop != nil {
		l.stop()
	}
	l.epoch, l.stop = epoch, stop
	return true
}

// intake takes in a lane from a parent, from where the last feed left off.
// A fault of the link ends only the link; one of the disk fails the session.
func (s *session) intake(conn *wire.Conn) error {
	ctx, stop := context.WithCancel(s.ctx)
	defer stop()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	hello, err := wire.Receive[wire.Hello](conn)
	if err != nil {
		return err
	}
	if hello.Lane < 0 || hello.Lane >= tree.Lanes || !s.lanes[hello.Lane].claim(hello.Epoch, stop) {
		return nil
	}
	turn := &s.lanes[hello.Lane].turn
	turn.Lock()
	defer turn.Unlock()
	asked := make(chan wire.Want, maxWants)
	first := int(s.lanes[hello.Lane].have.Load())*tree.Lanes + hello.Lane
	var asking sync.WaitGroup
	var askErr error
	asking.Go(func() { askErr = s.ask(ctx, conn, first, asked) })
	if err = s.receive(conn, asked); err != nil {
		stop()
	}
	if asking.Wait(); err != nil || askErr != nil {
		return cmp.Or(err, askErr)
	}
	<-ctx.Done() // a closed feed would be dialled again
	return nil
}

// ask sends wants for the rest of a lane, and tells receive of each.
func (s *session) ask(ctx context.Context, conn *wire.Conn, index int, asked chan<- wire.Want) (err error) {
	defer close(asked)
	cursor := s.target.Cursor()
	defer func() { err = errors.Join(err, s.fail(cursor.Close())) }()
	for index < s.layout.Count() {
		end := s.layout.ListChunks()
		if index >= end {
			end = s.layout.Count()
			select {
			case <-s.loaded:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		want := wire.Want{First: index}
		for ; index < end && len(want.Guesses) < wire.MaxGuesses; index += tree.Lanes {
			guess, err := s.guess(cursor, index)
			if err != nil {
				return s.fail(err)
			}
			want.Guesses = append(want.Guesses, guess)
		}
		select {
		case asked <- want:
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := conn.SendWant(want); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) guess(cursor *store.Cursor, index int) (wire.Sum, error) {
	if index < s.layout.ListChunks() {
		return wire.Sum{}, nil
	}
	at, length := s.layout.Span(index)
	spare := wire.NewChunk(length)
	defer spare.Release()
	if ok, err := cursor.Guess(spare.Data(), at); !ok {
		return wire.Sum{}, err
	}
	return wire.Hash(spare.Data()), nil
}

// receive takes in the answers to what was asked, and queues them for the disk.
func (s *session) receive(conn *wire.Conn, asked <-chan wire.Want) error {
	for want := range asked {
		for i, guess := range want.Guesses {
			index := want.First + i*tree.Lanes
			chunk, err := conn.ReceiveChunk()
			if err != nil {
				return err
			}
			if chunk, err = s.verify(index, chunk, guess); err != nil {
				return fmt.Errorf("chunk %d: %w", index, err)
			}
			if err := s.enqueue(index, chunk); err != nil {
				return err
			}
			s.lanes[index%tree.Lanes].have.Add(1)
		}
	}
	return nil
}

var errDamaged = errors.New("damaged on the way")

// verify offers a chunk to the children, and then returns it unpacked and checked.
func (s *session) verify(index int, chunk *wire.Chunk, guess wire.Sum) (*wire.Chunk, error) {
	if chunk.Form() == wire.Same {
		if guess == (wire.Sum{}) || guess != chunk.Sum() {
			return nil, errDamaged
		}
		return chunk, nil
	}
	s.received.Add(int64(len(chunk.Data())))
	s.shelf.offer(index, chunk)
	_, length := s.layout.Span(index)
	if chunk, err := unpack(chunk); err == nil && len(chunk.Data()) == length && wire.Hash(chunk.Data()) == chunk.Sum() {
		return chunk, nil
	}
	s.shelf.withdraw(index)
	return nil, errDamaged
}
