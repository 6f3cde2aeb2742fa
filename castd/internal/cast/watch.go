package cast

import (
	"errors"
	"fmt"
	"time"

	"spoolkit/castd/internal/tree"
	"spoolkit/internal/config"
)

const (
	// minTick grows with the number of hosts, so that reports stay a small load.
	minTick     = 80 * time.Millisecond
	tickPerHost = 2 * time.Millisecond
	maxTick     = 2 * time.Second
	// silentTicks without a report take a host out of the trees, until it speaks.
	silentTicks = 5
	// stuckTicks in which a waiting chunk does not arrive give a host new parents.
	stuckTicks = 20
	// otherParents is how many tiers a stuck host tries before the source feeds it.
	otherParents = 2
	// sampleTicks, at least, lie between the snapshots that show a slow host.
	sampleTicks = 2
	// maxSync is how long a host that has all its data may go without progress.
	maxSync    = 10 * time.Minute
	maxCleanUp = 5 * time.Second
)

var errCalledOff = errors.New("called off")

// watch is what the loop remembers between ticks.
type watch struct {
	moved    bool // the feeds may be out of date
	ticks    int
	joinedAt int // the tick at which a host last joined; 0 if none has
	awaited  int // reports that the last tick asked for and has not got
	asked    bool
	before   []tree.Progress // nil if the trees have changed since
	beforeAt int
}

// answered reports, once for each tick, that all hosts have reported.
func (w *watch) answered() bool {
	all := w.asked && w.awaited == 0
	w.asked = w.asked && !all
	return all
}

func (b *broadcast) interval() time.Duration {
	return min(max(minTick, time.Duration(len(b.hosts))*tickPerHost), maxTick)
}

// apply takes in word from a host's goroutine.
func (b *broadcast) apply(e event) {
	h := e.host
	if h.gone {
		return
	}
	if h.awaited {
		h.awaited = false
		b.watch.awaited--
	}
	switch e.kind {
	case joined:
		h.addr, h.sender, h.verdict.SSH = e.addr, e.sender, e.ssh
		h.fed, h.worked = [tree.Lanes]time.Time{time.Now(), time.Now()}, time.Now()
		b.watch.joinedAt, b.watch.moved = b.watch.ticks+1, true
		b.hear(h, e)
		if h.feeds != nil || b.digest != nil {
			b.instruct(h)
		}
	case reported:
		b.hear(h, e)
	case lost:
		h.addr = nil
		b.remove(h)
	case failed:
		h.verdict.SSH = e.ssh
		b.drop(h, e.err)
	}
}

func (b *broadcast) hear(h *host, e event) {
	now := time.Now()
	for lane, have := range e.report.Have {
		if have != h.report.Have[lane] || e.report.Work != h.report.Work {
			h.fed[lane], h.worked = now, now
		}
	}
	h.report, h.heardAt, h.verdict.Received = e.report, b.watch.ticks, e.report.Received
	if !h.inTrees { // it has fallen behind, and must not hold up those that have not
		b.move(h, max(1, b.plan.Tier(h.index)))
	}
	if e.report.Done {
		b.finish(h, nil)
	}
}

func (b *broadcast) finish(h *host, err error) {
	if !h.finished {
		h.finished, h.verdict.Err, h.verdict.Took = true, err, time.Since(b.began)
		b.unfinished--
	}
}

// drop gives up on a host for good. If it had finished, its verdict stands.
func (b *broadcast) drop(h *host, err error) {
	b.finish(h, err)
	b.remove(h)
	h.gone = true
}

func (b *broadcast) remove(h *host) {
	b.plan.Remove(h.index)
	h.inTrees, b.watch.moved = false, true
}

func (b *broadcast) move(h *host, tier int) {
	b.plan.Move(h.index, tier)
	h.inTrees, b.watch.moved = true, true
}

// tick moves the hosts that are silent or stuck, and asks all for a report.
// Silence is counted in ticks, so a sender that was itself paused blames no one.
func (b *broadcast) tick() {
	b.watch.ticks++
	b.watch.asked, b.watch.awaited = true, 0
	layout := b.offer.Layout
	least := layout.Count()
	for _, h := range b.hosts {
		heardAt := h.heardAt
		if h.addr == nil {
			heardAt = b.watch.joinedAt // while others are still joining, it is not late
		}
		if h.inTrees && b.watch.joinedAt > 0 && b.watch.ticks-heardAt > silentTicks {
			b.remove(h)
		}
		if h.inTrees && h.addr != nil && !h.finished {
			b.checkStuck(h)
		}
		if h.awaited = h.inTrees && h.addr != nil; h.awaited {
			b.watch.awaited++
		}
		if !h.gone && (h.inTrees || h.addr != nil) {
			least = min(least, h.report.Have.Sum())
		}
	}
	b.poll()
	if b.Progress != nil && b.watch.joinedAt > 0 {
		b.Progress(min(int64(max(0, least-layout.ListChunks()))*int64(layout.Chunk), layout.Data))
	}
}

// checkStuck finds a host that reports but takes in nothing. It may be cut off
// from its parent alone, so it gets others, and in the end the source itself.
func (b *broadcast) checkStuck(h *host) {
	total, tier := b.offer.Layout.Total(), b.plan.Tier(h.index)
	if h.report.Have == total && time.Since(h.worked) > max(maxSync, b.Timeout) && b.digest != nil {
		b.giveUp(h, "its disk has not synced in", max(maxSync, b.Timeout))
		return
	}
	for lane, parent := range h.parents {
		waiting := parent == tree.Source && total[lane] > h.report.Have[lane] && !b.origin.Reading() ||
			parent >= 0 && b.hosts[parent].report.Have[lane] > h.report.Have[lane]
		if h.stuck[lane]++; !waiting || time.Since(h.fed[lane]) < 2*b.interval() {
			h.stuck[lane] = 0
		}
		if tier < tree.Direct && h.stuck[lane] > stuckTicks {
			h.stuck = [tree.Lanes]int{}
			if tier++; tier > otherParents {
				tier = tree.Direct
			}
			b.move(h, tier)
			return
		} else if tier == tree.Direct && time.Duration(h.stuck[lane])*b.interval() > b.Timeout {
			b.giveUp(h, "it has stored nothing in", b.Timeout)
			return
		}
	}
}

func (b *broadcast) giveUp(h *host, why string, limit time.Duration) {
	b.drop(h, fmt.Errorf("stalled: %s %s", why, config.FormatDuration(limit)))
	h.order(suspend)
	h.addr = nil
}

// setAsideSlow judges the hosts' pace, from reports that all answer one tick.
func (b *broadcast) setAsideSlow() {
	w := &b.watch
	if w.before != nil && w.ticks-w.beforeAt < sampleTicks {
		return
	}
	now := make([]tree.Progress, len(b.hosts))
	for i, h := range b.hosts {
		if now[i] = h.report.Have; h.inTrees && h.addr == nil {
			return // its children are starved, not slow
		}
	}
	if w.before == nil || b.plan.SetAsideSlow(w.before, now, b.offer.Layout.Total()) {
		w.before, w.beforeAt, w.moved = now, w.ticks, true
	}
}
