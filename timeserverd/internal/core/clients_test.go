package core

import (
	"fmt"
	"slices"
	"time"

	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/keep"
	"spoolkit/timeserverd/internal/paxos"
)

// checker holds what clients have seen, and what the logs have agreed.
type checker struct {
	calls   map[uint64]func(Reply)
	nextID  uint64
	sums    map[[2]uint64]uint64 // by cluster and instance
	cluster uint64
	stamps  map[int64]bool
	newest  int64 // of the stamps answered
	answers int
	added   []string          // the commands whose registration was answered
	epochs  map[string]uint64 // of each command's last start

	trusted   bool          // the right clocks can outvote the wrong ones
	lastError time.Duration // of the agreed clock, in the last answer
}

func newChecker() checker {
	return checker{calls: map[uint64]func(Reply){}, sums: map[[2]uint64]uint64{}, stamps: map[int64]bool{},
		epochs: map[string]uint64{}}
}

// checkLog runs after every step: no two logs may differ, and no two clusters lead.
func (w *world) checkLog(h *host) {
	cluster, chosen, sum := h.replica.Log()
	if known, ok := w.sums[[2]uint64{cluster, chosen}]; ok && known != sum {
		w.failf("%s chose another value in instance %d", h.name, chosen)
	}
	w.sums[[2]uint64{cluster, chosen}] = sum
	if h.replica.Leader() == h.name {
		if w.cluster != 0 && w.cluster != cluster {
			w.failf("%s leads a second cluster", h.name)
		}
		w.cluster = cluster
	}
}

// ask sends a request to every replica that claims to lead, deposed or not.
// Only the first reply counts.
func (w *world) ask(from *host, r Request, done func(Reply)) {
	w.nextID++
	r.ID, w.calls[w.nextID] = w.nextID, done
	for _, to := range w.hosts {
		if r := r; to.view.Leads() {
			r.Ballot = to.view.Ballot
			w.transmit(from, to, func() { to.replica.Serve(uint64(from.index+1), r) })
		}
	}
}

func (w *world) replied(reply Reply) {
	if done := w.calls[reply.ID]; done != nil {
		delete(w.calls, reply.ID)
		done(reply)
	}
}

// every runs do at random intervals, for ever.
func (w *world) every(limit time.Duration, do func()) {
	w.after(w.upTo(limit), func() {
		do()
		w.every(limit, do)
	})
}

// askTime checks that stamps are unique, follow all that were answered before
// they were asked for, and are never far ahead of the true time.
func (w *world) askTime() {
	count, before := 1+w.Int64N(3), w.newest
	w.ask(w.anyHost(), Request{Kind: Stamps, Count: count}, func(reply Reply) {
		if reply.Stamp <= before {
			w.failf("time went back by %v", time.Duration(before-reply.Stamp))
		}
		for stamp := reply.Stamp; stamp < reply.Stamp+count; stamp++ {
			if w.stamps[stamp] {
				w.failf("stamp %d was given twice", stamp)
			}
			w.stamps[stamp], w.newest = true, max(w.newest, stamp)
		}
		if ahead := time.Duration(reply.Stamp-origin) - w.now; ahead > 2*paxos.Headroom && w.trusted {
			w.failf("a stamp is %v ahead of the true time", ahead)
		}
		w.answers++
		w.lastError = time.Duration(reply.Clock-origin) - w.now
	})
}

// administer changes the table at random. Two commands may run; the rest are
// allowed on no node, and only show whether the log keeps what it answered.
func (w *world) administer() {
	op := keep.Op{Verb: keep.Add, Name: fmt.Sprint("run", w.IntN(2))}
	switch roll := w.IntN(40); {
	case roll < 20 && w.nextID%8 == 0:
		op.Name, op.On = fmt.Sprint("mark", w.nextID), []string{"nowhere"}
	case roll == 20:
		op.Verb, op.Node = keep.Move, w.anyHost().name
	case roll == 21:
		op.Verb = keep.Remove
	case roll == 22:
		op.Verb = keep.Stop
	case roll < 30:
		op.Verb = keep.Start
	}
	w.register(op)
}

func (w *world) register(op keep.Op) {
	op.Command = keep.Command{Name: op.Name, Args: []string{"true"}}
	w.ask(w.anyHost(), Request{Kind: Keep, Body: codec.Append(nil, &op)}, func(reply Reply) {
		if op.On != nil && reply.Refusal == "" {
			w.added = append(w.added, op.Name)
		}
	})
}

// list checks that the table holds all that was answered before it was asked for.
func (w *world) list() {
	before := w.added
	w.ask(w.anyHost(), Request{Kind: List}, func(reply Reply) {
		var listing keep.Listing
		if err := codec.Decode(reply.Body, &listing); err != nil {
			w.failf("listing: %v", err)
		}
		for _, name := range before {
			if listing.Find(name) == nil {
				w.failf("%s was registered, and is lost", name)
			}
		}
	})
}

// agent stands for a node's daemon and its guards.
type agent struct {
	session uint64
	asked   uint64 // the request whose reply it awaits
	runs    []*run
}

type run struct {
	epoch   uint64
	name    string
	session uint64
	ends    time.Duration // when its guard ends it
}

// renew reports a host's runs and obeys the reply, checking that no command
// starts while it runs elsewhere.
func (w *world) renew(h *host) {
	report, asked := keep.Report{Node: h.name, Session: h.session}, w.now
	for _, r := range h.runs {
		if r.session == h.session {
			report.Runs = append(report.Runs, keep.Run{Epoch: r.epoch, Ended: r.ends <= w.now, Cause: keep.Died})
		}
	}
	h.asked = w.nextID + 1
	w.ask(h, Request{Kind: Renew, Body: codec.Append(nil, &report)}, func(reply Reply) {
		var grants keep.Grants
		if err := codec.Decode(reply.Body, &grants); err != nil {
			w.failf("grants: %v", err)
		} else if reply.ID != h.asked || report.Session != h.session {
			return
		}
		for _, grant := range grants {
			w.obey(h, grant, asked+keep.Lease)
		}
		h.runs = slices.DeleteFunc(h.runs, func(r *run) bool {
			return r.ends <= asked && !slices.ContainsFunc(grants, func(g keep.Grant) bool { return g.Epoch == r.epoch })
		})
	})
}

func (w *world) obey(h *host, grant keep.Grant, leaseEnds time.Duration) {
	if i := slices.IndexFunc(h.runs, func(r *run) bool { return r.epoch == grant.Epoch }); i >= 0 {
		if r := h.runs[i]; r.ends > w.now && grant.Ending && w.IntN(2) == 0 {
			r.ends = w.now
		} else if r.ends > w.now {
			r.ends = leaseEnds
		}
		return
	}
	r := &run{grant.Epoch, grant.Commands[0].Name, h.session, leaseEnds}
	if grant.Ending {
		r.ends = 0
	} else if r.ends > w.now {
		if other := w.runner(r.name); other != nil {
			w.failf("%s starts on %s while it runs on %s", r.name, h.name, other.name)
		} else if r.epoch <= w.epochs[r.name] {
			w.failf("%s starts with epoch %d after %d", r.name, r.epoch, w.epochs[r.name])
		}
		w.epochs[r.name] = r.epoch
	}
	h.runs = append(h.runs, r)
}

// runner returns the host on which a command runs, or nil.
func (w *world) runner(name string) *host {
	for _, h := range w.hosts {
		if slices.ContainsFunc(h.runs, func(r *run) bool { return r.name == name && r.ends > w.now }) {
			return h
		}
	}
	return nil
}
