package daemon

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"spoolkit/internal/service"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/inbox"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/queue"
)

// nobody is a caller who owns no job.
const nobody = -1

func isAdmin(uid int) bool { return uid == 0 || uid == os.Geteuid() }

func mayUse(uid int, owner *queue.Owner) bool { return isAdmin(uid) || uid == owner.UID }

// parseWord reads a number as an id, and anything else as a name. So the job
// that is named 12 is 12.job.
func parseWord(word folder.Name) (uint64, folder.Name) {
	if id, err := strconv.ParseUint(string(word), 10, 64); err == nil && id > 0 && word[0] != '0' {
		return id, ""
	}
	return 0, job.NameOf(word)
}

// findQueued returns the job in the queue that a user means by word, or nil.
// A name is the user's own newest job.
func (d *daemon) findQueued(uid int, word folder.Name) (own *queue.Job, err error) {
	id, name := parseWord(word)
	if j := d.queue.Job(id); j != nil && !mayUse(uid, j.Owner) {
		return nil, service.WithStatus(service.Denied, fmt.Errorf("job %d is not yours", id))
	} else if id != 0 {
		return j, nil
	}
	for j := range d.queue.Named(name) {
		if j.Owner.UID == uid && (own == nil || j.ID > own.ID) {
			own = j
		}
	}
	return own, nil
}

// findAnyones is for an administrator who has no job of that name.
func (d *daemon) findAnyones(word folder.Name) (*queue.Job, error) {
	_, name := parseWord(word)
	var named []*queue.Job
	if err := d.ask(func() error { named = slices.Collect(d.queue.Named(name)); return nil }); err != nil {
		return nil, err
	} else if len(named) > 1 {
		return nil, badInput("several users have a job named %s; give its id", name)
	}
	return cmp.Or(named...), nil
}

// findPast returns the job in history that word means among these owners', or nil.
func (d *daemon) findPast(word folder.Name, among func(*queue.Owner) bool) *queue.Job {
	id, name := parseWord(word)
	clue := queue.WithName(name)
	if id != 0 {
		clue = queue.WithID(id)
	}
	for entry := range d.history.Search(clue) {
		if (entry.ID == id || entry.File == name && !entry.Superseded) && among(&entry.Owner) {
			return entry.Job()
		}
	}
	return nil
}

// find returns the jobs that a user means, in the queue or in history. It
// first waits for a file that is still in IN, until ctx ends.
func (d *daemon) find(ctx context.Context, uid int, words []folder.Name) ([]*queue.Job, error) {
	jobs := make([]*queue.Job, len(words))
	for _, word := range words {
		for pause := time.Millisecond; d.isDropped(uid, word) && sleep(ctx, pause); {
			pause = min(2*pause, 100*time.Millisecond)
		}
	}
	err := d.ask(func() (err error) {
		for i := 0; i < len(words) && err == nil; i++ {
			jobs[i], err = d.findQueued(uid, words[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for i, word := range words {
		if jobs[i] == nil {
			id, _ := parseWord(word)
			jobs[i] = d.findPast(word, func(owner *queue.Owner) bool { return owner.UID == uid || id != 0 && isAdmin(uid) })
		}
		if jobs[i] == nil && isAdmin(uid) {
			if jobs[i], err = d.findAnyones(word); err != nil {
				return nil, err
			}
		}
		if jobs[i] == nil && d.isDropped(uid, word) {
			return nil, service.WithStatus(service.TryAgain, fmt.Errorf("%s still lies in IN; spoold status says why", word))
		} else if jobs[i] == nil {
			return nil, service.WithStatus(service.NoInput, fmt.Errorf("you have no job %s", word))
		}
	}
	return jobs, nil
}

// findAll returns a user's jobs that have not ended, and those that the user's
// files in IN become, however soon they end.
func (d *daemon) findAll(ctx context.Context, uid int) ([]*queue.Job, error) {
	var jobs []*queue.Job
	var seen uint64
	err := d.ask(func() error {
		for j := range d.queue.Jobs() {
			if j.Owner.UID == uid && !j.Published {
				jobs = append(jobs, j)
			}
		}
		seen = d.queue.LastID
		return nil
	})
	for more := true; more && err == nil; {
		more = d.inbox.Tracks(uid) && sleep(ctx, 5*time.Millisecond)
		err = d.ask(func() error {
			for ; seen < d.queue.LastID; seen++ {
				if j := d.queue.Job(seen + 1); j != nil && j.Owner.UID == uid {
					jobs = append(jobs, j)
				}
			}
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	return jobs, nil
}

// isDropped reports whether a user's file for the job of that name lies in IN,
// and is yet to be taken.
func (d *daemon) isDropped(uid int, word folder.Name) bool {
	_, name := parseWord(word)
	user, _, _ := lookUp(uid)
	for _, path := range []string{"", user.Name} {
		for _, suffix := range []string{".job", ""} {
			var stat unix.Stat_t
			if validName(name) && unix.Lstat(filepath.Join(d.spool.In, path, string(name)+suffix), &stat) == nil &&
				stat.Mode&unix.S_IFMT != unix.S_IFDIR && stat.Size > 0 && int(stat.Uid) == uid &&
				!d.inbox.Stuck(inbox.Key{Folder: path, Name: name + folder.Name(suffix)}) {
				return true
			}
		}
	}
	return false
}
