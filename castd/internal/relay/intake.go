package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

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
	turn  sync.Mutex // held by the intake that is running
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
	first := s.shelf.progress()[hello.Lane]*tree.Lanes + hello.Lane
	var asking sync.WaitGroup
	var askErr error
	asking.Go(func() { askErr = s.ask(ctx, conn, first, asked) })
	if err = s.receive(conn, asked); err != nil {
		stop()
	}
	if asking.Wait(); err != nil || askErr != nil {
		return cmp.Or(err, askErr)
	}
	s.laneDone[hello.Lane]()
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

// receive forwards, verifies and stores the answers to what was asked.
func (s *session) receive(conn *wire.Conn, asked <-chan wire.Want) (err error) {
	cursor := s.target.Cursor()
	defer func() { err = errors.Join(err, s.fail(cursor.Close())) }()
	for want := range asked {
		for i, guess := range want.Guesses {
			index := want.First + i*tree.Lanes
			chunk, err := conn.ReceiveChunk()
			if err != nil {
				return err
			}
			sum := chunk.Sum()
			if chunk.Form() != wire.Same {
				err = s.keep(cursor, index, chunk)
			} else if guess == (wire.Sum{}) || guess != sum {
				err = errDamaged
			}
			if chunk.Release(); err != nil {
				return fmt.Errorf("chunk %d: %w", index, err)
			}
			s.digest.Add(index%tree.Lanes, sum)
			s.shelf.store(index, sum)
			if index < s.layout.ListChunks() && s.listed.Add(1) == int64(s.layout.ListChunks()) {
				if err := s.fail(s.target.Load(s.list, s.layout.Data)); err != nil {
					return err
				}
				close(s.loaded)
			}
		}
	}
	return nil
}

var errDamaged = errors.New("damaged on the way")

func (s *session) keep(cursor *store.Cursor, index int, chunk *wire.Chunk) error {
	s.received.Add(int64(len(chunk.Data())))
	if s.shelf.offer(index, chunk) {
		runtime.Gosched() // the children first: the disk may keep this thread for long
	}
	at, length := s.layout.Span(index)
	spare := wire.NewChunk(0)
	defer spare.Release()
	data, err := unpack(chunk, spare)
	if err != nil || len(data) != length || wire.Hash(data) != chunk.Sum() {
		s.shelf.withdraw(index)
		return errDamaged
	}
	if index < s.layout.ListChunks() {
		copy(s.list[at:], data)
		return nil
	}
	return s.fail(cursor.Write(data, at))
}
