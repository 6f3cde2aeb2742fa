package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"spoolkit/internal/service"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/inbox"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/queue"
	"spoolkit/spoold/internal/step"
)

// What one user, or one login, may have in the queue. Further files wait in IN.
const (
	maxJobs  = 200_000
	maxBytes = 64 << 20
)

var errQuota = fmt.Errorf("you have %d jobs or %d MiB of them in the queue; wait for some to end", maxJobs, maxBytes>>20)

// accept queues a dropped file, or leaves it in IN for now.
func (d *daemon) accept(a *arrival) {
	if _, err := d.add(a); err != nil {
		d.inbox.Defer(a.claim.Key)
	}
}

// add gives an arrival its id. One that is refused ends at once, with a log.
func (d *daemon) add(a *arrival) (*queue.Job, error) {
	if usage := d.queue.Usage(a.owner.Space()); usage.Jobs >= maxJobs || usage.Bytes >= maxBytes {
		return nil, service.WithStatus(service.TryAgain, errQuota)
	} else if err := d.blocked(); err != nil {
		return nil, service.WithStatus(service.TryAgain, err)
	}
	if a.owner.Shared && !d.spool.shared {
		d.note(&d.misshapen, d.spool.keep(true))
	}
	owner := a.owner
	j := &queue.Job{ID: d.queue.LastID + 1, Name: a.name, Owner: &owner, Submitted: time.Now(), Progress: a.progress, Resumes: a.progress != nil}
	if a.numbered {
		j.Name += folder.Name("-" + strconv.FormatUint(j.ID, 10))
	}
	if a.passed {
		j.Pack(a.Spec)
		j.Timeout, j.Unbound = a.Timeout, len(a.After) > 0
	}
	claim := &queue.Claim{ID: j.ID}
	if previous := d.queue.Newest(owner.Space(), j.Name); previous != nil {
		claim.Previous = previous.ID
	}
	// No one may push another's results aside by linking to a file of theirs.
	j.Superseded = a.doubtful && owner.Shared && (claim.Previous != 0 || d.place(j).Head().ID != 0)
	if a.claim != nil {
		a.claim.Reject = a.refusal != nil
		stored := *a.claim
		if claim.File = &stored; !a.passed || a.Login != "" {
			stored.Sum = ""
		}
	}
	d.queue.Apply(queue.Change{Accept: j, Claim: claim})
	d.database.touch(j)
	d.clearWay(claim, a.claim, false)
	if a.refusal != nil {
		slog.Info("rejected", "job", j.ID, "name", j.Name, "user", owner.User, "reason", a.refusal)
		d.endUnstarted(j, outbox.Verdict{State: outbox.Rejected, Reason: a.refusal.Error()})
	} else {
		d.follow(j)
	}
	return j, nil
}

// clearWay moves the results that bear a new job's name out of its way, and
// then takes its file out of IN.
func (d *daemon) clearWay(claim *queue.Claim, file *inbox.Claim, resumed bool) {
	displaced := false
	plan := func(again bool) func() error {
		displace := d.displacement(claim, again || resumed)
		return func() error {
			if !displaced {
				if err := displace(); err != nil {
					return err
				}
			}
			if displaced = true; file == nil {
				return nil
			}
			step.Reached("displaced")
			return d.inbox.Remove(*file)
		}
	}
	d.addChore(&chore{plan: plan, done: func() { d.batch.Claims = append(d.batch.Claims, claim.ID) }})
}

// displacement returns the first half of clearWay. With again, the results
// that bear the name may by now be the job's own.
func (d *daemon) displacement(claim *queue.Claim, again bool) func() error {
	j := d.queue.Job(claim.ID)
	if j == nil || j.Superseded {
		return func() error { return nil }
	}
	// The log goes last, since it gives the others their number after a crash.
	place, suffixes := d.namePlace(j), []string{outbox.Res, outbox.Dir, outbox.Log}
	if j.Resumes {
		suffixes = []string{outbox.Res, outbox.Log}
	}
	hasResults := j.Final != nil || !j.Resumes && j.Progress != nil && j.Progress.Ended > 0
	return func() error {
		if again {
			if id := place.Head().ID; id == claim.ID || id == 0 && hasResults {
				return nil
			}
		}
		if claim.Previous != 0 {
			place.Hide()
		}
		return place.Displace(claim.Previous, suffixes...)
	}
}

// cancelByFile acts on NAME.cancel, and removes it.
func (d *daemon) cancelByFile(claim inbox.Claim, uid int, doubt error) {
	j, err := d.findQueued(uid, claim.Name[:len(claim.Name)-len(inbox.CancelSuffix)])
	if j == nil || j.Final != nil {
		err = cmp.Or(err, errors.New("no such job is waiting or running"))
	}
	if err = cmp.Or(doubt, err); err == nil {
		d.stop(j, outbox.Verdict{State: outbox.Cancelled, Reason: "cancelled by a file in IN"})
	} else {
		slog.Info("a file cancels nothing", "file", claim.Name, "uid", uid, "reason", err)
	}
	claim.Reject = err != nil
	d.addChore(&chore{plan: func(bool) func() error { return func() error { return d.inbox.Remove(claim) } }})
}
