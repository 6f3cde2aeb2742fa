package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/outbox"
)

func (r *run) conclude() Outcome {
	outcome := Outcome{Stem: r.Site.Stem, Unstarted: r.unstarted, Host: r.badHost}
	record := r.Record
	record.Started, record.Ended, record.Timeout = r.began, time.Now(), r.Spec.Timeout.Seconds()
	record.Seconds = record.Ended.Sub(r.began).Round(time.Microsecond).Seconds()
	if len(r.signals) > 0 && r.verdict.State == outbox.Failed {
		r.verdict = stoppedBySignal // a shutdown signals the job too
	}
	stdout, outHeld := r.output[0].take()
	stderr, errHeld := r.output[1].take()
	if r.tidy(); r.unstarted {
		_ = os.RemoveAll(r.Site.Path(outbox.Dir)) // it holds only copies
		return outcome
	}
	if record.Verdict = r.verdict; outHeld && errHeld && r.spareDir() {
		outcome.Result = outbox.Result{Record: record, Started: true, Stdout: stdout, Stderr: stderr}
		return outcome
	}
	r.judgeHope()
	if err := cmp.Or(r.output[0].close(), r.output[1].close()); err != nil {
		r.verdict = cmp.Or(r.verdict, outbox.Verdict{State: outbox.Done})
		if r.verdict.State == outbox.Done || r.verdict.State == outbox.Failed {
			r.verdict.State, r.verdict.Reason = outbox.Failed, err.Error()
		} else {
			r.verdict.Reason += "; " + err.Error()
		}
	}
	if _, err := os.Lstat(r.Site.Path(outbox.Dir)); errors.Is(err, os.ErrNotExist) {
		r.spoil("its working directory in " + r.Site.Work + " was removed while it ran, and its output may have gone too")
	}
	if r.lookAtDisk(); r.diskFull && r.wroteFiles() {
		r.spoil("the disk under its working directory filled up, so its files may be cut short")
	}
	record.Verdict = r.verdict
	outcome.Result = collect(&r.Site, record, r.pause)
	return outcome
}

func (r *run) lookAtDisk() { r.diskFull = r.diskFull || folder.Room(r.Site.Work, lowWater) != nil }

// judgeHope is for a job that has ended, and whose output waits for room.
func (r *run) judgeHope() {
	if r.wroteFiles() || time.Since(r.began) > r.Spec.Timeout {
		r.output[0].hopeless.Store(true)
	}
}

func (r *run) wroteFiles() bool {
	written, _ := os.ReadDir(r.Site.Path(outbox.Dir))
	return len(written) > 0
}

// awaitOUT waits for a network file system to show the OUT that a host saw.
func (r *run) awaitOUT(size int64) {
	for deadline := time.Now().Add(lateOUT); size >= 0; time.Sleep(20 * time.Millisecond) {
		_, _ = os.ReadDir(r.Site.Path(outbox.Dir)) // makes NFS look again
		info, err := os.Lstat(r.Site.Path(outbox.Dir) + "/OUT")
		if err == nil && info.Size() >= size || errors.Is(err, os.ErrPermission) {
			return
		} else if time.Now().After(deadline) {
			r.spoil("the file OUT that a rank wrote never showed in full on this host; run spoold check")
			return
		}
	}
}

// spoil makes a failure of a job that would be done.
func (r *run) spoil(reason string) {
	if r.verdict.State == outbox.Done {
		r.verdict.State, r.verdict.Reason = outbox.Failed, reason
	}
}

// pause waits, and reports false if the job is cancelled.
func (r *run) pause(length time.Duration) bool {
	for end := time.After(length); !r.cancelled; {
		select {
		case c := <-r.calls:
			r.answer(c)
		case <-end:
			return true
		}
	}
	return false
}

// collect waits for room while pause lets it. After any other failure the
// files stay where they are, and the log says so.
func collect(site *outbox.Site, record outbox.Record, pause func(time.Duration) bool) outbox.Result {
	for {
		began := time.Now()
		result, err := site.Collect(record)
		if err == nil {
			return result
		} else if !folder.NoRoom(err) || !pause(time.Second+10*time.Since(began)) {
			if record.State == outbox.Done {
				record.State = outbox.Failed
			}
			record.Reason = fmt.Sprintf("its results could not be collected from %s.*: %v", site.Path(""), err)
			return outbox.Result{Record: record}
		}
	}
}
