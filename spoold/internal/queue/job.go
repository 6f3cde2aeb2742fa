package queue

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/inbox"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/schedule"
)

// Owner says whose a job is, and how it runs.
type Owner struct {
	UID    int    `json:"uid"`
	GID    int    `json:"gid"`
	User   string `json:"user"`
	Login  string `json:"login,omitempty"`
	RunAs  int    `json:"as"`
	Shared bool   `json:"shared,omitempty"` // results go to a folder of the owner's
}

// Space is the folder of OUT within which an owner's names must differ.
type Space struct{ User, Login string }

// Space returns the owner's.
func (o *Owner) Space() Space {
	if !o.Shared {
		return Space{}
	}
	return Space{o.User, o.Login}
}

// Who returns the user, and after a slash any login.
func (o *Owner) Who() string {
	if o.Login == "" {
		return o.User
	}
	return o.User + "/" + o.Login
}

// Job is a submission: a single job, or a sweep of points.
type Job struct {
	ID        uint64      `json:"id"`
	Name      folder.Name `json:"name"`
	Owner     *Owner      `json:"owner"`
	Submitted time.Time   `json:"at"`
	// Packed is the spec. Unpacked it would take several times the memory.
	Packed json.RawMessage `json:"spec,omitempty"`
	Points int             `json:"points,omitempty"`
	Ranks  int             `json:"ranks,omitempty"` // as the spec has them
	Steering
	// Shaped is set if the spec has more to say of its size than Ranks does.
	Shaped bool `json:"shaped,omitempty"`
	// Superseded is set once a later job has taken the name.
	Superseded bool `json:"superseded,omitempty"`
	// Resumes is set on a sweep that keeps an earlier one's finished points.
	Resumes  bool      `json:"resumes,omitempty"`
	Progress *Progress `json:"progress,omitempty"`
	// Final is how it ended.
	Final *outbox.Record `json:"final,omitempty"`
	// Published is set once the final log is in OUT.
	Published bool `json:"-"`
}

// Steering is the part of a job that can change while it waits.
type Steering struct {
	Timeout time.Duration `json:"timeout,omitempty"`
	Held    bool          `json:"held,omitempty"`
	// HeldForUser is set if the administrator held it, and alone may release it.
	HeldForUser bool            `json:"held_for_user,omitempty"`
	Unbound     bool            `json:"unbound,omitempty"` // its after is not yet Needs
	Needs       []uint64        `json:"needs,omitempty"`
	Stop        *outbox.Verdict `json:"stop,omitempty"`
}

// Progress is what a job has done since its first start.
type Progress struct {
	Started time.Time    `json:"started,omitzero"`
	Runs    map[int]*Run `json:"runs,omitempty"`  // by point
	Tries   map[int]int  `json:"tries,omitempty"` // interrupted runs, by point
	Rows    []Row        `json:"rows,omitempty"`  // of a sweep; it may be short
	Ended   int          `json:"ended,omitempty"` // how many rows are filled
	Hash    string       `json:"hash,omitempty"`  // of the program that its points ran
}

// Row is how one point ended. The zero Row is a point that has not.
type Row struct {
	Ending  int8    `json:"n,omitempty"` // 1 + its place in outbox.Endings
	Exit    int16   `json:"x,omitempty"` // 1 + its exit status
	Seconds float64 `json:"s,omitempty"`
}

// RowOf sums up a log.
func RowOf(record *outbox.Record) Row {
	row := Row{Ending: int8(1 + slices.Index(outbox.Endings, record.State)), Seconds: record.Seconds}
	if record.Exit.Known {
		row.Exit = int16(1 + record.Exit.Code)
	}
	return row
}

// Set fills in a point's row.
func (p *Progress) Set(point int, row Row) {
	if short := point + 1 - len(p.Rows); short > 0 {
		p.Rows = append(p.Rows, make([]Row, short)...)
	}
	p.Rows[point] = row
	p.Ended++
}

// Run is one start of a job or a point.
type Run struct {
	ID         uint64           `json:"id"`
	Point      int              `json:"point,omitempty"`
	Files                       // its stem names the run
	Supervisor string           `json:"by"`
	Shares     []schedule.Share `json:"shares"`
	Started    time.Time        `json:"at"`
	Clock      time.Duration    `json:"clock"` // the monotonic clock at the start
}

// Files says where a run's files are, whatever the configuration becomes.
type Files struct {
	Work  string `json:"work"`
	Stage string `json:"stage,omitempty"` // if not Work
	Stem  string `json:"stem"`
}

// Ending is a result on its way to OUT.
type Ending struct {
	ID    uint64 `json:"id"`
	Point int    `json:"point,omitempty"`
	// Whole is set if it ends the job, and not just a point or a try.
	Whole bool `json:"whole,omitempty"`
	// Try counts an interrupted run that will be repeated, from 1.
	Try int `json:"try,omitempty"`
	Files
	outbox.Result
	Plot []byte `json:"plot,omitempty"`

	order uint64
}

// Claim is what remains to be done at the door for an accepted job.
type Claim struct {
	ID       uint64       `json:"id"`
	Previous uint64       `json:"previous,omitempty"` // the outstanding job whose name it took
	File     *inbox.Claim `json:"file,omitempty"`
}

// Pack sets the job's spec.
func (j *Job) Pack(spec job.Spec) {
	j.Packed, j.Points, j.Ranks = slices.Clip(encode(spec)), spec.Points(), spec.Ranks
	j.Shaped = j.Points+spec.Nodes+spec.PerNode+spec.Threads > 0
}

// Spec returns what the job asks for.
func (j *Job) Spec() (spec job.Spec) {
	if err := json.Unmarshal(j.Packed, &spec); err != nil && len(j.Packed) > 0 {
		panic(fmt.Sprintf("job %d: its stored spec does not parse: %v", j.ID, err))
	}
	return spec
}

// Runs returns the job's runs, by point.
func (j *Job) Runs() map[int]*Run {
	if j.Progress == nil {
		return nil
	}
	return j.Progress.Runs
}

// Waits reports whether a point has neither ended nor is running.
func (j *Job) Waits(point int) bool {
	p := j.Progress
	return j.Final == nil && (p == nil || p.Runs[point] == nil && (point >= len(p.Rows) || p.Rows[point].Ending == 0))
}

// weight estimates the job's share of a journal.
func (j *Job) weight() int64 { return 150 + int64(len(j.Name)+len(j.Packed)) }

func encode[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
