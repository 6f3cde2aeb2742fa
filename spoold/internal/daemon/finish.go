package daemon

import (
	"fmt"
	"time"

	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/queue"
	"spoolkit/spoold/internal/step"
	"spoolkit/spoold/internal/supervise"
)

// hear reads a supervisor's report, as the table in package supervise says.
func (d *daemon) hear(report supervise.Report) {
	if report.Gone {
		d.pool.Lose(report.From)
	}
	switch r := d.runs[report.From]; {
	case r == nil:
		d.soon(func() { d.pool.Release(report.From) })
	case report.Outcome == nil:
		site, record := d.site(r.job, r.Files), runRecord(r.job, r.Run, d.spec(r.job).Point(r.Point))
		go func() {
			outcome := d.pool.Salvage(r.supervisor, site, record)
			d.post(func() { d.finish(r, outcome) })
		}()
	case report.Outcome.Stem != r.Stem:
		d.finish(r, nil)
	default:
		d.finish(r, report.Outcome)
	}
}

// finish frees a run's slots. With no outcome, its order never arrived.
func (d *daemon) finish(r *running, outcome *supervise.Outcome) {
	j, key := r.job, r.key()
	delete(d.runs, r.supervisor)
	delete(d.byKey, key)
	d.scheduler.Finish(key)
	d.pool.Reuse(r.supervisor)
	if d.then(func() { d.pool.Release(r.supervisor) }); r.shown {
		d.addErrand(d.pointPlace(j, r.Point).Hide)
	}
	if outcome != nil && outcome.Host != "" {
		d.monitor.Doubt(outcome.Host)
		d.setHosts()
	}
	if outcome == nil || outcome.Unstarted {
		if outcome != nil {
			d.misses[key]++
			d.lookAtDisks()
		}
		d.queue.Apply(queue.Change{Requeue: r.Run})
		d.database.touch(j)
	} else {
		delete(d.misses, key)
		ending := &queue.Ending{ID: j.ID, Point: r.Point, Files: r.Files, Result: outcome.Result}
		if tries := j.Progress.Tries[r.Point]; ending.Record.State == outbox.Interrupted && j.Stop == nil && tries < d.spec(j).Retries {
			ending.Try = tries + 1
		}
		ending.Whole = j.Points == 0 && ending.Try == 0
		d.end(j, ending)
	}
	if j.Waits(r.Point) {
		d.enqueuePoints(j, r.Point, r.Point+1)
		d.review(j)
	}
}

func (d *daemon) steer(j *queue.Job, steering queue.Steering) {
	d.queue.Apply(queue.Change{Steer: &queue.Steer{ID: j.ID, Steering: steering}})
	d.database.touch(j)
	d.soon(func() {})
}

// stop ends a job that has not ended, whatever it is doing.
func (d *daemon) stop(j *queue.Job, verdict outbox.Verdict) {
	if steering := j.Steering; steering.Stop == nil {
		steering.Stop = &verdict
		d.steer(j, steering)
		d.scheduler.Remove(j.ID)
		d.amend(j)
		d.review(j)
	}
}

// review ends a job that has nothing left to run or to publish.
func (d *daemon) review(j *queue.Job) {
	switch {
	case j.Final != nil || len(j.Runs()) > 0 || d.unfiled[j.ID] > 0:
	case j.Points > 0 && (j.Stop != nil || j.Progress != nil && j.Progress.Ended == j.Points):
		d.tabulate(j)
	case j.Stop != nil:
		d.endUnstarted(j, *j.Stop)
	}
}

// endUnstarted ends a job with a log and nothing else.
func (d *daemon) endUnstarted(j *queue.Job, verdict outbox.Verdict) {
	record := recordOf(j, j.Spec())
	record.Verdict, record.Ended = verdict, time.Now()
	d.end(j, &queue.Ending{ID: j.ID, Whole: true, Files: d.newFiles(j, folder.Token()), Result: outbox.Result{Record: record}})
}

func (d *daemon) end(j *queue.Job, ending *queue.Ending) {
	d.queue.Apply(queue.Change{End: ending})
	d.database.touch(j)
	d.publish(ending, false)
}

// publish has a result moved to OUT, once its ending is committed.
func (d *daemon) publish(ending *queue.Ending, resumed bool) {
	j := d.queue.Job(ending.ID)
	d.unfiled[j.ID]++
	d.addChore(&chore{plan: func(again bool) func() error { return d.publication(j, ending, again || resumed) }, done: func() {
		d.batch.Endings = append(d.batch.Endings, ending.Stem)
		if d.unfiled[j.ID]--; d.unfiled[j.ID] > 0 {
			return
		}
		if delete(d.unfiled, j.ID); j.Final != nil {
			d.retire(j)
		}
		d.review(j)
	}})
}

// publication returns the work of publish.
func (d *daemon) publication(j *queue.Job, ending *queue.Ending, again bool) func() error {
	site, live := d.site(j, ending.Files), d.place(j)
	if !ending.Whole {
		live = d.pointPlace(j, ending.Point)
	}
	place := live
	if ending.Try > 0 {
		if j.Points == 0 {
			place = d.namePlace(j)
		}
		place = place.Within(outbox.Old, fmt.Sprintf("%d-%d", j.ID, ending.Try))
	}
	return func() (err error) {
		if again {
			live.Hide()
		}
		if len(ending.Plot) > 0 {
			err = place.Within(outbox.Dir, "speedup").Put(".svg", ending.Plot)
		}
		if err == nil {
			err = place.Publish(site, &ending.Result, again)
		}
		if err != nil {
			return fmt.Errorf("the result of job %d: %w", ending.ID, err)
		}
		step.Reached("published")
		return nil
	}
}

// showOutput links what running jobs have printed into OUT.
func (d *daemon) showOutput() {
	for _, r := range d.runs {
		if clock()-r.Clock > outbox.ShowAfter {
			d.showRun(r)
		}
	}
}

func (d *daemon) showRun(r *running) {
	r.shown = true
	place, site := d.pointPlace(r.job, r.Point), d.site(r.job, r.Files)
	d.addErrand(func() { place.Show(site) })
}
