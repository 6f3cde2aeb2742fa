package daemon

import (
	"context"
	"log/slog"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/queue"
	"spoolkit/spoold/internal/step"
)

const (
	settleEvery = 2 * time.Second
	// hookLimit bounds one run of on_finish.
	hookLimit = time.Minute
)

// settlement is what has been done in IN and OUT, and may not be durable yet.
type settlement struct {
	batch     queue.Settle // its Jobs are filled in last
	retired   []*queue.Job
	hooked    []*queue.Job // waiting for on_finish, which has the first
	settling  bool
	settledAt time.Time
	unsettled error
}

// batch is one round of settling.
type batch struct {
	queue.Settle
	jobs    []*queue.Job
	entries []queue.Entry
}

// retire is for a job whose last log has appeared.
func (d *daemon) retire(j *queue.Job) {
	j.Published = true
	if ended := d.ends[j.ID]; ended != nil {
		close(ended)
		delete(d.ends, j.ID)
	}
	d.releaseDependents(j)
	if d.setup.Load().OnFinish == "" {
		d.retired = append(d.retired, j)
	} else if d.hooked = append(d.hooked, j); len(d.hooked) == 1 {
		d.hookNext()
	}
}

// hookNext runs on_finish for one job at a time. The job stays in the queue
// meanwhile, so that a restart does not skip it.
func (d *daemon) hookNext() {
	j := d.hooked[0]
	place := d.place(j)
	go func() {
		if err := d.runHook(j, place); err != nil && d.ctx.Err() == nil {
			slog.Warn("on_finish failed", "job", j.ID, "error", err)
		} else if err != nil {
			return
		}
		d.post(func() {
			if d.retired, d.hooked = append(d.retired, j), d.hooked[1:]; len(d.hooked) > 0 {
				d.hookNext()
			}
		})
	}()
}

func (d *daemon) runHook(j *queue.Job, place outbox.Place) error {
	c := d.setup.Load()
	user, err := c.Deputy(j.Owner.Shared)
	if err != nil {
		return err
	}
	if place.Head().ID != j.ID {
		place = d.oldPlace(j)
	}
	log, err := place.OpenLog()
	if err != nil {
		return err
	}
	defer log.Close()
	ctx, cancel := context.WithTimeout(d.ctx, hookLimit)
	defer cancel()
	hook := exec.CommandContext(ctx, "/bin/sh", "-c", c.OnFinish)
	hook.Dir, hook.Stdin = "/", log
	hook.Env = append(user.Env(), "SPOOLD_JOB_ID="+strconv.FormatUint(j.ID, 10), "SPOOLD_NAME="+j.Final.Name, "SPOOLD_USER="+j.Owner.User,
		"SPOOLD_LOGIN="+j.Owner.Login, "SPOOLD_STATE="+string(j.Final.State), "SPOOLD_LOG="+place.Path(outbox.Log))
	hook.SysProcAttr = &syscall.SysProcAttr{Credential: user.Credential(), Setsid: true}
	hook.Cancel = func() error { return syscall.Kill(-hook.Process.Pid, syscall.SIGKILL) }
	return hook.Run()
}

// settle lets the queue forget what a sync has made durable elsewhere. One
// sync serves all the jobs of two seconds, and no job waits for it.
func (d *daemon) settle() {
	if d.settling || time.Since(d.settledAt) < settleEvery*3/4 {
		return
	}
	b := d.takeBatch()
	if b.empty() {
		return
	}
	d.settling, d.settledAt = true, time.Now()
	go func() {
		err := d.makeDurable(b)
		d.post(func() { d.settled(b, err) })
	}()
}

func (b *batch) empty() bool { return len(b.Claims)+len(b.Endings)+len(b.Jobs) == 0 }

// takeBatch leaves out the jobs that the database has yet to learn of.
func (d *daemon) takeBatch() *batch {
	if d.settling {
		return &batch{}
	}
	b, retired := &batch{Settle: d.batch}, d.retired
	d.batch, d.retired = queue.Settle{}, nil
	for _, j := range retired {
		if d.database.owes(j) {
			d.retired = append(d.retired, j)
		} else {
			b.Jobs, b.jobs, b.entries = append(b.Jobs, j.ID), append(b.jobs, j), append(b.entries, j.Entry())
		}
	}
	return b
}

func (d *daemon) makeDurable(b *batch) error {
	if len(b.Claims)+len(b.Endings) > 0 {
		if err := folder.SyncUnder(d.spool.Out, d.spool.In); err != nil {
			return err
		}
	}
	return d.history.Append(b.entries)
}

func (d *daemon) settled(b *batch, err error) {
	if d.settling = false; err != nil {
		if d.unsettled == nil {
			slog.Warn("cannot move jobs into history; they stay in the journal", "error", err)
		}
		d.batch.Claims, d.batch.Endings = append(d.batch.Claims, b.Claims...), append(d.batch.Endings, b.Endings...)
		d.retired = append(d.retired, b.jobs...)
	} else if !b.empty() {
		step.Reached("settling")
		d.queue.Apply(queue.Change{Settle: &b.Settle})
		d.soon(func() {})
	}
	d.unsettled = err
}
