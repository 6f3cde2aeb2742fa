package queue

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"unsafe"

	"spoolkit/spoold/internal/folder"
)

// slack is how much dead weight a journal may always have.
const slack = 2 << 20

// Change is one line of the journal. Most set a single field.
type Change struct {
	LastID  uint64  `json:"last_id,omitempty"`
	Accept  *Job    `json:"accept,omitempty"`
	Claim   *Claim  `json:"claim,omitempty"`
	Steer   *Steer  `json:"steer,omitempty"`
	Start   *Run    `json:"start,omitempty"`
	Requeue *Run    `json:"requeue,omitempty"` // it never ran
	End     *Ending `json:"end,omitempty"`
	Pending *Ending `json:"pending,omitempty"` // an End that its Accept already shows
	Settle  *Settle `json:"settle,omitempty"`
	Drain   *Drain  `json:"drain,omitempty"`
}

// Steer replaces a job's steering.
type Steer struct {
	ID uint64 `json:"id"`
	Steering
}

// Settle lists what is durable elsewhere, and need no longer be kept.
type Settle struct {
	Claims  []uint64 `json:"claims,omitempty"`
	Endings []string `json:"endings,omitempty"` // by stem
	Jobs    []uint64 `json:"jobs,omitempty"`
}

// Drain stops or resumes starts on a host, or with none on all.
type Drain struct {
	Host string `json:"host,omitempty"`
	On   bool   `json:"on"`
}

// Usage is what one owner has in the queue.
type Usage struct {
	Jobs  int
	Bytes int64
}

type name struct {
	space *Space
	name  folder.Name
}

// Queue is not safe for concurrent use. Only Apply may change what it holds.
type Queue struct {
	LastID  uint64
	Claims  map[uint64]*Claim
	Drained map[string]bool // "" stands for the whole queue
	Open    int             // jobs that have not ended

	jobs    map[uint64]*Job
	order   []uint64 // of jobs, and of some that are forgotten
	newest  map[name]*Job
	endings map[string]*Ending
	owners  map[Owner]*Owner
	spaces  map[Space]*Space
	usage   map[Space]*Usage
	ended   uint64
	weight  int64

	journal   *journal
	noted     []byte
	compactAt int64
}

// Open reads the queue in a state folder, which the caller has locked.
func Open(state string) (*Queue, error) {
	q := &Queue{Claims: map[uint64]*Claim{}, Drained: map[string]bool{}, jobs: map[uint64]*Job{}, newest: map[name]*Job{},
		endings: map[string]*Ending{}, owners: map[Owner]*Owner{}, spaces: map[Space]*Space{}, usage: map[Space]*Usage{}}
	var err error
	q.journal, err = openJournal(filepath.Join(state, "journal"), func(body []byte) error {
		changes, err := decode(slices.Collect(bytes.Lines(body)))
		for i := 0; i < len(changes) && err == nil; i++ {
			err = q.apply(&changes[i])
		}
		return err
	})
	return q, err
}

// decode shares a long frame between cores, since it is most of a start-up.
func decode(lines [][]byte) ([]Change, error) {
	const share = 32
	changes, faults := make([]Change, len(lines)), make([]error, len(lines))
	var group sync.WaitGroup
	for from := 0; from < len(lines); from += share {
		group.Go(func() {
			for i := from; i < min(from+share, len(lines)); i++ {
				faults[i] = json.Unmarshal(lines[i], &changes[i])
			}
		})
	}
	group.Wait()
	return changes, cmp.Or(faults...)
}

// Close seals the journal with an empty frame, so that a later fault in the
// last real one cannot pass as a torn write.
func (q *Queue) Close() error {
	return cmp.Or(q.Commit(), q.journal.append(nil), q.journal.file.Close())
}

// Job returns the job with that id, or nil.
func (q *Queue) Job(id uint64) *Job { return q.jobs[id] }

// Newest returns the job that owns a name, or nil.
func (q *Queue) Newest(space Space, jobName folder.Name) *Job {
	return q.newest[name{q.spaces[space], jobName}]
}

// Named yields the job that owns a name in each space.
func (q *Queue) Named(jobName folder.Name) iter.Seq[*Job] {
	return func(yield func(*Job) bool) {
		for _, space := range q.spaces {
			if j := q.newest[name{space, jobName}]; j != nil && !yield(j) {
				return
			}
		}
	}
}

// Jobs yields the jobs in order of id.
func (q *Queue) Jobs() iter.Seq[*Job] {
	return func(yield func(*Job) bool) {
		for _, id := range q.order {
			if j := q.jobs[id]; j != nil && !yield(j) {
				return
			}
		}
	}
}

// Endings returns the results that are not settled, oldest first.
func (q *Queue) Endings() []*Ending {
	return slices.SortedFunc(maps.Values(q.endings), func(a, b *Ending) int { return cmp.Compare(a.order, b.order) })
}

// Usage returns what the owners in a space have in the queue.
func (q *Queue) Usage(space Space) Usage { return *cmp.Or(q.usage[space], &Usage{}) }

// Apply makes a change, which the next Commit makes durable.
func (q *Queue) Apply(change Change) {
	q.noted = append(append(q.noted, encode(&change)...), '\n')
	if err := q.apply(&change); err != nil {
		panic(err)
	}
}

func (q *Queue) apply(c *Change) error {
	q.LastID = max(q.LastID, c.LastID)
	if c.Claim != nil {
		q.Claims[c.Claim.ID] = c.Claim
	}
	switch {
	case c.Accept != nil:
		return q.accept(c.Accept)
	case c.Steer != nil:
		return q.change(c.Steer.ID, func(j *Job) { j.Steering = c.Steer.Steering })
	case c.Start != nil:
		return q.change(c.Start.ID, func(j *Job) { j.start(c.Start) })
	case c.Requeue != nil:
		return q.change(c.Requeue.ID, func(j *Job) { delete(j.Runs(), c.Requeue.Point) })
	case c.End != nil:
		return q.change(c.End.ID, func(j *Job) { q.end(j, c.End) })
	case c.Pending != nil:
		q.keep(c.Pending)
	case c.Settle != nil:
		q.settle(c.Settle)
	case c.Drain != nil && c.Drain.On:
		q.Drained[c.Drain.Host] = true
	case c.Drain != nil:
		delete(q.Drained, c.Drain.Host)
	}
	return nil
}

func (q *Queue) change(id uint64, act func(*Job)) error {
	j := q.jobs[id]
	if j == nil || j.Final != nil {
		return fmt.Errorf("a change to job %d, which is not outstanding", id)
	}
	act(j)
	return nil
}

func (q *Queue) accept(j *Job) error {
	if j.Owner == nil || q.jobs[j.ID] != nil {
		return fmt.Errorf("job %d is accepted twice, or for no one", j.ID)
	}
	space := j.Owner.Space()
	if q.owners[*j.Owner] == nil {
		q.owners[*j.Owner] = j.Owner
	}
	if q.spaces[space] == nil {
		q.spaces[space], q.usage[space] = &space, &Usage{}
	}
	j.Owner, q.LastID = q.owners[*j.Owner], max(q.LastID, j.ID)
	q.jobs[j.ID], q.order = j, append(q.order, j.ID)
	if !j.Superseded {
		if previous := q.Newest(space, j.Name); previous != nil {
			previous.Superseded = true
		}
		q.newest[name{q.spaces[space], j.Name}] = j
	}
	if j.Final == nil {
		q.Open++
	}
	q.weigh(j, 1)
	return nil
}

func (q *Queue) weigh(j *Job, sign int) {
	usage := q.usage[j.Owner.Space()]
	usage.Jobs += sign
	usage.Bytes += int64(sign) * (j.weight() + int64(j.Points)*int64(unsafe.Sizeof(Row{})))
	q.weight += int64(sign) * j.weight()
}

func (j *Job) start(run *Run) {
	if j.Progress == nil {
		j.Progress = &Progress{}
	}
	if j.Progress.Started.IsZero() {
		j.Progress.Started = run.Started
	}
	if j.Progress.Runs == nil {
		j.Progress.Runs = map[int]*Run{}
	}
	j.Progress.Runs[run.Point] = run
}

func (q *Queue) end(j *Job, e *Ending) {
	q.keep(e)
	delete(j.Runs(), e.Point)
	switch p := j.Progress; {
	case e.Whole:
		record := e.Record // a copy, so that the output can be let go of
		j.Final = &record
		q.Open--
		if p != nil {
			j.Progress = &Progress{Started: p.Started}
		}
	case e.Try > 0:
		if p.Tries == nil {
			p.Tries = map[int]int{}
		}
		p.Tries[e.Point] = e.Try
	default:
		p.Set(e.Point, RowOf(&e.Record))
		if p.Hash = cmp.Or(p.Hash, e.Record.Hash); e.Record.Hash != "" && e.Record.Hash != p.Hash {
			p.Hash = "changed in mid-sweep; see the points' logs"
		}
	}
}

func (q *Queue) keep(e *Ending) {
	q.ended++
	e.order, q.endings[e.Stem] = q.ended, e
}

func (q *Queue) settle(s *Settle) {
	for _, id := range s.Claims {
		delete(q.Claims, id)
	}
	for _, stem := range s.Endings {
		delete(q.endings, stem)
	}
	for _, id := range s.Jobs {
		if j := q.jobs[id]; j != nil {
			if delete(q.jobs, id); !j.Superseded {
				delete(q.newest, name{q.spaces[j.Owner.Space()], j.Name})
			}
			q.weigh(j, -1)
		}
	}
	if len(q.order) > 2*len(q.jobs) {
		q.order = slices.DeleteFunc(slices.Clone(q.order), func(id uint64) bool { return q.jobs[id] == nil })
	}
}

// Commit makes every change so far durable. After a failure they stay noted,
// and it may be tried again.
func (q *Queue) Commit() error {
	if len(q.noted) == 0 {
		return nil
	}
	if err := q.journal.append(q.noted); err != nil {
		return err
	}
	if q.noted = q.noted[:0]; cap(q.noted) > slack {
		q.noted = nil
	}
	return nil
}

// Compact replaces a journal that has grown too long. Every change must be
// committed. A failure does no harm, so it is only logged.
func (q *Queue) Compact() {
	if q.journal.end < max(q.weight*3/2+slack, q.compactAt) {
		return
	}
	if err := q.journal.replace(q.snapshot); err != nil {
		slog.Warn("cannot compact the journal", "error", err)
	}
	// The weight leaves out a sweep's rows and the output in endings.
	q.compactAt = q.journal.end*3/2 + slack
}

func (q *Queue) snapshot(file io.Writer) (err error) {
	var body []byte
	put := func(change Change, last bool) {
		if body = append(append(body, encode(&change)...), '\n'); err == nil && (last || len(body) > reserve) {
			_, err = file.Write(frame(body))
			body = body[:0]
		}
	}
	put(Change{LastID: q.LastID}, false)
	for j := range q.Jobs() {
		put(Change{Accept: j}, false)
	}
	for _, claim := range q.Claims {
		put(Change{Claim: claim}, false)
	}
	for _, e := range q.Endings() {
		put(Change{Pending: e}, false)
	}
	for host := range q.Drained {
		put(Change{Drain: &Drain{host, true}}, false)
	}
	put(Change{}, true)
	return err
}
