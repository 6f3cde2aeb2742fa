package cast

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"spoolkit/castd/internal/tree"
	"spoolkit/castd/internal/wire"
	"spoolkit/internal/clusterkey"
	"spoolkit/internal/config"
	"spoolkit/internal/hostlist"
)

const (
	// maxQuiet on a control link, where every tick is answered, means that it is dead.
	maxQuiet = 2 * maxTick
	// maxRejoins is how often a host's control link is rebuilt.
	maxRejoins  = 100
	rejoinPause = 100 * time.Millisecond
)

var suspend = wire.Order{End: wire.Suspend}

// host is one receiver.
type host struct {
	hostlist.Host
	index   int
	session string
	orders  chan wire.Order // the latest, until its goroutine sends it

	// The rest belongs to the loop.
	addr     *net.TCPAddr // nil while it has no control link
	sender   net.IP       // our address, as it sees us
	report   wire.Report
	heardAt  int  // the tick of that report
	awaited  bool // the last tick asked for another
	inTrees  bool
	parents  tree.Parents
	epochs   [tree.Lanes]int
	feeds    []wire.Feed
	fed      [tree.Lanes]time.Time // when the lane last moved on, or changed parents
	stuck    [tree.Lanes]int       // ticks for which a chunk has waited for it since
	worked   time.Time
	finished bool // it has its verdict
	gone     bool // and takes no more part
	verdict  Verdict
}

// event is word from a host's goroutine.
type event struct {
	host   *host
	kind   eventKind
	report wire.Report
	addr   *net.TCPAddr
	sender net.IP
	ssh    bool
	err    error
}

type eventKind int

const (
	joined eventKind = iota
	reported
	lost // and may join again
	failed
)

// order replaces any order that is not yet sent.
func (h *host) order(order wire.Order) {
	select {
	case <-h.orders:
	default:
	}
	h.orders <- order
}

// link is the way to one host, as that host's goroutine knows it.
type link struct {
	*broadcast
	host   *host
	addr   string
	tls    *tls.Config
	ssh    bool
	heard  time.Time // zero until the host has joined
	ending bool      // the session has been told to end
}

// refusal is a host's own word that it will not, or cannot, go on.
type refusal string

func (r refusal) Error() string { return string(r) }

// reach serves a host through its daemon or else over ssh, until ctx ends or
// the host fails.
func (h *host) reach(ctx context.Context, b *broadcast) {
	l := &link{broadcast: b, host: h}
	var err error
	if b.Key != nil {
		l.addr, l.tls = net.JoinHostPort(cmp.Or(h.Addr, h.Name), strconv.Itoa(cmp.Or(b.Port, wire.Port))), b.daemonTLS
		err = l.keep(ctx)
	}
	if b.SSH && l.heard.IsZero() && !isOff(err) && ctx.Err() == nil {
		if err != nil {
			b.ssh.notice.Do(func() { b.Notice(fmt.Sprintf("using ssh where no daemon serves (%s: %s)", h.Name, err)) })
		}
		l.ssh = true
		err = l.overSSH(ctx)
	}
	l.post(ctx, event{kind: failed, err: err})
}

// isOff reports whether nothing answered, so that ssh would only wait again.
func isOff(err error) bool {
	return errors.Is(err, errSilent) || errors.Is(err, syscall.EHOSTUNREACH) || errors.Is(err, syscall.ENETUNREACH)
}

// keep holds a control link, and rebuilds it if it breaks after the host has joined.
func (l *link) keep(ctx context.Context) error {
	for rejoins := 0; ; {
		heard := l.heard
		err := l.converse(ctx)
		if l.heard != heard {
			rejoins++
			l.post(ctx, event{kind: lost})
		}
		_, refused := errors.AsType[refusal](err)
		switch {
		case refused || l.heard.IsZero() || l.ending || rejoins > maxRejoins:
			return explain(err)
		case errors.Is(err, syscall.ECONNREFUSED):
			return errors.New("its castd died during the copy")
		case time.Since(l.heard) > l.Timeout:
			return fmt.Errorf("lost during the copy: no word for %s", config.FormatDuration(l.Timeout))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(rejoinPause):
		}
	}
}

// converse makes the offer over a new connection, then passes orders and reports.
func (l *link) converse(ctx context.Context) error {
	conn, err := wire.Dial(ctx, l.addr, "", l.tls)
	if err != nil {
		return err
	}
	offer := l.offer
	offer.Session, offer.Host = l.host.session, l.host.Name
	ctx, cancel := context.WithCancel(ctx)
	sent := make(chan bool)
	go func() { sent <- l.sendOrders(ctx, conn, offer) }()
	defer func() {
		cancel()
		l.ending = <-sent
	}()
	// The first report waits for the destination's disk, which may be asleep.
	for kind, quiet := joined, max(l.Timeout, maxQuiet); ; kind, quiet = reported, maxQuiet {
		_ = conn.SetReadDeadline(time.Now().Add(quiet))
		report, err := wire.Receive[wire.Report](conn)
		if err != nil {
			return err
		}
		if report.Error != "" && !report.Done {
			return refusal(report.Error)
		}
		l.heard = time.Now()
		l.post(ctx, event{kind: kind, report: report, addr: conn.RemoteAddr().(*net.TCPAddr), sender: conn.LocalAddr().(*net.TCPAddr).IP})
		if report.Error != "" {
			return refusal(report.Error)
		}
	}
}

// sendOrders writes to conn until ctx ends, then closes it. It reports whether
// it told the session to end.
func (l *link) sendOrders(ctx context.Context, conn *wire.Conn, offer wire.Offer) (ending bool) {
	defer conn.Close()
	send := func(order wire.Order) error {
		ending = ending || order.End != ""
		_ = conn.SetWriteDeadline(time.Now().Add(maxQuiet))
		return wire.Send(conn, order)
	}
	_ = conn.SetWriteDeadline(time.Now().Add(maxQuiet))
	if wire.Send(conn, offer) != nil {
		<-ctx.Done() // the reader learns why
	}
	for {
		select {
		case order := <-l.host.orders:
			_ = send(order) // the reader learns why, and the next tick repeats the order
		case <-ctx.Done():
			select {
			case order := <-l.host.orders: // the last may be the order to end
				_ = send(order)
			default:
			}
			return ending
		}
	}
}

func (l *link) post(ctx context.Context, e event) {
	e.host, e.ssh = l.host, l.ssh
	select {
	case l.events <- e:
	case <-ctx.Done():
	}
}

var errSilent = errors.New("no answer; it is off, or a firewall is in the way")

// explain puts a fault of a connection in the user's terms.
func explain(err error) error {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("cannot find its address: " + lookup.Err)
	}
	switch {
	case errors.Is(err, clusterkey.ErrWrongKey):
		return errors.New("its daemon has a different key")
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return errSilent
	case errors.Is(err, syscall.ECONNREFUSED):
		return errors.New("connection refused; no castd listens there")
	case strings.Contains(err.Error(), "no application protocol"):
		return errors.New("its daemon is of another version; install the same castd everywhere")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}
