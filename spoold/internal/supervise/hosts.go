package supervise

import (
	"cmp"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"spoolkit/spoold/internal/cluster"
	"spoolkit/spoold/internal/launch"
	"spoolkit/spoold/internal/node"
	"spoolkit/spoold/internal/outbox"
)

const (
	// maxLogins bounds the tries at a host whose sshd turns away a crowd.
	maxLogins = 6
	// hostLimit is how long a host may take to begin, or to end its processes.
	hostLimit = 30 * time.Second
)

// link is a connection to another host's Node, kept from job to job.
type link struct {
	*node.Link
	host   string
	uid    int
	facts  node.Facts
	output atomic.Pointer[[2]io.Writer]
}

// event is a message from a Node: a link's, or with none this host's.
type event struct {
	node.Message
	link *link
}

// seat is one of the running job's hosts. This host is always among them.
type seat struct {
	Share
	link   *link // nil on this host, and once lost
	ready  bool
	ended  bool
	logins int
}

// note keeps the table of links true.
func (s *supervisor) note(e event) {
	switch {
	case e.link == nil || e.Peer != 0:
	case e.Kind == node.Hello && e.Facts != nil:
		e.link.facts = *e.Facts
	case e.Kind == node.Lost && s.links[e.link.host] == e.link:
		delete(s.links, e.link.host)
	}
}

func (s *supervisor) dropLinks(unwanted func(*link) bool) {
	for host, l := range s.links {
		if unwanted(l) {
			l.Drop()
			delete(s.links, host)
		}
	}
}

// seatOf returns the host that an event of this run came from, or nil.
func (r *run) seatOf(e event) *seat {
	if e.link == nil {
		return r.here
	}
	if s := r.byName[e.link.host]; s != nil && s.link == e.link {
		return s
	}
	return nil
}

func (r *run) send(to *seat, m node.Message) {
	if to == r.here {
		r.local.Send(m)
	} else if to.link != nil {
		to.link.Send(m)
	}
}

// begin readies every host. The job starts when the last one answers.
func (r *run) begin() {
	r.dropLinks(func(l *link) bool { return l.uid != r.Site.RunAs.UID || r.byName[l.host] == nil })
	if err := r.local.Begin(node.Message{Shims: r.tools != ""}, r.Site.RunAs, r.output[0], r.output[1]); err != nil {
		r.fail(outbox.Failed, err.Error())
		return
	}
	for _, s := range r.others {
		r.connect(s)
	}
	if len(r.others) > 0 {
		r.after(hostLimit, func() {
			if i := slices.IndexFunc(r.others, func(s *seat) bool { return !s.ready }); i >= 0 {
				r.unreachable(r.others[i], "no answer from its agent")
			}
		})
	}
	r.startIfReady()
}

func (r *run) connect(s *seat) {
	s.logins++
	l := r.links[s.Name]
	if l == nil {
		l = &link{host: s.Name, uid: r.Site.RunAs.UID}
		var err error
		l.Link, err = node.Dial(s.Host.Host, r.Site.RunAs, r.tools.Agent(), func(m node.Message) {
			if output := l.output.Load(); m.Kind == node.Output && m.Peer == 0 && output != nil {
				_, _ = output[m.ID&1].Write(m.Data) // a sink deals with its own failures
			} else {
				r.events <- event{m, l}
			}
		})
		if err != nil {
			r.fail(outbox.Failed, "cannot run ssh: "+err.Error())
			return
		}
		r.links[s.Name] = l
	}
	s.link = l
	l.output.Store(&[2]io.Writer{r.output[0], r.output[1]})
	l.Send(node.Message{Kind: node.Begin, Dir: r.Site.Path(outbox.Dir), Shims: true})
}

func (r *run) lost(s *seat, why string) {
	s.link, s.ready = nil, false
	says := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(why, word) })
	}
	switch {
	case r.started:
		r.badHost = s.Name
		maps.DeleteFunc(r.living, func(shim peer, _ rank) bool { return shim.seat == s })
		if r.verdict.State == outbox.Done || r.verdict.State == outbox.Failed {
			r.verdict = outbox.Verdict{} // its last output may have gone with it, and others fail for lack of it
		}
		r.stop(outbox.Verdict{State: outbox.Interrupted, Reason: "host " + s.Name + " was lost: " + why})
	case says("Permission denied", "Host key", "not found", "No such file"):
		r.fail(outbox.Failed, "cannot start on "+s.Name+": "+why+"; run spoold check")
	case says("closed", "reset") && s.logins < maxLogins:
		r.after(rand.N(100*time.Millisecond<<s.logins), func() { r.connect(s) })
	default:
		r.unreachable(s, why)
	}
}

func (r *run) unreachable(s *seat, why string) {
	r.badHost, r.unstarted = s.Name, !r.LastTry && r.verdict.State == ""
	r.fail(outbox.Failed, "cannot reach "+s.Name+": "+why+"; run spoold check")
}

// end returns once no process of the job is left on any host that answers.
// The agent of one that does not ends them by itself.
func (r *run) end() (outSize int64) {
	var spared []int
	for _, l := range r.links {
		spared = append(spared, l.PID)
	}
	for _, s := range r.others {
		if !s.ready {
			r.dropLinks(func(l *link) bool { return l == s.link })
			s.link = nil
		}
		r.send(s, node.Message{Kind: node.End})
	}
	go r.local.End(spared)
	outSize = -1
	pending := func(s *seat) bool { return s.link != nil && !s.ended }
	for deadline := time.Now().Add(hostLimit); !r.here.ended || slices.ContainsFunc(r.others, pending); {
		select {
		case e := <-r.events:
			r.note(e)
			if s := r.seatOf(e); s == nil || e.Peer != 0 {
				continue
			} else if e.Kind == node.Ended {
				s.ended, outSize = true, max(outSize, e.Size)
			} else if e.Kind == node.Lost && !s.ended {
				r.lost(s, e.Error)
			}
		case c := <-r.calls:
			r.answer(c)
		case now := <-r.tick.C:
			if r.output[0].waiting() {
				deadline = now.Add(hostLimit)
				r.judgeHope()
			} else if now.After(deadline) {
				r.dropLinks(func(l *link) bool { return !r.byName[l.host].ended })
			}
		}
	}
	for _, l := range r.links {
		l.output.Store(nil)
	}
	return outSize
}

// plan describes the job's hosts to a launcher that runs on from. The names
// need only lead back to a seat, since the launcher's ssh is our shim.
func (r *run) plan(from *seat) *launch.Plan {
	plan := &launch.Plan{Configured: r.Mpiexec, Plain: r.plain}
	for _, s := range r.others {
		if s.link == nil {
			continue
		}
		plan.Plain = plan.Plain && s.link.facts.Plain
		if from == s {
			plan.Here = s.link.facts.Server
		} else if from == r.here && plan.Here == "" && cluster.IsOwn(s.link.facts.Client) {
			plan.Here = s.link.facts.Client
		}
	}
	if plan.Here = cmp.Or(from.Addr, plan.Here); strings.Contains(plan.Here, ":") {
		plan.Here = ""
	}
	busy := map[string]int{}
	for _, other := range r.plans {
		for _, seat := range other.Seats {
			busy[seat.Host] += seat.Ranks
		}
	}
	for i, host := range r.Hosts {
		s := r.byName[host.Name]
		name := cmp.Or(s.Addr, s.Name)
		if s == from && len(r.Hosts) == 1 {
			name, plan.Here = "localhost", ""
		} else if s == from {
			name = cmp.Or(plan.Here, name)
		}
		if strings.Contains(name, ":") { // neither host file takes IPv6
			name = "spoold-host-" + strconv.Itoa(i)
		}
		r.byName[name] = s
		plan.Seats = append(plan.Seats, launch.Seat{Name: name, Ranks: host.Ranks, Host: host.Name, Slots: host.Held, Busy: busy[host.Name]})
	}
	return plan
}
