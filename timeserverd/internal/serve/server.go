// Package serve answers the public: the line protocol over TCP, and SNTP.
// Neither can change anything.
package serve

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

// Hold is how long a request waits for a majority before it is refused.
const Hold = 2 * time.Second

// Reading is the cluster's answer: the first of the stamps that were asked
// for, and the agreed time, both in nanoseconds since 1970.
type Reading struct{ Stamp, Clock int64 }

// Source gets count consecutive stamps from the cluster.
type Source func(ctx context.Context, count int64) (Reading, error)

// Server turns all the requests that arrive during one round trip to the
// leader into the next. None is answered from a trip that began before it.
type Server struct {
	ctx    context.Context
	source Source
	slots  chan struct{} // one for each connection

	mu      sync.Mutex
	waiting []*waiter
	busy    bool // a goroutine is making trips, and will until none waits
}

// waiter is one request at a time.
type waiter struct {
	count int64
	since time.Time
	done  chan struct{}
	Reading
	err error
}

func newWaiter() *waiter { return &waiter{done: make(chan struct{}, 1)} }

// New returns a server that draws on source, and hangs up when ctx ends.
func New(ctx context.Context, source Source) *Server {
	return &Server{ctx: ctx, source: source, slots: make(chan struct{}, MaxConnections)}
}

// ask fills in w's Reading or err.
func (s *Server) ask(w *waiter, count int64) {
	w.count, w.since = count, time.Now()
	s.mu.Lock()
	s.waiting = append(s.waiting, w)
	first := !s.busy
	s.busy = true
	s.mu.Unlock()
	// The first caller makes its own trip, which spares a lone client two hand-offs.
	if first && s.trip() {
		go func() {
			for s.trip() {
			}
		}()
	}
	<-w.done
}

// trip answers those who wait, and reports whether there are more.
func (s *Server) trip() bool {
	runtime.Gosched() // for the requests that have arrived to join it
	s.mu.Lock()
	batch := s.waiting
	s.waiting = make([]*waiter, 0, len(batch))
	s.mu.Unlock()
	var count int64
	for _, w := range batch {
		count += w.count
	}
	ctx, cancel := context.WithDeadline(s.ctx, batch[0].since.Add(Hold))
	reading, err := s.source(ctx, count)
	cancel()
	for len(batch) > 0 {
		w := batch[0]
		if err != nil && ctx.Err() == context.DeadlineExceeded && time.Since(w.since) < Hold {
			break // it has time for another try
		}
		w.Reading, w.err = reading, err
		reading.Stamp += w.count
		w.done <- struct{}{}
		batch = batch[1:]
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = slices.Insert(s.waiting, 0, batch...)
	s.busy = len(s.waiting) > 0
	return s.busy
}
