package relay

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"spoolkit/castd/internal/store"
	"spoolkit/castd/internal/tree"
	"spoolkit/castd/internal/wire"
)

// maxSilence is how long a control link may be quiet. The sender speaks far
// more often, and dials again if it is still there.
const maxSilence = 5 * time.Second

// Why a session ends, other than by a fault.
var (
	errDiscard = errors.New("the sender called it off")
	errSuspend = errors.New("interrupted; the next transfer resumes it")
)

// session is one transfer on one host. It outlives any of its links.
type session struct {
	forwarder
	offer  wire.Offer
	target *store.Target
	ctx    context.Context
	end    context.CancelCauseFunc

	lanes    [tree.Lanes]lane
	queue    chan arrival     // for commit
	urgent   chan struct{}    // cuts its pause short
	loaded   chan struct{}    // closed when target has the list
	sealed   chan wire.Digest // the source's digest
	received atomic.Int64
	done     atomic.Bool
	closed   chan struct{} // closed when nothing of the session runs

	mu       sync.Mutex // guards what follows, the feeds, and sending on control
	control  *wire.Conn // nil while the sender is away
	abandon  *time.Timer
	stopping bool // running must not grow
}

func newSession(ctx context.Context, offer wire.Offer, roots store.Roots) (*session, error) {
	if err := offer.Check(); err != nil {
		return nil, err
	}
	config, err := offer.Pass.TLS()
	if err != nil {
		return nil, err
	}
	target, err := store.Open(roots, offer.Dirs, offer.Host)
	if err != nil {
		return nil, err
	}
	s := &session{offer: offer, target: target, queue: make(chan arrival, maxQueued), urgent: make(chan struct{}, 1),
		loaded: make(chan struct{}), sealed: make(chan wire.Digest, 1), closed: make(chan struct{})}
	s.forwarder = forwarder{layout: offer.Layout, tls: config, shelf: newShelf(offer.Layout),
		list: make([]byte, offer.Layout.List), newReader: s.reader}
	s.ctx, s.end = context.WithCancelCause(ctx)
	if len(offer.List) > 0 {
		_ = s.load(offer.List) // a fault has ended the session
	}
	s.abandon = time.AfterFunc(offer.Timeout, func() { s.end(errSuspend) })
	return s, nil
}

func (s *session) reader() reader { return s.target.Cursor() }

func (s *session) load(list []byte) error {
	err := s.fail(s.target.Load(list, s.layout.Data))
	if err == nil {
		close(s.loaded)
	}
	return err
}

// fail ends the session for a fault, if err is one, and returns err.
func (s *session) fail(err error) error {
	if err != nil {
		s.end(err)
	}
	return err
}

// run commits the files when they are whole, goes on feeding children until
// the session ends, then cleans up and tells the sender.
func (s *session) run(log *slog.Logger) {
	began := time.Now()
	if s.fail(s.commit()) == nil {
		s.done.Store(true)
		s.report()
		log.Info("stored", "entries", len(s.target.Entries), "bytes", s.layout.Data, "received", s.received.Load(),
			"took", time.Since(began).Round(time.Millisecond))
	}
	<-s.ctx.Done()
	s.mu.Lock()
	s.stopping = true
	s.abandon.Stop()
	s.mu.Unlock()
	s.running.Wait()
	cause := context.Cause(s.ctx)
	s.target.Close(errors.Is(cause, errSuspend) || errors.Is(cause, context.Canceled))
	if !s.done.Load() {
		log.Warn("not stored", "cause", cause)
	}
	close(s.closed)
	s.report()
}

// obey makes conn the control link, and follows its orders until it ends.
func (s *session) obey(conn *wire.Conn) error {
	s.mu.Lock()
	if s.control != nil {
		_ = s.control.Close()
	}
	s.control = conn
	s.abandon.Stop()
	s.mu.Unlock()
	defer s.detach(conn)
	for {
		_ = conn.SetDeadline(time.Now().Add(maxSilence))
		s.report()
		threads.adjust()
		order, err := wire.Receive[wire.Order](conn)
		if err != nil {
			return err
		}
		s.follow(order)
	}
}

func (s *session) follow(order wire.Order) {
	switch order.End {
	case wire.Discard:
		s.end(errDiscard)
	case wire.Suspend:
		s.end(errSuspend)
	}
	if order.Digest != nil {
		select {
		case s.sealed <- *order.Digest:
		default:
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopping {
		s.setFeeds(s.ctx, order.Feeds)
	}
}

func (s *session) detach(conn *wire.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.control == conn {
		s.control = nil
		if !s.stopping {
			s.abandon.Reset(s.offer.Timeout)
		}
	}
}

func (s *session) detached() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.control == nil
}

// report tells the sender how things stand. It tells of an ending only when
// the clean-up is over. If the link is broken, obey finds that out.
func (s *session) report() {
	s.mu.Lock()
	defer s.mu.Unlock()
	report := wire.Report{Received: s.received.Load(), Work: s.target.Work.Load(), Done: s.done.Load()}
	for lane := range s.lanes {
		report.Have[lane] = int(s.lanes[lane].have.Load())
	}
	select {
	case <-s.closed:
		report.Error = context.Cause(s.ctx).Error()
	default:
	}
	if s.control != nil {
		_ = wire.Send(s.control, report)
	}
}

// accept runs the intake of a feed, unless the session is over.
func (s *session) accept(conn *wire.Conn) error {
	s.mu.Lock()
	if s.stopping {
		s.mu.Unlock()
		return nil
	}
	s.running.Add(1)
	s.mu.Unlock()
	defer s.running.Done()
	return s.intake(conn)
}
