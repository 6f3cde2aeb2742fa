package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"spoolkit/internal/service"
	"spoolkit/spoold/internal/accounts"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/queue"
)

const (
	// mirrorPause lets changes gather between one write and the next.
	mirrorPause = 50 * time.Millisecond
	mirrorBatch = 2000
	// tendEvery is how often the database is searched for clear passwords, or
	// tried again while it is down.
	tendEvery = time.Second
	// maxAtDoor bounds the bytes of one owner's files that wait for a login
	// check, each of which counts for doorWeight more than its size.
	maxAtDoor  = 64 << 20
	doorWeight = 8 << 10
)

// database is the daemon's use of MySQL: it is asked at the door, and told
// afterwards. A nil database lets all pass and needs to know nothing.
type database struct {
	*accounts.DB
	d    *daemon
	wake chan struct{}         // holds a value if stale has grown
	down atomic.Pointer[error] // nil while it answers, and ids are in step with it

	// Owned by the loop.
	stale   map[uint64]*queue.Job // the jobs whose rows must be written
	writing map[uint64]*queue.Job

	mu     sync.Mutex // guards the rest
	lanes  map[[2]string][]atDoor
	weight map[int]int // by owner
}

type atDoor struct {
	*arrival
	weight int
	came   time.Time
}

// answer is what the database said of an attempt. It also holds for the same
// attempt by any file that had come when it was asked.
type answer struct {
	attempt accounts.Attempt
	asked   time.Time
	refusal error
}

func openDatabase(d *daemon, settings *accounts.Settings) (*database, error) {
	if settings == nil {
		return nil, nil
	}
	opened, err := accounts.Open(*settings)
	db := &database{DB: opened, d: d, wake: make(chan struct{}, 1),
		stale: map[uint64]*queue.Job{}, lanes: map[[2]string][]atDoor{}, weight: map[int]int{}}
	db.down.Store(new(errors.New("the database has not answered yet")))
	return db, err
}

// fault returns why the database cannot be asked.
func (db *database) fault() error {
	if db == nil {
		return nil
	} else if down := db.down.Load(); down != nil {
		return service.WithStatus(service.TryAgain, *down)
	}
	return nil
}

func (db *database) setFault(err error) {
	var down *error
	if err != nil {
		down = new(fmt.Errorf("the database is unavailable: %w", err))
	}
	if was := db.down.Swap(down); db.d.ctx.Err() != nil {
		return
	} else if down != nil && (was == nil || (*was).Error() != (*down).Error()) {
		slog.Warn("new files wait", "error", *down)
	} else if down == nil && was != nil {
		slog.Info("the database answers")
	}
}

// check asks the database about an arrival. It fails if there is no answer.
func (db *database) check(a *arrival) error { return db.checkAfter(new(answer), atDoor{arrival: a}) }

// checkAfter is check, but makes do with the last answer if that holds.
func (db *database) checkAfter(last *answer, a atDoor) error {
	if err := db.fault(); db == nil || err != nil || a.refusal != nil || a.Login == "" {
		return err
	}
	attempt := accounts.Attempt{Owner: a.owner.User, Login: a.Login, Password: a.Password, Program: a.Program}
	if attempt != last.attempt || !a.came.Before(last.asked) {
		asked := time.Now()
		err := db.Check(db.d.ctx, attempt)
		if _, refused := errors.AsType[accounts.Refusal](err); err != nil && !refused {
			db.setFault(err)
			return service.WithStatus(service.TryAgain, err)
		}
		*last = answer{attempt, asked, err}
	}
	if a.refusal = last.refusal; a.refusal == nil || a.refusal == accounts.ErrProgram {
		a.owner.Login, a.passed = a.Login, true
	}
	return nil
}

// recheck is check for a retry, whose password was right the first time.
func (db *database) recheck(a *arrival) error {
	if err := db.fault(); db == nil || err != nil {
		return err
	}
	logins, noLogins := db.Logins(db.d.ctx)
	programs, noPrograms := db.Programs(db.d.ctx)
	if !slices.Contains(logins, a.owner.Login) || !slices.Contains(programs, a.Program) {
		a.refusal = errors.New("its login or its program is no longer allowed")
	}
	return service.WithStatus(service.TryAgain, cmp.Or(noLogins, noPrograms))
}

// offer lines a dropped file up behind those of the same owner and login, so
// that wrong guesses, which are slow, hold up no one else.
func (db *database) offer(a *arrival, size int) {
	key, weight := [2]string{a.owner.User, a.Login}, size+doorWeight
	db.mu.Lock()
	defer db.mu.Unlock()
	if db.fault() != nil || db.weight[a.owner.UID] > maxAtDoor {
		db.d.inbox.Defer(a.claim.Key)
		return
	}
	db.weight[a.owner.UID] += weight
	if db.lanes[key] = append(db.lanes[key], atDoor{a, weight, time.Now()}); len(db.lanes[key]) == 1 {
		go db.serveLane(key, db.lanes[key][0])
	}
}

func (db *database) serveLane(key [2]string, next atDoor) {
	var last answer
	for more := true; more; {
		uid := next.owner.UID
		if db.checkAfter(&last, next) != nil {
			db.d.inbox.Defer(next.claim.Key)
		} else {
			db.d.enter(next.arrival)
		}
		db.mu.Lock()
		db.weight[uid] -= next.weight
		lane := db.lanes[key]
		if lane[0], more = (atDoor{}), len(lane) > 1; more {
			db.lanes[key], next = lane[1:], lane[1]
		} else {
			delete(db.lanes, key)
		}
		db.mu.Unlock()
	}
}

// touch notes that a job has changed.
func (db *database) touch(j *queue.Job) {
	if db == nil {
		return
	}
	db.stale[j.ID] = j
	select {
	case db.wake <- struct{}{}:
	default:
	}
}

// owes reports whether the tables do not yet show a job as it is.
func (db *database) owes(j *queue.Job) bool {
	return db != nil && (db.stale[j.ID] != nil || db.writing[j.ID] != nil)
}

// mirror keeps JOB and TAIL up to date until the daemon stops.
func (db *database) mirror() {
	defer db.Close()
	for tended := (time.Time{}); ; {
		var err error
		if db.fault() != nil {
			err = db.connect()
		}
		if err == nil && time.Since(tended) > tendEvery {
			_, err = db.HashClearText(db.d.ctx)
			tended = time.Now()
		}
		for more := true; more && err == nil; {
			more, err = db.write()
		}
		wake := db.wake
		if err != nil {
			db.setFault(err)
			wake = nil
		}
		if !sleep(db.d.ctx, mirrorPause) {
			return
		}
		select {
		case <-wake:
		case <-time.After(tendEvery):
		case <-db.d.ctx.Done():
			return
		}
	}
}

// connect brings ids in step with the tables, and then opens the door.
func (db *database) connect() error {
	highest, err := db.HighestID(db.d.ctx)
	if err != nil {
		return err
	}
	queued := map[uint64]bool{}
	err = db.d.change(func() error {
		db.d.queue.Apply(queue.Change{LastID: highest})
		for j := range db.d.queue.Jobs() {
			queued[j.ID] = true
		}
		return nil
	})
	if err == nil {
		err = db.Prune(db.d.ctx, func(id uint64) bool { return queued[id] })
	}
	if err == nil {
		db.setFault(nil)
	}
	return err
}

// write sends one batch of rows, as they are after a commit.
func (db *database) write() (more bool, err error) {
	var rows []accounts.Job
	err = db.d.change(func() error {
		db.writing = map[uint64]*queue.Job{}
		for id, j := range db.stale {
			if more = len(rows) == mirrorBatch; more {
				break
			}
			rows, db.writing[id] = append(rows, db.row(j)), j
			delete(db.stale, id)
		}
		return nil
	})
	if err != nil {
		return false, err
	} else if len(rows) == 0 {
		return false, nil
	}
	failed := db.Write(db.d.ctx, rows)
	db.d.post(func() {
		for id, j := range db.writing {
			if failed != nil {
				db.stale[id] = j
			}
		}
		db.writing = nil
	})
	return more, failed
}

func (db *database) row(j *queue.Job) accounts.Job {
	spec := db.d.spec(j)
	r := db.d.describe(j, spec).Record
	belowOut := db.d.place(j)
	belowOut.Out = ""
	row := accounts.Job{ID: j.ID, Login: r.Login, Owner: r.User, Program: spec.Program, NameIn: string(j.Name),
		NameOut: belowOut.Path(outbox.Res), Timeout: j.Timeout, Ranks: r.Ranks, State: string(r.State),
		Submitted: r.Submitted, Started: r.Started, Ended: r.Ended}
	if j.Final != nil {
		row.Reason, row.Seconds = r.Reason, r.Seconds
	}
	if r.Exit.Known {
		row.Exit = &r.Exit.Code
	}
	return row
}
