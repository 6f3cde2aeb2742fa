package wire

import (
	"crypto/tls"
	"errors"
	"net"
	"time"

	"spoolkit/internal/clusterkey"
)

// Pass admits its holders to the feeds of one transfer. Beside a key it holds
// both ends of a TLS session under that key, which every feed resumes. That
// needs no signatures, and since the session's secret is mixed into the feed's
// keys, no second post-quantum exchange: a third of a handshake's work remains.
type Pass struct {
	Key            clusterkey.Key
	Client, Server []byte
}

// NewPass returns a pass with a new key.
func NewPass() (Pass, error) {
	pass := Pass{Key: clusterkey.New()}
	config, err := pass.TLS()
	if err != nil {
		return pass, err
	}
	cache := &oneSession{}
	config.CurvePreferences = []tls.CurveID{tls.CurveP256} // this handshake never leaves the process
	config.ClientSessionCache, config.ServerName = cache, "pass"
	config.WrapSession = func(_ tls.ConnectionState, state *tls.SessionState) (_ []byte, err error) {
		pass.Server, err = state.Bytes()
		return []byte(Protocol), err
	}
	near, far := net.Pipe()
	defer near.Close()
	served := make(chan error, 1)
	go func() {
		defer far.Close()
		served <- tls.Server(far, config).Handshake()
	}()
	_, _ = tls.Client(near, config).Read(make([]byte, 1)) // the ticket comes, then the end
	if err := <-served; err != nil || cache.issued == nil {
		return pass, errors.Join(errors.New("cannot make a TLS session"), err)
	}
	_, state, err := cache.issued.ResumptionState()
	if err == nil {
		pass.Client, err = state.Bytes()
	}
	return pass, err
}

// TLS returns the configuration for both ends of a feed. If the session cannot
// be read, as under a much later Go, feeds make whole handshakes with the key.
func (p Pass) TLS() (*tls.Config, error) {
	config, err := TLS(p.Key)
	if err != nil {
		return nil, err
	}
	config.SessionTicketsDisabled = false
	config.Time = func() time.Time { return time.Unix(0, 0) } // hosts' clocks differ, and a pass must not expire
	config.WrapSession = func(tls.ConnectionState, *tls.SessionState) ([]byte, error) { return []byte(Protocol), nil }
	server, serverErr := tls.ParseSessionState(p.Server)
	client, clientErr := tls.ParseSessionState(p.Client)
	if serverErr != nil || clientErr != nil {
		return config, nil
	}
	session, err := tls.NewResumptionState([]byte(Protocol), client)
	config.CurvePreferences = []tls.CurveID{tls.CurveP256}
	config.ClientSessionCache = &oneSession{offered: session}
	config.UnwrapSession = func([]byte, tls.ConnectionState) (*tls.SessionState, error) { return server, nil }
	return config, err
}

// oneSession is a tls.ClientSessionCache that always offers the same session.
// If it has none, it notes the one that it is issued.
type oneSession struct{ offered, issued *tls.ClientSessionState }

func (c *oneSession) Get(string) (*tls.ClientSessionState, bool) { return c.offered, c.offered != nil }

func (c *oneSession) Put(_ string, session *tls.ClientSessionState) {
	if c.offered == nil {
		c.issued = session
	}
}
