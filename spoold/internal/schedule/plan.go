package schedule

import (
	"cmp"
	"slices"
	"time"
)

// forever caps planned times, so that a line of long timeouts cannot overflow.
const forever = 200 * 365 * 24 * time.Hour

// plan plays the line forward with every job running to its timeout. Jobs
// start in order, so after the last start slots only come free: a job that
// fits at some moment fits for as long as it likes.
type plan struct {
	clock   time.Duration // the latest planned start
	sizes   []int
	free    []int  // at clock
	running []*run // jobs really running that have not ended by clock, by end
	planned []*run // the same for planned jobs
}

func (s *Scheduler) plan(now time.Duration) *plan {
	return &plan{clock: now, sizes: s.sizes, free: slices.Clone(s.free), running: s.byEnd}
}

// reserve advances the clock until the job fits, and gives it its slots.
func (p *plan) reserve(w *waiter) []hold {
	sh, room := w.shape, 0
	for len(p.running)+len(p.planned) > 0 && (*p.soonest())[0].end <= p.clock {
		p.release(sh)
	}
	for host, free := range p.free {
		room += sh.room(free, p.sizes[host])
	}
	// With every job ended the hosts are idle, and a job in the line fits those.
	for gain := 1; ; room += gain {
		if gain > 0 && room >= sh.ranks {
			if holds := sh.place(p.free, p.sizes); holds != nil {
				p.start(holds, min(p.clock+w.timeout, forever))
				return holds
			}
		}
		gain = p.release(sh)
	}
}

func (p *plan) start(holds []hold, end time.Duration) {
	for _, h := range holds {
		p.free[h.host] -= h.slots
	}
	at, _ := slices.BinarySearchFunc(p.planned, end, func(r *run, end time.Duration) int { return cmp.Compare(r.end, end) })
	p.planned = slices.Insert(p.planned, at, &run{end: end, holds: holds})
}

// soonest returns the list whose first job ends first.
func (p *plan) soonest() *[]*run {
	if len(p.planned) == 0 || len(p.running) > 0 && p.running[0].end <= p.planned[0].end {
		return &p.running
	}
	return &p.planned
}

// release advances the clock to the next end, frees the slots of all jobs that
// end then, and returns how much room that makes for a shape. A job that is
// overdue may end at any moment.
func (p *plan) release(sh *shape) (gain int) {
	list := p.soonest()
	p.clock = max(p.clock, (*list)[0].end)
	for ; len(*list) > 0 && (*list)[0].end <= p.clock; list = p.soonest() {
		for _, h := range (*list)[0].holds {
			gain -= sh.room(p.free[h.host], p.sizes[h.host])
			p.free[h.host] += h.slots
			gain += sh.room(p.free[h.host], p.sizes[h.host])
		}
		*list = (*list)[1:]
	}
	return gain
}

// gap is the slots that stay idle from now until a planned start takes some.
type gap struct {
	until time.Duration
	free  []int
	idle  int
}

// backfill returns the first job that fits in a gap of the plan for those ahead of it.
func (s *Scheduler) backfill(now time.Duration) (*waiter, []hold) {
	// The plan need reach no further than a job that the free slots could hold would run.
	horizon := now
	for w := range s.line.front(LookAhead) {
		if w.shape.ranks*w.shape.threads <= s.idle {
			horizon = max(horizon, now+w.timeout)
		}
	}
	if horizon == now {
		return nil, nil
	}
	p := s.plan(now)
	gaps := []gap{{forever, slices.Clone(s.free), s.idle}} // ever longer and narrower
	for w, fresh := range s.line.front(LookAhead) {
		if fresh { // what a sweep's first point cannot do, nor can its next
			at, _ := slices.BinarySearchFunc(gaps, now+w.timeout, func(g gap, end time.Duration) int { return cmp.Compare(g.until, end) })
			if g := gaps[at]; w.shape.ranks*w.shape.threads <= g.idle {
				if holds := w.shape.place(g.free, s.sizes); holds != nil {
					return w, holds
				}
			}
		}
		if p.clock < horizon && gaps[len(gaps)-1].idle > 0 {
			holds := p.reserve(w)
			gaps = narrow(gaps, p, holds)
		}
	}
	return nil, nil
}

// narrow ends the last gap at the plan's clock if holds cut into it, and adds
// a narrower one.
func narrow(gaps []gap, p *plan, holds []hold) []gap {
	g := &gaps[len(gaps)-1]
	if !slices.ContainsFunc(holds, func(h hold) bool { return p.free[h.host] < g.free[h.host] }) {
		return gaps
	}
	next := gap{forever, slices.Clone(g.free), g.idle}
	for _, h := range holds {
		if lost := g.free[h.host] - p.free[h.host]; lost > 0 {
			next.free[h.host] -= lost
			next.idle -= lost
		}
	}
	g.until = p.clock
	return append(gaps, next)
}
