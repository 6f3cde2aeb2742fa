package cluster

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"spoolkit/internal/identity"
	"spoolkit/spoold/internal/node"
)

const (
	// helloLimit is how long a login may take before its host counts as down.
	helloLimit = 8 * time.Second
	// maxPause bounds the wait between logins to a host that is down.
	maxPause = 5 * time.Second
)

// State is what is known of a host.
type State struct {
	Host
	Up    bool
	Known bool   // false until the first login has ended either way
	Why   string // it is down
}

// Login returns the user that probes run as, and the agent that they start.
type Login func() (identity.User, string, error)

// Monitor keeps one ssh connection open to each remote host. The host is up
// while it lasts; ssh's own keep-alives end it 8 s after the host falls silent.
type Monitor struct {
	// Changed signals that States has something new.
	Changed chan struct{}
	login   Login
	probing sync.WaitGroup

	mu     sync.Mutex // guards probes and their states
	probes []*probe
}

type probe struct {
	State
	stop  context.CancelFunc
	doubt chan struct{}
}

// NewMonitor returns a monitor of no hosts.
func NewMonitor(login Login) *Monitor { return &Monitor{Changed: make(chan struct{}, 1), login: login} }

// Set replaces the hosts. Those that stay keep their connections.
func (m *Monitor) Set(hosts []Host) {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := map[string]*probe{}
	for _, p := range m.probes {
		old[p.Login()] = p
	}
	m.probes = nil
	for _, host := range hosts {
		p := old[host.Login()]
		if p != nil && p.Local == host.Local {
			delete(old, host.Login())
			p.Host = host
		} else {
			ctx, stop := context.WithCancel(context.Background())
			p = &probe{State{Host: host, Up: host.Local, Known: host.Local}, stop, make(chan struct{}, 1)}
			if !host.Local {
				m.probing.Go(func() { m.watch(ctx, p, host) })
			}
		}
		m.probes = append(m.probes, p)
	}
	for _, p := range old {
		p.stop()
	}
}

// Close ends every connection.
func (m *Monitor) Close() {
	m.Set(nil)
	m.probing.Wait()
}

// States returns the hosts, in the host file's order.
func (m *Monitor) States() []State {
	m.mu.Lock()
	defer m.mu.Unlock()
	states := make([]State, len(m.probes))
	for i, p := range m.probes {
		states[i] = p.State
	}
	return states
}

// Doubt counts a host as down until a new login to it succeeds.
func (m *Monitor) Doubt(name string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range m.probes {
		if p.Name == name && p.Up && !p.Local {
			p.Up, p.Why = false, "a job could not reach it"
			select {
			case p.doubt <- struct{}{}:
			default:
			}
		}
	}
}

func (m *Monitor) watch(ctx context.Context, p *probe, host Host) {
	for pause := maxPause / 20; ; pause = min(2*pause, maxPause) {
		why, wasUp := m.connect(ctx, p, host)
		if ctx.Err() != nil {
			return
		}
		if m.set(p, false, why); wasUp {
			pause = maxPause / 20
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// connect holds one connection until it ends, and says why it did.
func (m *Monitor) connect(ctx context.Context, p *probe, host Host) (why string, wasUp bool) {
	user, agent, err := m.login()
	if err != nil {
		return err.Error(), false
	}
	heard := make(chan node.Message)
	link, err := node.Dial(host.Host, user, agent, func(message node.Message) { heard <- message })
	if err != nil {
		return err.Error(), false
	}
	defer context.AfterFunc(ctx, link.Drop)()
	for timer := time.NewTimer(helloLimit); ; {
		select {
		case message := <-heard:
			if message.Kind == node.Lost && why != "" {
				return why, wasUp
			} else if message.Kind == node.Lost {
				return message.Error, wasUp
			}
			wasUp = true
			m.set(p, true, "")
		case <-p.doubt:
			why = "a job could not reach it"
			link.Drop()
		case <-timer.C:
			if !wasUp {
				why = "its login does not finish"
				link.Drop()
			}
			link.Send(node.Message{Kind: node.Beat})
			timer.Reset(node.IdleSilence / 4)
		}
	}
}

func (m *Monitor) set(p *probe, up bool, why string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if up && !p.Up {
		slog.Info("host is up", "host", p.Name)
	} else if !up && (p.Up || p.Why != why) {
		slog.Warn("host is down", "host", p.Name, "reason", why)
	}
	p.Up, p.Known, p.Why = up, true, why
	select {
	case m.Changed <- struct{}{}:
	default:
	}
}
