package daemon

import (
	"log/slog"
	"time"
)

const (
	// maxChores is how many may wait before intake does.
	maxChores = 256
	// gather is how long chores collect while jobs wait for slots. Done
	// together, they take less of the processor from those jobs.
	gather = 10 * time.Millisecond
)

// chore is work on IN or OUT that must be done sooner or later. Chores are done
// aside, in the order of the changes that called for them.
type chore struct {
	// plan is called in the loop before each try, and returns the work.
	plan func(again bool) func() error
	done func() // is called in the loop, if set

	work func() error
	err  error // of the last try
}

// errands is the chores that are not done.
type errands struct {
	chores  []*chore
	stuck   []*chore // tried again each second
	working bool
	handed  time.Time // when the last ones were
	held    int       // how many were stuck at the last tick
	heldBy  error
}

// addChore has a chore done after the next commit.
func (d *daemon) addChore(c *chore) {
	c.work = c.plan(c.err != nil)
	d.soon(func() { d.chores = append(d.chores, c) })
}

// addErrand is addChore for work that cannot fail.
func (d *daemon) addErrand(work func()) {
	d.addChore(&chore{plan: func(bool) func() error { return func() error { work(); return nil } }})
}

// afterChores returns once each chore so far has been tried.
func (d *daemon) afterChores() error {
	reply := make(chan error, 1)
	d.post(func() {
		d.addErrand(func() { reply <- nil })
		d.then(func() { d.handed = time.Time{} })
	})
	return await(d.ctx, reply)
}

// choresDue returns when the chores are to be handed over.
func (d *daemon) choresDue() time.Time {
	noneWaits := d.queue.Open <= len(d.runs) && len(d.specs) == 0
	if noneWaits || len(d.runs) == 0 || len(d.chores) >= maxChores {
		return time.Time{}
	}
	return d.handed.Add(gather)
}

func (d *daemon) handOver() {
	chores := d.chores
	d.chores, d.working, d.handed = nil, true, time.Now()
	go func() {
		doChores(chores)
		d.worked <- chores
	}()
}

func doChores(chores []*chore) {
	for _, c := range chores {
		err := c.work()
		if err != nil && c.err == nil {
			slog.Warn("held up; trying again each second", "error", err)
		}
		c.err = err
	}
}

func (d *daemon) takeBack(chores []*chore) {
	d.working = false
	for _, c := range chores {
		if c.err != nil {
			d.stuck = append(d.stuck, c)
		} else if c.done != nil {
			c.done()
		}
	}
}

func (d *daemon) retryChores() {
	d.held = len(d.stuck)
	for _, c := range d.stuck {
		d.heldBy = c.err
		d.addChore(c)
	}
	d.stuck = nil
}
