package supervise

import (
	"cmp"
	"context"
	"slices"
	"syscall"
	"time"

	"spoolkit/internal/config"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/node"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/shim"
	"spoolkit/spoold/internal/step"
)

const (
	mainCommand = 1
	// lookEvery is how often a run looks at its disk.
	lookEvery = 250 * time.Millisecond
	// lowWater is the free space below which a job's writes may have failed.
	lowWater = 256 << 10
	// lateOUT is how long the head waits to see what a remote rank wrote.
	lateOUT = 90 * time.Second
)

// run is one job under a supervisor, from its order to its outcome.
type run struct {
	*supervisor
	*Order
	began  time.Time
	tools  shim.Tools // "" if the job needs no launcher
	inputs []input
	output [2]*sink

	here   *seat
	others []*seat
	byName map[string]*seat
	main   *seat // where the first command runs
	ranks

	tick     *time.Ticker
	deadline *time.Timer
	warning  *time.Timer
	later    chan func()   // from other goroutines, to be called in the run's
	finished chan struct{} // closed when later is no longer read

	started   bool
	stopping  bool
	cancelled bool
	over      bool
	unstarted bool
	diskFull  bool
	badHost   string
	verdict   outbox.Verdict // the first one stands
}

func (s *supervisor) run(order *Order) Outcome {
	r := &run{supervisor: s, Order: order, began: time.Now(), here: &seat{}, byName: map[string]*seat{},
		tick: time.NewTicker(lookEvery), later: make(chan func()), finished: make(chan struct{})}
	defer r.tick.Stop()
	for _, host := range order.Hosts {
		if r.byName[host.Name] = r.here; host.Local {
			r.here.Share = host
		} else {
			r.others = append(r.others, &seat{Share: host})
			r.byName[host.Name] = r.others[len(r.others)-1]
		}
	}
	r.output = newSinks(&order.Site, int64(order.MaxOutput), func() { r.post(func() { r.over = true }) })
	r.setTimeout(order.Spec.Timeout)
	defer time.AfterFunc(holdOutput, func() { r.output[0].spill(); r.output[1].spill() }).Stop()

	if r.prepareInTime() {
		r.begin()
		r.watch()
		close(r.finished)
		r.awaitOUT(r.end())
	} else {
		close(r.finished)
	}
	step.Reached("ended")
	return r.conclude()
}

// prepareInTime makes the working directory. Copies can take long, so they
// are made aside, where a timeout or a cancellation can cut them short.
func (r *run) prepareInTime() bool {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var err error
	if len(r.Spec.Inputs) == 0 && r.Spec.Stdin == "" {
		err = r.prepare(ctx)
	} else {
		done := make(chan error, 1)
		go func() {
			done <- r.prepare(ctx)
			r.post(func() { r.over = true })
		}()
		r.watch()
		cancel()
		err = <-done
		r.over = r.verdict.State != ""
	}
	if err != nil && !r.over {
		r.unstarted = folder.NoRoom(err) && !r.LastTry
		r.fail(outbox.Failed, err.Error())
	}
	return !r.over
}

// watch handles events until the job is over.
func (r *run) watch() {
	for beat := r.began; !r.over; {
		select {
		case e := <-r.events:
			r.note(e)
			if from := r.seatOf(e); from != nil {
				r.hear(from, e.Message)
			}
		case c := <-r.calls:
			r.answer(c)
		case act := <-r.later:
			act()
		case <-r.signals:
			r.leaving = true
			r.stop(stoppedBySignal)
		case <-r.deadline.C:
			r.output[0].hopeless.Store(true)
			r.stop(outbox.Verdict{State: outbox.Timeout, Reason: "still running after " + config.FormatDuration(r.Spec.Timeout)})
		case <-r.warning.C:
			r.signal(syscall.SIGUSR1)
		case now := <-r.tick.C:
			r.lookAtDisk()
			if now.Sub(beat) >= node.BeatEvery {
				beat = now
				for _, s := range r.others {
					r.send(s, node.Message{Kind: node.Beat})
				}
			}
		}
	}
}

func (r *run) answer(c call) {
	if c.message == nil {
		r.daemon = c.daemon
	} else if c.message.Amend != nil {
		r.amend(c.message.Amend)
	}
}

func (r *run) hear(from *seat, m node.Message) {
	switch {
	case m.Peer != 0:
		r.hearShim(peer{from, m.Peer}, m)
	case m.Kind == node.Lost:
		r.lost(from, m.Error)
	case m.Kind == node.Ready && m.Error != "":
		r.fail(outbox.Failed, "cannot start on "+from.Name+": "+m.Error)
	case m.Kind == node.Ready:
		from.ready = true
		r.startIfReady()
	case m.Kind == node.Exited && m.ID == mainCommand && from == r.main:
		r.mainExited(m)
	case m.Kind == node.Exited:
		if caller, ok := r.remotes[m.ID]; ok {
			delete(r.remotes, m.ID)
			r.tell(caller, m)
		}
	}
}

func (r *run) startIfReady() {
	if r.started || r.over || slices.ContainsFunc(r.others, func(s *seat) bool { return !s.ready }) {
		return
	}
	r.started, r.main = true, r.here
	if r.Spec.Script != "" {
		r.main = r.byName[r.Hosts[0].Name]
	}
	r.send(r.main, r.command())
	step.Reached("started")
}

// post has act called in the run's goroutine, unless the run is over by then.
func (r *run) post(act func()) {
	select {
	case r.later <- act:
	case <-r.finished:
	}
}

func (r *run) after(delay time.Duration, act func()) { time.AfterFunc(delay, func() { r.post(act) }) }

// setTimeout counts on the monotonic clock, which a step of the date leaves alone.
func (r *run) setTimeout(timeout time.Duration) {
	r.Spec.Timeout = timeout
	left := timeout - time.Since(r.began)
	r.deadline, r.warning = time.NewTimer(left), time.NewTimer(left-r.Spec.Warn)
	if r.Spec.Warn == 0 {
		r.warning.Stop()
	}
}

func (r *run) amend(a *Amendment) {
	if a.Timeout != 0 && a.Timeout != r.Spec.Timeout {
		r.setTimeout(a.Timeout)
	}
	if a.Stop != nil {
		r.cancelled = true
		r.output[0].hopeless.Store(true)
		r.stop(*a.Stop)
	}
}

// fail ends the job at once.
func (r *run) fail(state outbox.State, reason string) {
	r.verdict, r.over = cmp.Or(r.verdict, outbox.Verdict{State: state, Reason: reason}), true
}

// stop ends the job with SIGTERM, and after the grace without.
func (r *run) stop(verdict outbox.Verdict) {
	r.verdict = cmp.Or(r.verdict, verdict)
	if r.stopping || r.over {
		return
	}
	r.stopping = true
	if r.over = !r.started || r.main != r.here && r.main.link == nil; !r.over {
		r.signal(syscall.SIGTERM)
		r.after(Grace, func() { r.over = true })
		r.windDown()
	}
}
