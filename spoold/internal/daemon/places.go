package daemon

import (
	"os"
	"strconv"
	"strings"

	"spoolkit/internal/identity"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/queue"
)

func userOf(owner *queue.Owner) identity.User {
	return identity.User{Name: owner.User, UID: owner.UID, GID: owner.GID}
}

// modeOf returns the mode of an owner's results. Without root they cannot be
// given away, and it is their folder that keeps others out.
func modeOf(owner *queue.Owner) uint32 {
	if owner.Shared && (os.Geteuid() == 0 || owner.UID == os.Geteuid()) {
		return 0o600
	}
	return 0o644
}

// namePlace returns where the newest results of a job's name lie.
func (d *daemon) namePlace(j *queue.Job) outbox.Place {
	place := outbox.Place{Out: d.spool.Out, Base: string(j.Name), Owner: userOf(j.Owner), Mode: modeOf(j.Owner)}
	if j.Owner.Shared {
		place.Folders = strings.Split(j.Owner.Who(), "/")
	}
	return place
}

// place returns where a job's results go.
func (d *daemon) place(j *queue.Job) outbox.Place {
	if j.Superseded {
		return d.oldPlace(j)
	}
	return d.namePlace(j)
}

func (d *daemon) oldPlace(j *queue.Job) outbox.Place {
	return d.namePlace(j).Within(outbox.Old, strconv.FormatUint(j.ID, 10))
}

// pointPlace returns where a point's results go. A single job is its own point.
func (d *daemon) pointPlace(j *queue.Job, point int) outbox.Place {
	if j.Points == 0 {
		return d.place(j)
	}
	return d.place(j).Within(outbox.Dir, strconv.Itoa(point+1))
}

func (d *daemon) newFiles(j *queue.Job, tag string) queue.Files {
	files := queue.Files{Work: d.spool.Work, Stem: strconv.FormatUint(j.ID, 10) + "-" + tag}
	if d.spool.Stage != d.spool.Work {
		files.Stage = d.spool.Stage
	}
	return files
}

func (d *daemon) site(j *queue.Job, files queue.Files) *outbox.Site {
	site := &outbox.Site{Work: files.Work, Stage: files.Stage, Stem: files.Stem, Owner: userOf(j.Owner),
		RunAs: identity.User{UID: j.Owner.RunAs}, Mode: modeOf(j.Owner)}
	if site.Stage == "" {
		site.Stage = site.Work
	}
	return site
}

// recordOf returns what is known of a job's log before it starts. With an empty
// spec it says nothing of what the job runs.
func recordOf(j *queue.Job, spec job.Spec) outbox.Record {
	record := outbox.Record{ID: j.ID, Name: text.Printable(string(j.Name)), User: j.Owner.User, Login: j.Owner.Login,
		Ranks: j.Ranks, Timeout: j.Timeout.Seconds(), Submitted: j.Submitted, Points: j.Points,
		Title: spec.Title, Ignored: strings.Join(spec.Ignored, " ")}
	if spec.Program+spec.Script != "" {
		record.Command = spec.Command()
	}
	if j.Progress != nil {
		record.Started = j.Progress.Started
	}
	return record
}
