package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// forecastDepth is how many jobs and points of the line get a latest start.
const forecastDepth = 2000

// Outlook says why a job waits, and for how long at most. For a sweep it
// speaks of the next point.
//
// Latest holds while the hosts stay as they are, no job outlasts its timeout
// and none joins the line further up. It can also slip for jobs that need
// whole hosts or several slots on one, if a job ahead starts early on other
// hosts than planned.
type Outlook struct {
	ID     uint64
	Why    string
	Latest time.Duration // on the clock of now
	Known  bool          // whether Latest is
}

// Forecast describes the first waiting jobs, at most limit of them, in order.
func (s *Scheduler) Forecast(now time.Duration, limit int) []Outlook {
	var outlooks []Outlook
	seen := map[uint64]bool{}
	fresh := func(w *waiter) bool {
		was := seen[w.ID]
		seen[w.ID] = true
		return !was
	}
	p := s.plan(now)
	for w := range s.line.front(forecastDepth) {
		if len(outlooks) >= limit {
			break
		}
		if p.reserve(w); fresh(w) {
			outlooks = append(outlooks, Outlook{w.ID, s.why(w), p.clock, p.clock < forever})
		}
	}
	for _, ln := range s.line.lanes {
		for i := 0; i < len(ln.waiters) && len(outlooks) < limit; i++ {
			if w := ln.waiters[i]; fresh(w) {
				outlooks = append(outlooks, Outlook{ID: w.ID, Why: s.why(w)})
			}
		}
	}
	reasons := map[*shape]string{}
	for _, w := range s.line.aside.waiters[:min(limit, len(s.line.aside.waiters))] {
		if reasons[w.shape] == "" {
			reasons[w.shape] = s.whyAside(w.shape)
		}
		if fresh(w) {
			outlooks = append(outlooks, Outlook{ID: w.ID, Why: reasons[w.shape]})
		}
	}
	if !s.line.fair {
		slices.SortFunc(outlooks, func(a, b Outlook) int { return cmp.Compare(a.ID, b.ID) })
	}
	return outlooks[:min(limit, len(outlooks))]
}

func (s *Scheduler) why(w *waiter) string {
	sh, first := w.shape, s.line.first()
	need := sh.ranks * sh.threads
	switch {
	case w != first:
		return fmt.Sprintf("behind job %d", first.ID)
	case sh.place(s.free, s.sizes) != nil:
		return "next to start"
	case sh.fill && sh.request.Nodes == 0:
		return "needs every slot"
	case sh.fill:
		return "needs " + count(sh.request.Nodes, "idle host")
	case sh.exclusive:
		return "needs " + count(need, "slot") + " on idle hosts"
	case need > s.idle:
		return fmt.Sprintf("needs %s, %d free", count(need, "slot"), s.idle)
	case sh.tiers == nil:
		return fmt.Sprintf("needs %s, %d together for each rank", count(need, "slot"), sh.threads)
	}
	return fmt.Sprintf("needs %s on %s", count(need, "slot"), count(sh.hosts, "host"))
}

func (s *Scheduler) whyAside(sh *shape) string {
	if err := Fits(sh.request, s.hosts); err != nil {
		return err.Error()
	}
	var down []string
	for _, h := range s.hosts {
		if !h.Usable {
			down = append(down, h.Name)
		}
	}
	if len(down) > 4 {
		down = append(down[:3], fmt.Sprintf("%d more", len(down)-3))
	}
	return "needs hosts that are down or drained: " + strings.Join(down, ", ")
}
