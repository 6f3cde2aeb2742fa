package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spoolkit/internal/clusterkey"
	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/paxos"
)

// Port is where replicas meet, unless the settings say otherwise.
const Port = 3738

const (
	version = 1

	dialTimeout      = 300 * time.Millisecond
	handshakeTimeout = 3 * time.Second
	minRedial        = 5 * time.Millisecond
	maxRedial        = 100 * time.Millisecond
	refusedRedial    = time.Second // after a failed handshake
	lookupLife       = 10 * time.Second
	// stall is how long data may go unacknowledged. A new connection recovers
	// from a partition sooner than an old one that has backed off.
	stall = time.Second
	// maxHandshakes bounds the connections that have not yet shown the key.
	maxHandshakes = 256
)

// Settings say how to reach a cluster's replicas.
type Settings struct {
	Key   clusterkey.Key
	Peers []paxos.Member // their addresses override those in the log
	Port  int
	// Dir, if set, holds a Unix socket for each replica, in place of TCP.
	Dir string
}

// Network dials and accepts connections.
type Network struct {
	Settings
	tls *tls.Config
	dir *os.File // held open, as a socket's path may have only 107 bytes
}

// NewNetwork returns the network that settings describe.
func NewNetwork(settings Settings) (n *Network, err error) {
	n = &Network{Settings: settings}
	if n.tls, err = settings.Key.TLS("timeserverd"); err == nil && settings.Dir != "" {
		n.dir, err = os.Open(settings.Dir)
	}
	return n, err
}

func (n *Network) socket(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s.sock", n.dir.Fd(), name)
}

// Addr returns the host at which a member is reached.
func (n *Network) Addr(member paxos.Member) string {
	if i := slices.IndexFunc(n.Peers, func(p paxos.Member) bool { return p.Name == member.Name }); i >= 0 {
		return n.Peers[i].Addr
	}
	return member.Addr
}

type greeting struct {
	version int
	name    string // "" for a client
}

func (g *greeting) Code(c *codec.Codec) {
	codec.Int(c, &g.version)
	codec.Bytes(c, &g.name)
}

func limitStall(_, _ string, fd syscall.RawConn) error {
	return fd.Control(func(fd uintptr) {
		// Without it, recovery is only slower.
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(stall.Milliseconds()))
	})
}

var keepAlive = net.KeepAliveConfig{Enable: true, Idle: stall, Interval: stall, Count: 2}

// Listen opens a replica's port: on its address if that is a literal one, and
// otherwise on all, as a host's own name often resolves to loopback.
func (n *Network) Listen(name string) (net.Listener, error) {
	if n.dir != nil {
		os.Remove(n.socket(name))
		return net.Listen("unix", n.socket(name))
	}
	host := n.Addr(paxos.Member{Name: name})
	if _, err := netip.ParseAddr(host); err != nil {
		host = ""
	}
	config := net.ListenConfig{Control: limitStall, KeepAliveConfig: keepAlive}
	return config.Listen(context.Background(), "tcp", net.JoinHostPort(host, strconv.Itoa(n.Port)))
}

// Accept calls serve, in a goroutine, with each connection that shows the key
// and the name of the replica that made it, or "" for a client. It returns
// when ctx has ended, and every serve with it.
func (n *Network) Accept(ctx context.Context, listener net.Listener, serve func(conn *Conn, name string)) {
	var all sync.WaitGroup
	defer all.Wait()
	context.AfterFunc(ctx, func() { listener.Close() })
	handshakes := make(chan struct{}, maxHandshakes)
	for ctx.Err() == nil {
		raw, err := listener.Accept()
		if err != nil {
			time.Sleep(minRedial) // out of descriptors, perhaps
			continue
		}
		handshakes <- struct{}{}
		all.Go(func() {
			defer raw.Close()
			defer context.AfterFunc(ctx, func() { raw.Close() })()
			conn, name, err := n.greeted(raw)
			if <-handshakes; err == nil {
				serve(conn, name)
			}
		})
	}
}

func (n *Network) greeted(raw net.Conn) (*Conn, string, error) {
	conn := newConn(raw, func(c net.Conn) *tls.Conn { return tls.Server(c, n.tls) })
	var hello greeting
	err := errors.Join(raw.SetDeadline(time.Now().Add(handshakeTimeout)), conn.Receive(&hello), raw.SetDeadline(time.Time{}))
	if err == nil && hello.version != version {
		err = fmt.Errorf("protocol version %d is not %d", hello.version, version)
		slog.Warn("refused a connection", "from", raw.RemoteAddr(), "error", err)
		time.Sleep(refusedRedial)
	}
	return conn, hello.name, err
}

// Maintain keeps a connection to a member until ctx ends, as the replica self,
// or as a client if self is "". It calls serve with each connection, and
// failed with the reason for each failure to make one.
func (n *Network) Maintain(ctx context.Context, self string, to paxos.Member, serve func(*Conn), failed func(error)) {
	d := dialler{Network: n, to: to}
	for pause := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		conn, err := d.connect(ctx, self)
		if err == nil {
			stop := context.AfterFunc(ctx, conn.Close)
			serve(conn)
			stop()
			conn.Close()
		} else if ctx.Err() == nil {
			failed(err)
		}
		if pause = min(max(2*pause, minRedial), maxRedial); errors.Is(err, clusterkey.ErrWrongKey) {
			pause = refusedRedial
		} else if err == nil && time.Since(began) > maxRedial {
			pause = minRedial
		}
	}
}

// dialler remembers a member's addresses, so that a slow or dead name server
// does not stand between replicas that have met.
type dialler struct {
	*Network
	to     paxos.Member
	addrs  []string
	looked time.Time
}

func (d *dialler) dial(ctx context.Context) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: dialTimeout, Control: limitStall, KeepAliveConfig: keepAlive}
	if d.dir != nil {
		return dialer.DialContext(ctx, "unix", d.socket(d.to.Name))
	}
	if d.addrs == nil {
		if d.addrs, err = net.DefaultResolver.LookupHost(ctx, d.Addr(d.to)); err != nil {
			return nil, err
		}
		d.looked = time.Now()
	}
	for _, addr := range d.addrs {
		if conn, err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(addr, strconv.Itoa(d.Port))); err == nil {
			return conn, nil
		}
	}
	if time.Since(d.looked) > lookupLife {
		if addrs, err := net.DefaultResolver.LookupHost(ctx, d.Addr(d.to)); err == nil {
			d.addrs = addrs
		}
		d.looked = time.Now()
	}
	return nil, err
}

func (d *dialler) connect(ctx context.Context, self string) (*Conn, error) {
	raw, err := d.dial(ctx)
	if err != nil {
		if errno, ok := errors.AsType[syscall.Errno](err); ok && (errno == syscall.ENOENT || errno == syscall.ECONNREFUSED) {
			err = ErrNotRunning
		}
		return nil, err
	}
	conn := newConn(raw, func(c net.Conn) *tls.Conn { return tls.Client(c, d.tls) })
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := conn.tls.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	conn.Queue(&greeting{version, self})
	conn.Flush()
	return conn, nil
}

// ErrNotRunning says that a host answers, but no replica listens there.
var ErrNotRunning = errors.New("not running")
