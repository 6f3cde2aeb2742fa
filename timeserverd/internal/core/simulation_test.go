package core

import (
	"flag"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/keep"
	"spoolkit/timeserverd/internal/paxos"
)

var (
	seeds = flag.Uint64("seeds", 2000, "how many worlds to simulate")
	first = flag.Uint64("seed", 0, "the first seed")
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1600) // a world is small, and makes much garbage
	m.Run()
}

const year = 365 * 24 * time.Hour

// simulate plays one world: a storm of faults with safety checked at every
// step, then a calm in which the cluster must make progress.
func simulate(seed uint64, flaw flaw) (failure violation) {
	defer func() {
		if r := recover(); r != nil {
			var isViolation bool
			if failure, isViolation = r.(violation); !isViolation {
				panic(r)
			}
		}
	}()
	shape := [][2]int{{3, 3}, {3, 3}, {3, 3}, {5, 5}, {4, 3}, {5, 3}, {3, 1}, {2, 2}}[seed%8]
	w := newWorld(seed, shape[0], shape[1], flaw)
	s := storm{world: w, fixed: shape[0] == shape[1] && seed%3 > 0}
	w.trusted = s.fixed && shape[0] >= 3
	w.loss = []float64{0, 0.02, 0.1, 0.25}[w.IntN(4)]
	w.every(30*ms, w.askTime)
	w.every(50*ms, w.administer)
	w.every(500*ms, w.list)
	w.every(40*ms<<w.IntN(5), s.strike)
	for _, h := range w.hosts {
		h.session = w.Uint64()
		w.every(keep.Renewal, func() { w.renew(h) })
	}
	if !w.trusted && w.IntN(4) > 0 {
		// With every clock set back, only the protocol keeps the stamps in order.
		w.after(w.upTo(time.Second), func() {
			for _, h := range w.hosts {
				h.skew = -2 * year
			}
		})
	}
	w.runFor(4*time.Second, nil)
	s.settle()
	return ""
}

// storm is the faults of one world.
type storm struct {
	*world
	fixed bool  // the members stay the same
	wiped *host // one disk may be lost
}

func (s *storm) strike() {
	if s.calm {
		return
	}
	h := s.anyHost()
	if i := slices.IndexFunc(s.hosts, func(h *host) bool { return h.view.Leads() }); i >= 0 && s.IntN(2) == 0 {
		h = s.hosts[i]
	}
	switch s.IntN(14) {
	case 0, 1, 2:
		s.restart(h)
	case 3:
		for _, h := range s.hosts {
			if s.IntN(4) > 0 {
				s.restart(h)
			}
		}
	case 4:
		h.frozen = s.now + s.upTo(50*ms<<s.IntN(6))
	case 5, 6:
		s.partition(h)
	case 7:
		if s.trusted {
			h = s.hosts[len(s.hosts)-1] // only the usual leader's clock is wrong
		} else if h.skew < -year {
			return
		}
		h.skew = []time.Duration{0, year, -year, time.Hour, -time.Hour, -300 * ms}[s.IntN(6)]
	case 8:
		h.session = s.Uint64() // its daemon restarts; the old guards live on
	case 9:
		if len(h.runs) > 0 {
			h.runs[0].ends = min(h.runs[0].ends, s.now)
		}
	case 10:
		s.wipe(h)
	default:
		change := paxos.Change{Verb: paxos.Verb(s.IntN(4)), Name: s.anyHost().name}
		if s.fixed {
			change.Verb = paxos.Promote + change.Verb%2
		}
		s.ask(h, Request{Kind: Amend, Body: codec.Append(nil, &change)}, func(Reply) {})
	}
}

func (s *storm) restart(h *host) {
	s.crash(h)
	s.after(s.upTo(5*ms<<s.IntN(8)), func() { s.start(h) })
}

// partition cuts a host, and perhaps others, off for a while, perhaps one way.
func (s *storm) partition(h *host) {
	side, oneWay := s.Uint64()&s.Uint64()|1<<h.index, s.IntN(4) == 0
	s.blocked = map[[2]int]bool{}
	for a := range s.hosts {
		for b := range s.hosts {
			s.blocked[[2]int{a, b}] = side>>a&1 != side>>b&1 && (!oneWay || side>>a&1 == 1)
		}
	}
	blocked := s.blocked
	s.after(s.upTo(100*ms<<s.IntN(6)), func() { clear(blocked) })
}

// wipe replaces a disk, where the cluster can be expected to outlive that.
func (s *storm) wipe(h *host) {
	if !s.fixed || len(s.hosts) < 3 || s.wiped != nil || s.cluster == 0 {
		return
	}
	s.restart(h)
	if s.wiped, h.disk = h, (paxos.Write{}); s.flaw != keepsIdentity {
		h.diskID = s.Uint64()
	}
}

// settle ends the faults, and waits for the cluster to be whole again.
func (s *storm) settle() {
	s.calm, s.loss = true, 0
	clear(s.blocked)
	s.runFor(700*ms, nil) // for the last delayed messages
	s.every(100*ms, func() { s.register(keep.Op{Verb: keep.Add, Name: "last"}) })
	answers := s.answers
	healed := func() bool {
		if s.answers < answers+5 || s.runner("last") == nil || s.trusted && s.lastError.Abs() > 50*ms {
			return false
		}
		for _, h := range s.hosts {
			if !h.view.Leads() {
				continue
			}
			for _, member := range h.view.Members {
				if view := s.host(member.Name).view; !view.Votes || view.Leader != h.name {
					return false
				}
			}
			return h.view.Members[len(h.view.Members)-1].Name == h.name
		}
		return false
	}
	if !s.runFor(10*time.Second, healed) {
		views := ""
		for _, h := range s.hosts {
			views += fmt.Sprintf("\n%+v", h.replica.View())
		}
		s.failf("no progress in the calm: %d answers, the last off by %v%s", s.answers-answers, s.lastError, views)
	}
}

func TestSimulation(t *testing.T) {
	t.Parallel()
	for seed := *first; seed < *first+*seeds; seed++ {
		if failure := simulate(seed, sound); failure != "" {
			t.Fatalf("%s\nreplay with: go test ./timeserverd/internal/core -run Simulation -seeds 1 -seed %d", failure, seed)
		}
	}
}

func TestBrokenAcceptorsAreCaught(t *testing.T) {
	t.Parallel()
	for flaw, name := range map[flaw]string{
		votesUnsynced: "votes before it syncs", hidesVote: "hides its vote", forgetsPromise: "forgets its promise",
		hidesStamp: "hides its stamp", keepsIdentity: "votes on a blank disk",
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(5000) {
				if failure := simulate(seed, flaw); failure != "" && !strings.Contains(string(failure), "no progress") {
					t.Logf("seed %d: %s", seed, failure)
					return
				}
			}
			t.Error("no safety check failed")
		})
	}
}
