// Package daemon moves jobs from IN to OUT.
//
// One goroutine, the loop, owns the queue and the scheduler. Each turn it takes
// in what has happened, starts what it can, commits all of that with one sync,
// and only then acts on it. Whatever may take long happens in other goroutines,
// which reach the loop through ask and change.
//
//	admit.go    may this file or submission run, and as whom?
//	accept.go   into the queue, and out of IN
//	after.go    dependencies
//	start.go    from the scheduler to a supervisor
//	finish.go   from a supervisor to OUT
//	chores.go   the work on IN and OUT, in order
//	sweep.go    a sweep's table, and retries
//	settle.go   from OUT into history
package daemon

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"spoolkit/internal/service"
	"spoolkit/spoold/internal/cluster"
	"spoolkit/spoold/internal/control"
	"spoolkit/spoold/internal/inbox"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/queue"
	"spoolkit/spoold/internal/schedule"
	"spoolkit/spoold/internal/settings"
	"spoolkit/spoold/internal/shim"
	"spoolkit/spoold/internal/supervise"
)

type daemon struct {
	// Any goroutine may use these.
	ctx      context.Context
	source   settings.Source
	setup    atomic.Pointer[setup]
	inbox    *inbox.Box
	history  queue.History
	monitor  *cluster.Monitor
	database *database // nil without one
	calls    chan func()
	arrivals chan *arrival
	worked   chan []*chore
	aside    sync.WaitGroup // goroutines that shutdown waits for

	// The loop owns the rest.
	spool     *spool
	queue     *queue.Queue
	scheduler *schedule.Scheduler
	pool      *supervise.Pool
	hosts     map[string]cluster.State
	runs      map[*supervise.Supervisor]*running
	byKey     map[schedule.Key]*running
	misses    map[schedule.Key]int // starts that came to nothing
	specs     map[uint64]job.Spec  // of sweeps under way
	ends      map[uint64]chan struct{}
	unfiled   map[uint64]int // for each job, the results that are not yet in OUT
	agenda
	errands
	dependencies
	settlement
	pauses
	shown    string // what queue.txt holds
	unloaded error  // why the last reload changed nothing
	thrifty  bool   // see spareMemory
}

// Run serves a spool until ctx ends. Each value from reload has it read its
// configuration again.
func Run(ctx context.Context, source settings.Source, reload <-chan os.Signal) error {
	c, err := loadSetup(source)
	if err != nil {
		return service.WithStatus(service.BadConfig, err)
	}
	d := &daemon{ctx: ctx, source: source, inbox: inbox.New(c.In, c.Database != nil), history: queue.HistoryIn(c.State),
		calls: make(chan func(), 64), worked: make(chan []*chore, 1), arrivals: make(chan *arrival, maxArrivals), scheduler: schedule.New(false),
		runs: map[*supervise.Supervisor]*running{}, byKey: map[schedule.Key]*running{}, misses: map[schedule.Key]int{},
		specs: map[uint64]job.Spec{}, ends: map[uint64]chan struct{}{}, unfiled: map[uint64]int{}}
	d.dependents, d.monitor = map[uint64][]*queue.Job{}, cluster.NewMonitor(d.probeLogin)
	if d.database, err = openDatabase(d, c.Database); err != nil {
		return service.WithStatus(service.BadConfig, err)
	}
	if d.spool, err = openSpool(source, c.Settings); err != nil {
		return service.WithStatus(service.IOError, err)
	}
	defer d.spool.close()
	if d.queue, err = queue.Open(c.State); err != nil {
		return service.WithStatus(service.IOError, err)
	}
	listener, err := control.Listen(c.State)
	if err == nil {
		d.pool, err = supervise.NewPool(filepath.Join(c.State, "run"))
	}
	if err = cmp.Or(err, d.spool.keep(d.inbox.Shared())); err != nil {
		return service.WithStatus(service.IOError, err)
	}
	d.configure(c)
	defer d.monitor.Close()
	d.resume()

	d.aside.Go(func() { d.inbox.Run(ctx, d.offer) })
	d.aside.Go(func() { control.Serve(ctx, listener, d.answer) })
	if d.database != nil {
		d.aside.Go(d.database.mirror)
	}
	slog.Info("ready", "in", c.In, "out", c.Out, "hosts", len(c.hosts), "jobs", d.queue.Open)
	service.Ready()
	d.loop(reload)
	return service.WithStatus(service.IOError, d.shutDown())
}

// resume takes up whatever an earlier daemon left, as queue's table says.
func (d *daemon) resume() {
	for _, id := range slices.Sorted(maps.Keys(d.queue.Claims)) {
		claim := d.queue.Claims[id]
		if claim.File != nil {
			d.inbox.Hold(claim.File.Key)
		}
		d.clearWay(claim, claim.File, true)
	}
	for _, ending := range d.queue.Endings() {
		d.publish(ending, true)
	}
	adopted := map[string]bool{}
	for j := range d.queue.Jobs() {
		d.database.touch(j)
		for _, run := range j.Runs() {
			adopted[run.Supervisor] = true
			d.track(j, run, d.pool.Adopt(run.Supervisor)).shown = true
		}
		if j.Final == nil {
			d.amend(j)
			d.follow(j)
			d.review(j)
		} else if d.unfiled[j.ID] == 0 {
			d.retire(j)
		}
	}
	d.pool.Sweep(func(name string) bool { return adopted[name] })
	if len(adopted) == 0 {
		shim.Prune(d.spool.Work)
	}
	if err := d.pool.Warm(); err != nil {
		slog.Warn("cannot start a supervisor", "error", err)
	}
}

// shutDown leaves running jobs to their supervisors, and says which they are.
func (d *daemon) shutDown() error {
	service.Stopping()
	d.aside.Wait()
	for len(d.calls) > 0 {
		(<-d.calls)()
	}
	for d.commit() && (d.working || len(d.chores) > 0) {
		if !d.working {
			d.handOver()
		}
		d.takeBack(<-d.worked)
	}
	if batch := d.takeBatch(); d.unwritten == nil {
		d.settled(batch, d.makeDurable(batch))
	}
	listing := d.listing(listLimit, nobody)
	for _, item := range listing.Jobs[:min(listing.Running, len(listing.Jobs))] {
		slog.Info("still running; its result will be published at the next start", "job", item.ID, "name", item.Name, "user", item.User)
	}
	slog.Info("stopped", "running", listing.Running, "waiting", listing.Waiting)
	listing.Notes = []string{"spoold is stopped; this is how it left the queue"}
	d.show(listing)
	err := d.queue.Close()
	d.pool.Close(err == nil)
	return err
}
