package daemon

import (
	"context"
	"os"
	"runtime/debug"
	"time"

	"spoolkit/internal/service"
	"spoolkit/spoold/internal/step"
)

const (
	// maxArrivals bounds the files of one turn, so that a flood of them does
	// not keep slots idle.
	maxArrivals = 64
	// patience is how long a change that no one waits for may look for a
	// commit to share.
	patience = 5 * time.Millisecond
	// longQueue is how many jobs make up most of the heap.
	longQueue = 20_000
)

// agenda is what the loop has yet to do.
type agenda struct {
	effects []func()  // follow the next commit
	due     time.Time // of that commit
}

func (d *daemon) loop(reload <-chan os.Signal) {
	tick, timer, watchdog := time.NewTicker(time.Second), time.NewTimer(0), service.Watchdog()
	defer tick.Stop()
	d.tick()
	for {
		arrivals := d.arrivals
		if d.unwritten != nil || len(d.chores) >= maxChores {
			arrivals = nil
		}
		select {
		case report := <-d.pool.Reports:
			d.hear(report)
		case a := <-arrivals:
			d.accept(a)
		case act := <-d.calls:
			act()
		case chores := <-d.worked:
			d.takeBack(chores)
		case <-d.monitor.Changed:
			d.setHosts()
		case <-timer.C:
		case <-tick.C:
			d.tick()
		case <-watchdog:
			service.Alive()
		case <-reload:
			go d.reload()
		case <-d.ctx.Done():
			return
		}
		for range len(d.pool.Reports) {
			d.hear(<-d.pool.Reports)
		}
		for range len(arrivals) {
			d.accept(<-arrivals)
		}
		for range len(d.calls) {
			(<-d.calls)()
		}
		d.start()
		if len(d.effects) > 0 && !time.Now().Before(d.due) {
			d.commit()
		}
		wait := time.Hour
		if len(d.effects) > 0 {
			wait = time.Until(d.due)
		}
		if left := time.Until(d.choresDue()); len(d.chores) > 0 && !d.working && left <= 0 {
			d.handOver()
		} else if len(d.chores) > 0 && !d.working {
			wait = min(wait, left)
		}
		timer.Reset(wait)
	}
}

// tick does what needs no event.
func (d *daemon) tick() {
	d.retryChores()
	d.note(&d.misshapen, d.spool.keep(d.inbox.Shared()))
	d.cannotStart = nil
	d.lookAtDisks()
	d.showOutput()
	d.bindLate()
	d.settle()
	d.spareMemory()
	d.show(d.listing(listLimit, nobody))
	if d.commit() {
		d.queue.Compact()
		d.pool.Trim()
	}
}

// spareMemory keeps the room for garbage from growing with a long queue, which
// makes none by waiting.
func (d *daemon) spareMemory() {
	if !d.thrifty && d.queue.Open > longQueue {
		debug.SetGCPercent(30)
		d.thrifty = true
	} else if d.thrifty && d.queue.Open < longQueue/2 {
		debug.SetGCPercent(100)
		d.thrifty = false
	}
}

// soon has act called after the next commit, which need not come at once.
func (d *daemon) soon(act func()) {
	if len(d.effects) == 0 {
		d.due = time.Now().Add(patience)
	}
	d.effects = append(d.effects, act)
}

// then has act called after a commit in this turn.
func (d *daemon) then(act func()) {
	d.effects, d.due = append(d.effects, act), time.Time{}
}

// commit makes every change durable, and acts on them.
func (d *daemon) commit() bool {
	if d.note(&d.unwritten, d.queue.Commit()); d.unwritten != nil {
		d.due = time.Now().Add(time.Second)
		return false
	}
	effects := d.effects
	if d.effects = nil; len(effects) > 0 {
		step.Reached("committed")
	}
	for _, act := range effects {
		act()
	}
	return true
}

// post has act called in the loop, unless the daemon stops first.
func (d *daemon) post(act func()) {
	select {
	case d.calls <- act:
	case <-d.ctx.Done():
	}
}

// ask calls act in the loop, and returns its error.
func (d *daemon) ask(act func() error) error {
	reply := make(chan error, 1)
	d.post(func() { reply <- act() })
	return await(d.ctx, reply)
}

// change is ask for an act that changes the queue. It returns after the commit.
func (d *daemon) change(act func() error) error {
	reply := make(chan error, 1)
	d.post(func() {
		if err := act(); err != nil {
			reply <- err
		} else {
			d.then(func() { reply <- nil })
		}
	})
	return await(d.ctx, reply)
}

func await(ctx context.Context, reply <-chan error) error {
	select {
	case err := <-reply:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sleep reports whether it slept to the end.
func sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}
