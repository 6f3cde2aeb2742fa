package daemon

import (
	"fmt"
	"slices"
	"time"

	"spoolkit/internal/text"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/queue"
)

const (
	// together is how far apart files may arrive and count as dropped together.
	// A name is not bound to an earlier job before that time has passed.
	together = 2 * time.Second
	// unknownAfter is how long a job waits for one of a name that none has.
	unknownAfter = 10 * time.Second
	// maxBacklog bounds how long files that queue up in IN put both off.
	maxBacklog = time.Minute
)

// dependencies is the jobs that wait for others.
type dependencies struct {
	unbound    []*queue.Job
	binding    bool
	dependents map[uint64][]*queue.Job
}

// follow puts a new or recovered job where it waits: for its after to be
// bound to ids, for those jobs, or for slots.
func (d *daemon) follow(j *queue.Job) {
	if j.Unbound {
		if _, done := d.bind(j, nil); !done {
			d.unbound = append(d.unbound, j)
		}
		return
	}
	for _, id := range j.Needs {
		d.dependents[id] = append(d.dependents[id], j)
	}
	d.enqueue(j)
}

// bind turns a job's after into ids, if the time has come. Past holds what
// history says of words, nil for nothing; bind returns those that it lacks.
func (d *daemon) bind(j *queue.Job, past map[folder.Name]*queue.Job) (lacking []folder.Name, done bool) {
	if j.Final != nil || j.Stop != nil {
		return nil, true
	}
	spec, age := j.Spec(), time.Since(j.Submitted).Abs()
	if d.inbox.Backlog() && age < maxBacklog {
		age = 0
	}
	var named []*queue.Job
	for _, word := range spec.After {
		id, name := parseWord(folder.Name(word))
		other := d.queue.Newest(j.Owner.Space(), name)
		if id != 0 {
			other = d.queue.Job(id)
		}
		fellow := other != nil && (other.ID > j.ID || other.Final == nil && j.Submitted.Sub(other.Submitted) < together)
		if dropped := spec.Dir == ""; id == 0 && !fellow && (dropped && age < together || d.isDropped(j.Owner.UID, folder.Name(word))) {
			return nil, false
		}
		asked := true
		if other == nil {
			other, asked = past[folder.Name(word)]
		}
		switch {
		case !asked:
			lacking = append(lacking, folder.Name(word))
		case other != nil && other.Owner.Space() == j.Owner.Space():
			named = append(named, other)
		case age < unknownAfter:
			return nil, false
		default:
			d.abandon(j, fmt.Sprintf("after names %s, but you have no such job; submit that one too", text.Printable(word)))
			return nil, true
		}
	}
	if len(lacking) == 0 {
		d.bindTo(j, named)
	}
	return lacking, len(lacking) == 0
}

func (d *daemon) bindTo(j *queue.Job, named []*queue.Job) {
	steering := j.Steering
	steering.Unbound = false
	for _, other := range named {
		if other.Published && other.Final.State != outbox.Done {
			d.abandon(j, notDone(other))
			return
		} else if !other.Published && !slices.Contains(steering.Needs, other.ID) {
			steering.Needs = append(steering.Needs, other.ID)
		}
	}
	if d.leadsBack(j, steering.Needs) {
		d.abandon(j, "after makes a cycle: it would wait for itself")
		return
	}
	d.steer(j, steering)
	d.follow(j)
}

// leadsBack reports whether j is among these jobs, or those that they wait for.
func (d *daemon) leadsBack(j *queue.Job, ids []uint64) bool {
	if len(d.dependents[j.ID]) == 0 { // a long chain is not walked for each new link
		return slices.Contains(ids, j.ID)
	}
	seen := map[uint64]bool{}
	for ids = slices.Clone(ids); len(ids) > 0 && !seen[j.ID]; ids = ids[1:] {
		if other := d.queue.Job(ids[0]); other != nil && !seen[other.ID] {
			seen[other.ID], ids = true, append(ids, other.Needs...)
		}
	}
	return seen[j.ID]
}

// bindLate goes through the unbound jobs aside, since history may be long.
func (d *daemon) bindLate() {
	if d.binding || len(d.unbound) == 0 {
		return
	}
	jobs := d.unbound
	d.unbound, d.binding = nil, true
	go func() {
		pasts := map[queue.Space]map[folder.Name]*queue.Job{}
		for _, j := range jobs {
			space := j.Owner.Space()
			if pasts[space] == nil {
				pasts[space] = map[folder.Name]*queue.Job{}
			}
			d.bindWithPast(j, pasts[space])
		}
		d.post(func() { d.binding = false })
	}()
}

func (d *daemon) bindWithPast(j *queue.Job, past map[folder.Name]*queue.Job) {
	for {
		var lacking []folder.Name
		stopped := d.ask(func() error {
			var done bool
			if lacking, done = d.bind(j, past); !done && len(lacking) == 0 {
				d.unbound = append(d.unbound, j)
			}
			return nil
		})
		if stopped != nil || len(lacking) == 0 {
			return
		}
		for _, word := range lacking {
			past[word] = d.findPast(word, func(owner *queue.Owner) bool { return owner.Space() == j.Owner.Space() })
		}
	}
}

// releaseDependents is for a job whose log has appeared.
func (d *daemon) releaseDependents(ended *queue.Job) {
	for _, j := range d.dependents[ended.ID] {
		switch steering := j.Steering; {
		case j.Final != nil || j.Stop != nil:
		case ended.Final.State != outbox.Done:
			d.abandon(j, notDone(ended))
		default:
			steering.Needs = slices.DeleteFunc(slices.Clone(j.Needs), func(id uint64) bool { return id == ended.ID })
			d.steer(j, steering)
			d.enqueue(j)
		}
	}
	delete(d.dependents, ended.ID)
}

func (d *daemon) abandon(j *queue.Job, reason string) {
	d.stop(j, outbox.Verdict{State: outbox.Cancelled, Reason: reason})
}

func notDone(j *queue.Job) string {
	return fmt.Sprintf("it comes after job %d, %s, which ended as %s", j.ID, j.Final.Name, j.Final.State)
}
