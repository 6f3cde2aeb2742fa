package daemon

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spoolkit/internal/identity"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/queue"
	"spoolkit/spoold/internal/schedule"
	"spoolkit/spoold/internal/supervise"
)

const (
	// maxMisses is how often a start may come to nothing before the job fails.
	maxMisses = 3
	// maxSpecs bounds the sweeps whose specs are kept unpacked.
	maxSpecs = 64
)

// running is a run and its supervisor.
type running struct {
	*queue.Run
	job        *queue.Job
	supervisor *supervise.Supervisor
	shown      bool // its output may be linked into OUT
}

func (r *running) key() schedule.Key { return schedule.Key{ID: r.ID, Point: r.Point} }

// clock is the time since boot, which a step of the date leaves alone.
func clock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every Linux has it
	return time.Duration(now.Nano())
}

func requestOf(spec job.Spec, point int, timeout time.Duration) schedule.Request {
	p := spec.Point(point)
	return schedule.Request{Ranks: p.Ranks, Nodes: p.Nodes, PerNode: p.PerNode, Threads: p.Threads,
		Exclusive: len(spec.Sizes) > 0, Timeout: timeout + supervise.Grace}
}

// spec spares a sweep from being unpacked for each of its points.
func (d *daemon) spec(j *queue.Job) job.Spec {
	spec, known := d.specs[j.ID]
	if !known {
		if spec = j.Spec(); j.Points > 0 {
			if len(d.specs) >= maxSpecs {
				clear(d.specs)
			}
			d.specs[j.ID] = spec
		}
	}
	return spec
}

// enqueue gives the scheduler every point of a job that waits, if it may start.
func (d *daemon) enqueue(j *queue.Job) {
	d.scheduler.Remove(j.ID)
	d.enqueuePoints(j, 0, max(1, j.Points))
}

func (d *daemon) enqueuePoints(j *queue.Job, from, end int) {
	if j.Held || j.Unbound || len(j.Needs) > 0 || j.Stop != nil {
		return
	}
	spec := job.Spec{Ranks: j.Ranks}
	if j.Shaped { // to unpack every job's would slow a restart
		spec = d.spec(j)
	}
	for ; from < end; from++ {
		if first := from; j.Waits(first) {
			for from+1 < end && j.Waits(from+1) && len(spec.Sizes) == 0 {
				from++
			}
			d.scheduler.Add(j.ID, j.Owner.Who(), requestOf(spec, first, j.Timeout), first, from+1)
		}
	}
}

// start gives a supervisor to each job that the scheduler lets go.
func (d *daemon) start() {
	for d.queue.Open > 0 && d.paused() == nil {
		next, ok := d.scheduler.Next(clock())
		if !ok {
			return
		}
		j := d.queue.Job(next.Key.ID)
		err := d.dispatch(j, next)
		if err == nil {
			continue
		}
		if d.scheduler.Finish(next.Key); errors.Is(err, identity.ErrUnknown) {
			d.stop(j, outbox.Verdict{State: outbox.Failed, Reason: err.Error()})
		} else {
			d.note(&d.cannotStart, err)
			d.enqueuePoints(j, next.Key.Point, next.Key.Point+1)
		}
	}
}

func (d *daemon) dispatch(j *queue.Job, next schedule.Start) error {
	runAs, err := identity.ByID(j.Owner.RunAs)
	if err != nil {
		return err
	}
	c, point := d.setup.Load(), next.Key.Point
	run := &queue.Run{ID: j.ID, Point: point, Files: d.newFiles(j, folder.Token()), Shares: next.Shares, Started: time.Now(), Clock: clock()}
	order := &supervise.Order{Site: *d.site(j, run.Files), Spec: d.spec(j).Point(point), Exe: c.Exe, Mpiexec: c.Mpiexec,
		MaxOutput: c.MaxOutput, LastTry: d.misses[next.Key] >= maxMisses}
	order.Site.RunAs, order.Spec.Timeout, order.Record = runAs, j.Timeout, runRecord(j, run, order.Spec)
	for _, share := range next.Shares {
		order.Hosts = append(order.Hosts, supervise.Share{Host: d.hosts[share.Host].Host, Ranks: share.Ranks, Held: share.Slots})
	}
	supervisor, err := d.pool.Take(runAs.UID, order.Hosts)
	if err != nil {
		return fmt.Errorf("cannot start a supervisor: %w", err)
	}
	run.Supervisor = supervisor.Name
	d.queue.Apply(queue.Change{Start: run})
	d.track(j, run, supervisor)
	d.database.touch(j)
	d.then(func() { supervisor.Start(order) })
	if j.Resumes { // whatever stays in the way is displaced when the point is published
		place := d.pointPlace(j, point)
		d.addErrand(func() { _ = place.Displace(0, outbox.Res, outbox.Dir, outbox.Log) })
	}
	return nil
}

func (d *daemon) track(j *queue.Job, run *queue.Run, supervisor *supervise.Supervisor) *running {
	r := &running{Run: run, job: j, supervisor: supervisor}
	d.runs[supervisor], d.byKey[r.key()] = r, r
	return r
}

// amend tells the scheduler and the supervisors how a job is now steered.
func (d *daemon) amend(j *queue.Job) {
	amendment := supervise.Amendment{Timeout: j.Timeout, Stop: j.Stop}
	for point := range j.Runs() {
		r := d.byKey[schedule.Key{ID: j.ID, Point: point}]
		d.scheduler.Adopt(r.key(), j.Owner.Who(), r.Shares, r.Clock+j.Timeout+supervise.Grace)
		d.then(func() { r.supervisor.Amend(amendment) })
	}
}

// runRecord returns what is known of a run's log at its start.
func runRecord(j *queue.Job, run *queue.Run, spec job.Spec) outbox.Record {
	record := recordOf(j, spec)
	record.Ranks, record.Started = 0, run.Started
	var hosts []string
	for _, share := range run.Shares {
		record.Ranks += share.Ranks
		hosts = append(hosts, share.Host+":"+strconv.Itoa(share.Ranks))
	}
	if record.Hosts = strings.Join(hosts, ","); j.Points > 0 {
		record.Point = run.Point + 1
	}
	return record
}
