package keep

import (
	"slices"
	"time"

	"spoolkit/timeserverd/internal/codec"
)

const (
	// Lease is how long a command may run after its node asked for leave.
	Lease = 1500 * time.Millisecond
	// Renewal is the pause between a node's reports.
	Renewal = 250 * time.Millisecond
	// margin allows for clocks that run at different rates, and for the
	// kernel to end the processes.
	margin = 150 * time.Millisecond
	// teardown is added to it for each command on the node. Their leases end
	// together, and the last runs on while the kernel ends the others' guards.
	teardown = 10 * time.Millisecond
	// absence is the silence after which a node is given no new runs.
	absence = 600 * time.Millisecond

	// Healthy is how long a run must last to clear its group's failures.
	Healthy = 10 * time.Second
	// After a second failure in a row, starts are at least minDelay apart,
	// and the pause doubles up to maxDelay.
	minDelay = 25 * time.Millisecond
	maxDelay = time.Second
)

// Report is a node's account of its runs, and its request for their leases.
type Report struct {
	Node     string
	Session  uint64 // random, and new each time the node's daemon starts
	Draining bool   // the daemon is stopping
	Runs     []Run
}

// Code implements codec.Coder.
func (r *Report) Code(c *codec.Codec) {
	codec.Bytes(c, &r.Node)
	codec.Int(c, &r.Session)
	codec.Bool(c, &r.Draining)
	codec.List(c, &r.Runs)
}

// Run is the state of one start of a group.
type Run struct {
	Epoch     uint64
	Processes []Process
	Ended     bool // every process is gone
	Cause     Cause
	Exit      string
}

// Code implements codec.Coder.
func (r *Run) Code(c *codec.Codec) {
	codec.Int(c, &r.Epoch)
	codec.List(c, &r.Processes)
	codec.Bool(c, &r.Ended)
	codec.Int(c, &r.Cause)
	codec.Bytes(c, &r.Exit)
}

// Process is a running command.
type Process struct {
	Name string
	PID  int
}

// Code implements codec.Coder.
func (p *Process) Code(c *codec.Codec) {
	codec.Bytes(c, &p.Name)
	codec.Int(c, &p.PID)
}

// Grant is a lease on a run.
type Grant struct {
	Epoch    uint64
	Ending   bool
	Commands []Command // unless the report showed that the node has them
}

// Code implements codec.Coder.
func (g *Grant) Code(c *codec.Codec) {
	codec.Int(c, &g.Epoch)
	codec.Bool(c, &g.Ending)
	codec.List(c, &g.Commands)
}

// Grants answers a Report. A run that it omits has no lease, and never will.
type Grants []Grant

// Code implements codec.Coder.
func (g *Grants) Code(c *codec.Codec) { codec.List(c, (*[]Grant)(g)) }

// Listing is the table, with the processes that the nodes last reported.
type Listing struct {
	Table
	Processes []Process
}

// Code implements codec.Coder.
func (l *Listing) Code(c *codec.Codec) {
	l.Table.Code(c)
	codec.List(c, &l.Processes)
}

// PID returns a command's process id on its node, or 0.
func (l *Listing) PID(name string) int {
	if i := slices.IndexFunc(l.Processes, func(p Process) bool { return p.Name == name }); i >= 0 {
		return l.Processes[i].PID
	}
	return 0
}

// Planner is what one leadership knows beyond the table. Times are monotonic.
type Planner struct {
	table *Table
	began time.Duration
	nodes map[string]node
	runs  map[uint64]*watched // by epoch: each group's current or last run
}

type node struct {
	session  uint64
	draining bool
	heard    time.Duration
}

type watched struct {
	Run
	began, leased time.Duration
}

// NewPlanner returns the planner of a leadership that starts now. Any lease
// from an earlier leader was asked for before now.
func NewPlanner(table *Table, now time.Duration) *Planner {
	return &Planner{table: table, began: now, nodes: map[string]node{}, runs: map[uint64]*watched{}}
}

// watch returns what is known of a group's run. Its times start when it is
// first seen, which is no earlier than any lease that we do not know of.
func (p *Planner) watch(g *Group, now time.Duration) *watched {
	if p.runs[g.Epoch] == nil {
		p.runs[g.Epoch] = &watched{began: now, leased: now}
	}
	return p.runs[g.Epoch]
}

// Renew takes in a report and grants its leases. The caller must have shown
// that it still led after the report arrived. A node that is not a member is
// told to end its runs.
func (p *Planner) Renew(now time.Duration, report Report, member bool) (grants Grants) {
	p.nodes[report.Node] = node{report.Session, report.Draining, now}
	for i := range p.table.Groups {
		g := &p.table.Groups[i]
		if !g.Running() || g.Session != report.Session {
			continue
		}
		w, grant := p.watch(g, now), Grant{Epoch: g.Epoch, Ending: g.Ending || !member}
		if at := slices.IndexFunc(report.Runs, func(r Run) bool { return r.Epoch == g.Epoch }); at < 0 {
			grant.Commands = g.Commands
		} else if !w.Ended {
			w.Run = report.Runs[at]
		}
		if !g.Revoked {
			w.leased, grants = now, append(grants, grant)
		}
	}
	return grants
}

// List returns the table as an administrator sees it.
func (p *Planner) List() *Listing {
	listing := &Listing{Table: *p.table}
	for i := range p.table.Groups {
		if g := &p.table.Groups[i]; g.Running() && p.runs[g.Epoch] != nil {
			listing.Processes = append(listing.Processes, p.runs[g.Epoch].Processes...)
		}
	}
	return listing
}

// Plan returns the operations that are due. Members run from lowest to highest.
func (p *Planner) Plan(now time.Duration, members []string) (ops []Op) {
	load := map[string]int{} // of commands
	for i := range p.table.Groups {
		if g := &p.table.Groups[i]; g.Running() {
			load[g.Node] += len(g.Commands)
		}
	}
	for i := range p.table.Groups {
		g := &p.table.Groups[i]
		if g.Stopped && !g.Running() {
			continue
		}
		w, op := p.watch(g, now), Op{Name: g.Name, Epoch: g.Epoch}
		switch {
		case !g.Running():
			if op.Node = p.place(g, now, members, load); op.Node == "" || now < w.began+delay(g.Failures) {
				continue
			}
			op.Verb, op.Session, op.Goal = Begin, p.nodes[op.Node].session, g.Goal
			load[op.Node] += len(g.Commands)
		case w.Ended:
			op.Verb, op.Cause, op.Exit = End, w.Cause, w.Exit
		case !g.Revoked && now > w.leased+Lease:
			op.Verb = Revoke
		case g.Revoked && now > w.leased+Lease+margin+time.Duration(load[g.Node])*teardown:
			op.Verb, op.Cause, op.Exit = End, Lost, "lost with "+g.Node
		default:
			continue
		}
		ops = append(ops, op)
	}
	p.forget()
	return ops
}

// forget drops the runs that the table no longer names, once they are many.
func (p *Planner) forget() {
	if len(p.runs) <= 2*len(p.table.Groups) {
		return
	}
	old := p.runs
	p.runs = map[uint64]*watched{}
	for i := range p.table.Groups {
		if epoch := p.table.Groups[i].Epoch; old[epoch] != nil {
			p.runs[epoch] = old[epoch]
		}
	}
}

// delay returns the least time from a group's last start to its next.
func delay(failures int) time.Duration {
	if failures < 2 {
		return 0
	}
	return min(minDelay<<min(failures-2, 16), maxDelay)
}

// place returns the node for a group's next run, or "" to wait.
func (p *Planner) place(g *Group, now time.Duration, members []string, load map[string]int) string {
	order := slices.Clone(g.On)
	if len(order) == 0 {
		order = slices.Clone(members)
		slices.Reverse(order)
	}
	if g.Failures > 0 && g.Failures%g.Limit == 0 { // its node has had its tries: go round
		next := slices.Index(order, g.Node) + 1
		order = slices.Concat(order[next:], order[:next])
	} else {
		if len(g.On) == 0 {
			slices.SortStableFunc(order, func(a, b string) int { return load[a] - load[b] })
		}
		order = slices.Insert(order, 0, g.Node)
	}
	for _, name := range slices.Insert(order, 0, g.Goal) {
		switch n, heard := p.nodes[name]; {
		case !g.allows(name) || !slices.Contains(members, name):
		case heard && !n.draining && now-n.heard < absence:
			return name
		case !heard && now-p.began < absence:
			return "" // a new leader has yet to hear from it
		}
	}
	return ""
}
