package relay

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"spoolkit/castd/internal/store"
	"spoolkit/castd/internal/wire"
)

// Limits on what one host takes on.
const (
	maxSessions   = 64
	maxHandshakes = 512
)

// Server receives transfers.
type Server struct {
	log *slog.Logger

	mu       sync.Mutex
	control  *tls.Config
	roots    store.Roots
	sessions map[string]*session
	opening  sync.Mutex // one offer at a time; mu stays free while it waits for the disk
}

// NewServer returns a server, which needs Configure before Serve.
func NewServer(log *slog.Logger) *Server {
	return &Server{log: log, sessions: map[string]*session{}}
}

// Configure sets who may send, and where to, for the transfers that follow.
func (s *Server) Configure(control *tls.Config, roots store.Roots) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.control, s.roots = control, roots
}

// Active returns the number of transfers under way.
func (s *Server) Active() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sessions)
}

// Serve accepts links until ctx ends, then suspends every transfer.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	var running sync.WaitGroup
	defer running.Wait()
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	handshakes := make(chan struct{}, maxHandshakes)
	for {
		socket, err := listener.Accept()
		if ctx.Err() != nil || errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of files, most likely
			s.log.Warn("cannot accept", "error", err)
			time.Sleep(time.Second)
			continue
		}
		handshakes <- struct{}{}
		running.Go(func() {
			defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
			conn, err := wire.Accept(ctx, socket, &tls.Config{GetConfigForClient: s.configFor})
			<-handshakes
			if err == nil {
				err = s.handle(ctx, conn, &running)
				_ = conn.Close()
			}
			if !ordinary(err) {
				s.log.Warn("link refused", "peer", socket.RemoteAddr(), "cause", err)
			}
		})
	}
}

var errNoSession = errors.New("no such transfer")

// ordinary reports whether a link ended as links do when the trees change.
func ordinary(err error) bool {
	return err == nil || slices.ContainsFunc([]error{io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, context.Canceled,
		syscall.ECONNRESET, syscall.EPIPE, errNoSession}, func(end error) bool { return errors.Is(err, end) })
}

// configFor picks the key: the cluster's for a sender, a transfer's for a feed.
func (s *Server) configFor(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if hello.ServerName == "" {
		return s.control, nil
	} else if session := s.sessions[hello.ServerName]; session != nil {
		return session.tls, nil
	}
	return nil, errNoSession
}

func (s *Server) find(name string) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[name]
}

func (s *Server) handle(ctx context.Context, conn *wire.Conn, running *sync.WaitGroup) error {
	if conn.Session != "" {
		if session := s.find(conn.Session); session != nil {
			return session.accept(conn)
		}
		return errNoSession
	}
	_ = conn.SetDeadline(time.Now().Add(maxSilence))
	offer, err := wire.Receive[wire.Offer](conn)
	if err != nil {
		return err
	}
	session, err := s.open(ctx, offer, conn.RemoteAddr(), running)
	if err != nil {
		return errors.Join(err, wire.Send(conn, wire.Report{Error: err.Error()}))
	}
	return session.obey(conn)
}

// open returns the session that an offer names, starting it if it is new.
func (s *Server) open(ctx context.Context, offer wire.Offer, sender net.Addr, running *sync.WaitGroup) (*session, error) {
	s.opening.Lock()
	defer s.opening.Unlock()
	if known := s.find(offer.Session); known != nil {
		return known, nil
	}
	s.displace(offer)
	s.mu.Lock()
	roots, full := s.roots, len(s.sessions) >= maxSessions
	s.mu.Unlock()
	if full {
		return nil, fmt.Errorf("already busy with %d transfers; try again", maxSessions)
	}
	session, err := newSession(ctx, offer, roots)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[offer.Session] = session
	running.Go(func() {
		session.run(s.log.With("sender", sender, "to", offer.Dirs[0].String()))
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sessions, offer.Session)
	})
	return session, nil
}

// displace suspends the transfers to the same place that have lost their
// sender, so that this one can take over what they have received.
func (s *Server) displace(offer wire.Offer) {
	samePath := func(a, b store.Dir) bool { return bytes.Equal(a.Path, b.Path) }
	var same []*session
	s.mu.Lock()
	for _, session := range s.sessions {
		if session.offer.Host == offer.Host && slices.EqualFunc(session.offer.Dirs, offer.Dirs, samePath) {
			same = append(same, session)
		}
	}
	s.mu.Unlock()
	for _, session := range same {
		if session.detached() {
			session.end(errSuspend)
			select {
			case <-session.closed:
			case <-time.After(time.Second): // its disk hangs
			}
		}
	}
}
