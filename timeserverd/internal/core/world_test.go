package core

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"time"

	"spoolkit/timeserverd/internal/clock"
	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/paxos"
)

const (
	ms     = time.Millisecond
	origin = 1_800_000_000 * int64(time.Second) // the true time when a world begins
)

// A flaw is a deliberate fault in every acceptor, which the checks must catch.
type flaw int

const (
	sound          flaw = iota
	votesUnsynced       // answers before its disk has synced
	hidesVote           // leaves its accepted value out of a promise
	forgetsPromise      // restarts without its promise
	hidesStamp          // leaves the highest stamp out of a promise
	keepsIdentity       // votes as its old self on a blank disk
)

// world is a cluster, its network and its disks, all driven by one seed.
type world struct {
	*rand.Rand
	flaw    flaw
	now     time.Duration
	events  events
	hosts   []*host
	peers   []paxos.Member
	loss    float64 // also the chance of a repeat, and of a long delay
	blocked map[[2]int]bool
	calm    bool
	checker
}

// host is a machine. Its replica is nil while it is down.
type host struct {
	name    string
	index   int
	replica *Core
	run     int // counts starts and crashes, so that stale events do nothing
	disk    paxos.Write
	diskID  uint64
	sync    time.Duration // the most that a write takes
	frozen  time.Duration // until then
	wake    time.Duration
	origin  time.Duration // of its monotonic clock
	drift   time.Duration // per second, of that clock
	skew    time.Duration // of its wall clock
	view    View          // the last that its replica announced
	agent
}

type event struct {
	at time.Duration
	do func()
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

// violation is what a failed check panics with.
type violation string

func (w *world) failf(format string, args ...any) {
	panic(violation(fmt.Sprintf("at %v: ", w.now) + fmt.Sprintf(format, args...)))
}

func (w *world) after(delay time.Duration, do func()) { heap.Push(&w.events, event{w.now + delay, do}) }

func (w *world) upTo(limit time.Duration) time.Duration { return time.Duration(w.Int64N(int64(limit))) }

func (w *world) anyHost() *host { return w.hosts[w.IntN(len(w.hosts))] }

func (w *world) host(name string) *host { return w.hosts[name[0]-'a'] }

// runFor plays events for a while, or until done reports true.
func (w *world) runFor(period time.Duration, done func() bool) bool {
	for end := w.now + period; w.now < end; {
		if done != nil && done() {
			return true
		}
		e := heap.Pop(&w.events).(event)
		w.now = e.at
		e.do()
	}
	return false
}

// newWorld starts some hosts, of which the first founders found the cluster.
func newWorld(seed uint64, hosts, founders int, flaw flaw) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), flaw: flaw, blocked: map[[2]int]bool{}, checker: newChecker()}
	for i := range hosts {
		h := &host{name: string(rune('a' + i)), index: i, diskID: w.Uint64(), sync: ms << w.IntN(5),
			drift: w.upTo(ms) - ms/2}
		if w.hosts = append(w.hosts, h); i < founders {
			w.peers = append(w.peers, paxos.Member{Name: h.name})
		}
	}
	for _, h := range w.hosts {
		w.start(h)
	}
	return w
}

func (w *world) clock(h *host) clock.Now {
	return clock.Now{Mono: h.origin + w.now + time.Duration(w.now.Seconds()*float64(h.drift)), Wall: origin + int64(w.now+h.skew)}
}

func (w *world) start(h *host) {
	if h.replica != nil {
		return
	}
	disk := h.disk
	if w.flaw == forgetsPromise {
		disk.Promised = paxos.Ballot{}
	}
	h.origin = ms - w.now + w.upTo(time.Hour) + w.now/1000
	replica, err := New(paxos.Config{Name: h.name, Disk: h.diskID, Boot: w.Uint64(), Peers: w.peers, MinLog: 600, MaxLog: 3000}, disk)
	if err != nil {
		w.failf("%s cannot start: %v", h.name, err)
	}
	h.replica, h.wake = replica, 0
	h.run++
	w.flush(h)
}

// crash ends a replica, and with it any write that is under way.
func (w *world) crash(h *host) {
	h.replica, h.view = nil, View{}
	h.run++
	if w.IntN(2) == 0 { // its sockets close
		for _, other := range w.hosts {
			w.transmit(h, other, func() { other.replica.Lost(h.name) })
		}
	}
}

// visit runs do on a replica when it is next able, then flushes it.
func (w *world) visit(h *host, run int, do func()) {
	if h.replica == nil || run != 0 && run != h.run {
		return
	} else if w.now < h.frozen {
		w.after(h.frozen-w.now+w.upTo(ms), func() { w.visit(h, run, do) })
		return
	}
	do()
	w.flush(h)
}

// carry takes something across the network, perhaps never, perhaps twice.
func (w *world) carry(from, to *host, arrive func()) {
	for again := true; again; again = w.Float64() < w.loss {
		delay := 50*time.Microsecond + w.upTo(ms)
		if w.Float64() < w.loss {
			delay = w.upTo(20 * ms << w.IntN(6))
		}
		if !w.blocked[[2]int{from.index, to.index}] && w.Float64() >= w.loss {
			w.after(delay, arrive)
		}
	}
}

func (w *world) transmit(from, to *host, do func()) {
	w.carry(from, to, func() { w.visit(to, 0, do) })
}

func (w *world) flush(h *host) {
	now, run := w.clock(h), h.run
	out := h.replica.Flush(now)
	if out.Fault != nil {
		w.failf("%s: %v", h.name, out.Fault)
	}
	w.checkLog(h)
	for _, m := range out.Messages {
		w.send(h, m)
	}
	for _, reply := range out.Replies {
		w.carry(h, w.hosts[reply.To-1], func() { w.replied(reply) })
	}
	if out.Announce {
		h.view = h.replica.View()
	}
	if write, due := h.replica.Unwritten(); due {
		w.write(h, write)
	}
	// The monotonic clock drifts, so aim a little late.
	if wake := w.now + h.replica.Deadline() - now.Mono + ms/8; h.wake <= w.now || wake < h.wake {
		h.wake = max(wake, w.now+ms/8)
		at := h.wake
		w.after(at-w.now, func() {
			if h.wake == at {
				w.visit(h, run, func() {})
			}
		})
	}
}

func (w *world) send(h *host, m paxos.Message) {
	if m.Kind == paxos.Promise && w.flaw == hidesVote {
		m.Value, m.Voted = nil, paxos.Ballot{}
	} else if m.Kind == paxos.Promise && w.flaw == hidesStamp {
		m.Stamp = 0
	}
	to := w.host(m.To)
	if m.Kind == paxos.Teach || m.Value != nil { // put the binary form to the test
		encoded := codec.Append(nil, &m)
		if m = (paxos.Message{}); codec.Decode(encoded, &m) != nil {
			w.failf("a message does not decode")
		}
	}
	// A node that met a founder just before that lost its disk may be refused.
	w.transmit(h, to, func() { _ = to.replica.Step(w.clock(to), m) })
}

// write lands on the disk at one moment, and is known to have at a later one.
func (w *world) write(h *host, write paxos.Write) {
	run, takes := h.run, 50*time.Microsecond+w.upTo(h.sync)
	if !w.calm && w.IntN(50) == 0 {
		takes = w.upTo(300 * ms)
	}
	land := func() {
		if h.run == run && !h.disk.Add(write) {
			w.failf("%s leaves a gap before instance %d", h.name, write.First)
		}
	}
	written := func() { w.visit(h, run, func() { h.replica.Written() }) }
	if w.flaw == votesUnsynced {
		w.after(300*ms, land)
	} else {
		w.after(w.upTo(takes), land)
	}
	w.after(takes, written)
}
