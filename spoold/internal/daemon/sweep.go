package daemon

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"spoolkit/internal/service"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/queue"
	"spoolkit/spoold/internal/report"
)

// tabulate ends a sweep whose points are all in OUT. A table may have a
// million lines, so it is a chore: written aside, and one at a time.
func (d *daemon) tabulate(j *queue.Job) {
	record, stop := recordOf(j, d.spec(j)), j.Stop
	if record.Ended = time.Now(); !record.Started.IsZero() {
		record.Seconds = max(0, record.Ended.Sub(record.Started).Seconds())
	}
	ending := &queue.Ending{ID: j.ID, Whole: true, Files: d.newFiles(j, "table")} // the same after a crash
	site, progress := d.site(j, ending.Files), cmp.Or(j.Progress, &queue.Progress{})
	delete(d.specs, j.ID)
	d.unfiled[j.ID]++ // keeps review from coming here again
	write := func() error {
		rows := make([]queue.Row, j.Points)
		copy(rows, progress.Rows)
		record.Verdict, record.Hash = sumUp(rows, stop), progress.Hash
		if err := writeTable(site, j.Spec(), rows, record, ending); err != nil {
			return fmt.Errorf("the table of job %d: %w", j.ID, err)
		}
		return nil
	}
	d.addChore(&chore{plan: func(bool) func() error { return write }, done: func() {
		d.unfiled[j.ID]--
		d.end(j, ending)
	}})
}

// stateOf counts a point that never ran as cancelled.
func stateOf(row queue.Row) outbox.State {
	if row.Ending == 0 {
		return outbox.Cancelled
	}
	return outbox.Endings[row.Ending-1]
}

func sumUp(rows []queue.Row, stop *outbox.Verdict) outbox.Verdict {
	counts := map[outbox.State]int{}
	for _, row := range rows {
		counts[stateOf(row)]++
	}
	if counts[outbox.Done] == len(rows) {
		return outbox.Verdict{State: outbox.Done, Exit: outbox.Exited(0)}
	} else if stop != nil {
		return *stop
	}
	var parts []string
	for _, state := range outbox.Endings {
		if counts[state] > 0 {
			parts = append(parts, fmt.Sprint(counts[state], " ", state))
		}
	}
	return outbox.Verdict{State: outbox.Failed,
		Reason: fmt.Sprintf("of %d points, %s; spoold retry runs again those that are not done", len(rows), strings.Join(parts, ", "))}
}

func writeTable(site *outbox.Site, spec job.Spec, rows []queue.Row, record outbox.Record, into *queue.Ending) error {
	lines := make([]report.Row, len(rows))
	for i, row := range rows {
		if lines[i] = (report.Row{State: string(stateOf(row)), Seconds: row.Seconds}); row.Exit > 0 {
			lines[i].Exit = new(int(row.Exit - 1))
		}
	}
	work, err := folder.Open(site.Work)
	if err != nil {
		return err
	}
	defer work.Close()
	table, err := work.Create(site.Stem+outbox.Res, site.Mode, site.Owner)
	if err != nil {
		return err
	}
	var plot bytes.Buffer
	if err = cmp.Or(report.Table(table, spec, lines), table.Close()); err == nil && len(spec.Sizes) > 0 {
		err = report.Plot(&plot, record.Name, spec, lines)
	}
	if into.Plot = plot.Bytes(); err == nil {
		into.Result, err = site.Collect(record)
	}
	return err
}

// retry submits again a job that has ended. A sweep keeps the points whose
// logs say done.
func (d *daemon) retry(old *queue.Job) (uint64, error) {
	a := &arrival{name: old.Name, owner: *old.Owner, mayScript: true}
	a.owner.Shared = d.inbox.Shared()
	err := d.ask(func() error {
		if !old.Published {
			return fmt.Errorf("job %d has not ended; wait for it, or cancel it", old.ID)
		} else if old.Final.State == outbox.Rejected {
			return fmt.Errorf("job %d was rejected; mend its file and submit that", old.ID)
		}
		return nil
	})
	if err != nil {
		return 0, service.WithStatus(service.BadInput, err)
	}
	if a.Spec = old.Spec(); old.Points > 0 {
		if a.progress, err = d.keptPoints(old); err != nil {
			return 0, service.WithStatus(service.BadInput, err)
		}
	}
	a.Timeout = time.Duration(old.Final.Timeout * float64(time.Second)).Round(time.Millisecond)
	if err := d.database.recheck(a); err != nil {
		return 0, err
	}
	if d.setup.Load().admit(a); a.refusal != nil {
		return 0, service.WithStatus(service.BadInput, a.refusal)
	}
	var id uint64
	err = d.change(func() error {
		if newest := d.queue.Newest(a.owner.Space(), a.name); old.Points > 0 && newest != nil && newest.ID != old.ID {
			return service.WithStatus(service.BadInput, errTaken)
		}
		j, err := d.add(a)
		if err == nil {
			id = j.ID
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	_ = d.afterChores() // as for submit
	return id, nil
}

var errTaken = errors.New("its results are gone, or a later job has taken its name; submit its file again")

func (d *daemon) keptPoints(old *queue.Job) (*queue.Progress, error) {
	place, progress := d.namePlace(old), &queue.Progress{}
	if place.Head().ID != old.ID {
		return nil, errTaken
	}
	for point := range old.Points {
		if head := place.Within(outbox.Dir, strconv.Itoa(point+1)).Head(); head.State == outbox.Done {
			progress.Set(point, queue.RowOf(&head))
		}
	}
	if progress.Rows = slices.Clip(progress.Rows); progress.Ended == old.Points {
		return nil, fmt.Errorf("every point of job %d is done", old.ID)
	}
	return progress, nil
}
