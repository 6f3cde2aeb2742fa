package supervise

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/node"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/wire"
)

const (
	socketSuffix = ".sock"
	willSuffix   = ".will"
	cgroupSuffix = ".cgroup" // a symbolic link to it
	// keepIdle is how long a spare supervisor without ssh connections stays.
	keepIdle = 10 * time.Second
)

// Pool is the daemon's side of its supervisors. One goroutine calls its methods.
type Pool struct {
	// Reports tells of each outcome, and of each supervisor that has exited.
	Reports chan Report
	dir     folder.Folder
	idle    []*Supervisor // the most recently used last
	closed  chan struct{}
}

// Supervisor is the daemon's handle on one.
type Supervisor struct {
	Name      string
	adopted   bool
	gone      bool
	affinity  string // the user and the remote hosts of its last job
	idleSince time.Time
	exited    chan struct{}

	mu    sync.Mutex // guards the rest
	conn  *wire.Conn[message]
	amend *Amendment // the last one, for a new connection
}

// Report is an outcome, or the news that a supervisor has exited. Then the
// outcome is that of its will, and nil if it died without one.
type Report struct {
	From    *Supervisor
	Outcome *Outcome
	Gone    bool
}

// NewPool keeps its files in dir.
func NewPool(dir string) (*Pool, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	opened, err := folder.Open(dir)
	return &Pool{Reports: make(chan Report, 256), dir: opened, closed: make(chan struct{})}, err
}

// Adopt takes over a supervisor of an earlier daemon, alive or not.
func (p *Pool) Adopt(name string) *Supervisor {
	s := &Supervisor{Name: name, adopted: true, exited: make(chan struct{})}
	go p.watch(s, p.dial(s))
	return s
}

// Sweep removes the files of supervisors that have exited, but for those in use.
func (p *Pool) Sweep(inUse func(name string) bool) {
	entries, _ := os.ReadDir(p.dir.Path)
	for _, entry := range entries {
		if name, isSocket := strings.CutSuffix(entry.Name(), socketSuffix); isSocket && !inUse(name) {
			p.Adopt(name) // its report of being gone has it released
		}
	}
}

// Take returns an idle supervisor, by preference one that is connected to
// these hosts as this user.
func (p *Pool) Take(uid int, hosts []Share) (*Supervisor, error) {
	affinity := ""
	for _, host := range hosts {
		if !host.Local {
			affinity += fmt.Sprint(" ", uid, "@", host.Name)
		}
	}
	if len(p.idle) == 0 {
		if err := p.Warm(); err != nil {
			return nil, err
		}
	}
	i := len(p.idle) - 1
	for j, s := range p.idle {
		if s.affinity == affinity {
			i = j
		}
	}
	s := p.idle[i]
	p.idle, s.affinity = slices.Delete(p.idle, i, i+1), affinity
	return s, nil
}

// Warm starts one more idle supervisor. It inherits a socket that already
// listens and is connected, so there is no moment at which it cannot be found.
func (p *Pool) Warm() error {
	s := &Supervisor{Name: folder.Token(), exited: make(chan struct{}), idleSince: time.Now()}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: p.dir.Short(s.Name + socketSuffix)})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	if cgroup := node.CgroupPath(s.Name); cgroup != "" {
		_ = os.Symlink(cgroup, p.dir.Join(s.Name+cgroupSuffix)) // without it, no cgroup is used
	}
	conn := p.dial(s)
	if conn == nil {
		err = errors.New("cannot connect to a new supervisor")
	} else if err = p.spawn(s, listener); err != nil {
		conn.Close()
	}
	if err != nil {
		p.forget(s)
		return err
	}
	go p.watch(s, conn)
	p.idle = append(p.idle, s)
	return nil
}

func (p *Pool) spawn(s *Supervisor, listener *net.UnixListener) error {
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	crashes, err := os.OpenFile(p.dir.Join("crashes"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer crashes.Close()
	// After an upgrade, /proc/self/exe is still this build.
	cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{programName, p.dir.Join(s.Name)}, Dir: "/",
		Stderr: crashes, ExtraFiles: []*os.File{socket}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		<-s.exited
		_ = cmd.Wait() // its will, or the lack of one, says more
	}()
	return nil
}

// dial returns nil only if the supervisor has exited.
func (p *Pool) dial(s *Supervisor) *wire.Conn[message] {
	for {
		socket, err := net.Dial("unix", p.dir.Short(s.Name+socketSuffix))
		if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) {
			return nil
		} else if err != nil {
			time.Sleep(retryEvery)
			continue
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.conn = wire.New[message](socket, socket); s.amend != nil {
			s.conn.Send(message{Amend: s.amend})
		}
		return s.conn
	}
}

// watch reports on a supervisor until it has exited.
func (p *Pool) watch(s *Supervisor, conn *wire.Conn[message]) {
	for ; conn != nil; conn = p.dial(s) {
		for m, err := conn.Receive(); err == nil; m, err = conn.Receive() {
			p.report(Report{From: s, Outcome: m.Outcome})
		}
		conn.Close()
	}
	close(s.exited)
	last, err := p.readWill(s)
	if folder.Absent(err) != nil {
		slog.Error("a supervisor's will is damaged", "error", err)
	}
	p.report(Report{From: s, Outcome: last, Gone: true})
}

func (p *Pool) report(report Report) {
	select {
	case p.Reports <- report:
	case <-p.closed:
	}
}

func (p *Pool) readWill(s *Supervisor) (*Outcome, error) {
	file, _, err := p.dir.Read(s.Name + willSuffix)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var stored will
	if err := gob.NewDecoder(file).Decode(&stored); err != nil || stored.Version != willVersion {
		return nil, fmt.Errorf("%s: %w", file.Name(), cmp.Or(err, errors.ErrUnsupported))
	}
	return &stored.Last, nil
}

func (s *Supervisor) send(m message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.amend = m.Amend; s.conn != nil {
		s.conn.Send(m)
	}
}

// Start gives the order. The run must be durable in the queue by now.
func (s *Supervisor) Start(order *Order) { s.send(message{Order: order}) }

// Amend changes the running job.
func (s *Supervisor) Amend(amendment Amendment) { s.send(message{Amend: &amendment}) }

// Reuse makes a supervisor that has reported an outcome idle. Its next order
// must not be given before that outcome is durable.
func (p *Pool) Reuse(s *Supervisor) {
	if !s.adopted && !s.gone {
		s.idleSince = time.Now()
		p.idle = append(p.idle, s)
	}
}

// Lose notes that a supervisor has exited.
func (p *Pool) Lose(s *Supervisor) {
	s.gone = true
	p.idle = slices.DeleteFunc(p.idle, func(other *Supervisor) bool { return other == s })
}

// Release is for a supervisor whose last outcome is durable. One that has
// exited loses its files, and one of an earlier daemon is told to exit.
func (p *Pool) Release(s *Supervisor) {
	if s.gone {
		p.forget(s)
	} else if s.adopted {
		s.send(message{Retire: true})
	}
}

func (p *Pool) forget(s *Supervisor) {
	node.RemoveCgroup(p.cgroup(s))
	for _, suffix := range []string{willSuffix, cgroupSuffix, socketSuffix} {
		_ = p.dir.Remove(s.Name + suffix) // the next Sweep tries again
	}
}

func (p *Pool) cgroup(s *Supervisor) string {
	path, _ := os.Readlink(p.dir.Join(s.Name + cgroupSuffix))
	return path
}

// Trim retires supervisors that have long been idle, but for the last one.
// Every outcome must be durable.
func (p *Pool) Trim() {
	for len(p.idle) > 1 {
		s, limit := p.idle[0], keepIdle
		if s.affinity != "" {
			limit = keepLinks
		}
		if time.Since(s.idleSince) < limit {
			return
		}
		s.send(message{Retire: true})
		p.idle = p.idle[1:]
	}
}

// Close leaves the busy supervisors running. If every outcome is durable, it
// retires the idle ones; otherwise they will write their wills.
func (p *Pool) Close(durable bool) {
	close(p.closed)
	if !durable {
		return
	}
	for _, s := range p.idle {
		s.send(message{Retire: true})
	}
	patience := time.After(time.Second)
	for _, s := range p.idle {
		select {
		case <-s.exited:
			p.forget(s)
		case <-patience:
			return
		}
	}
}

// Salvage ends what is left of a run whose supervisor died, and collects its
// output so far. It may take long, and any goroutine may call it.
func (p *Pool) Salvage(s *Supervisor, site *outbox.Site, record outbox.Record) *Outcome {
	node.KillOrphans(p.cgroup(s), site.Stem)
	removeGiven(site)
	record.Verdict = outbox.Verdict{State: outbox.Interrupted, Reason: "its supervisor died, or the machine did"}
	record.Ended = time.Now()
	record.Seconds = max(0, record.Ended.Sub(record.Started).Seconds())
	sleep := func(length time.Duration) bool { time.Sleep(length); return true }
	return &Outcome{Stem: site.Stem, Result: collect(site, record, sleep)}
}
