// Package schedule decides which job starts next, and where. It has no I/O,
// clock or goroutine, and is not safe for concurrent use.
//
// Jobs stand in a line: by id, or one from each user in turn under the fair
// policy. A job that needs hosts that are down steps out of the line until
// they return. The first job starts as soon as it fits. While it does not, the
// scheduler plays the line forward as if every job ran to its timeout and none
// overtook another, which gives each its latest start. A later job starts now
// (it is backfilled) only on slots that this plan leaves idle until its own
// timeout, so every job ahead of it keeps its planned time and hosts.
package schedule

import (
	"cmp"
	"slices"
	"time"
)

// LookAhead is how many jobs at the front of the line may be backfilled. Each
// point of a sweep counts as one.
const LookAhead = 100

// Request is what a job needs. Zero means not given.
type Request struct {
	// Ranks 0 asks for every live slot: those of Nodes hosts if that is given,
	// and PerNode ranks on each host if that is.
	Ranks     int
	Nodes     int // exactly this many hosts, filled as evenly as their sizes allow
	PerNode   int // at most this many ranks on a host
	Threads   int // slots per rank
	Exclusive bool
	// Timeout is the longest that the job can hold its slots.
	Timeout time.Duration
}

// Key names a job, or one point of a sweep. The queue is in order of keys.
type Key struct {
	ID    uint64
	Point int
}

func (k Key) compare(other Key) int {
	return cmp.Or(cmp.Compare(k.ID, other.ID), cmp.Compare(k.Point, other.Point))
}

// Host is a machine of the cluster. Jobs start only on one that is usable.
type Host struct {
	Name   string
	Slots  int
	Usable bool
}

// Share is a job's part of one host. An exclusive job holds all of its slots.
type Share struct {
	Host         string
	Ranks, Slots int
}

// Start is a decision to start a job.
type Start struct {
	Key    Key
	Shares []Share
}

// run is a job that holds slots until end at the latest.
type run struct {
	key    Key
	end    time.Duration
	shares []Share
	holds  []hold // the shares on usable hosts
}

func (r *run) compare(other *run) int {
	if r.end != other.end {
		return cmp.Compare(r.end, other.end)
	}
	return r.key.compare(other.key)
}

// Scheduler holds the hosts, the running jobs and the waiting ones.
type Scheduler struct {
	hosts []Host
	used  map[string]int // slots, also on hosts that are down or gone

	// The usable hosts, in order of preference. A hold's host is an index here.
	names []string
	index map[string]int
	sizes []int
	free  []int // negative where a host has shrunk under its jobs
	idle  int   // the sum of the positive entries of free

	running map[Key]*run
	byEnd   []*run

	line   line
	shapes map[Request]*shape
	// stuck says that Next found nothing, and nothing in its view has changed since.
	stuck bool
}

// New returns a scheduler with no hosts and no jobs.
func New(fair bool) *Scheduler {
	return &Scheduler{used: map[string]int{}, running: map[Key]*run{}, shapes: map[Request]*shape{}, line: newLine(fair)}
}

// SetFair chooses between taking users in turn and first come, first served.
func (s *Scheduler) SetFair(fair bool) {
	if fair != s.line.fair {
		s.line.regroup(fair)
		s.stuck = false
	}
}

// SetHosts replaces the hosts, which are in order of preference. Running jobs
// keep their slots whatever becomes of their hosts.
func (s *Scheduler) SetHosts(hosts []Host) {
	if slices.Equal(hosts, s.hosts) {
		return
	}
	s.hosts, s.index, s.stuck = slices.Clone(hosts), map[string]int{}, false
	s.names, s.sizes, s.free, s.idle = nil, nil, nil, 0
	for _, h := range hosts {
		if h.Usable {
			free := h.Slots - s.used[h.Name]
			s.index[h.Name] = len(s.names)
			s.names, s.sizes, s.free = append(s.names, h.Name), append(s.sizes, h.Slots), append(s.free, free)
			s.idle += max(0, free)
		}
	}
	for _, r := range s.byEnd {
		r.holds = s.holds(r.shares)
	}
	changed := false
	for _, sh := range s.shapes {
		was := sh.possible
		sh.resolve(s.sizes)
		changed = changed || sh.possible != was
	}
	if changed {
		s.line.regroup(s.line.fair)
	}
}

// Add makes points from to to-1 of a job wait; a single job is 0, 1. None of
// them may be waiting or running already, and one id has one user.
func (s *Scheduler) Add(id uint64, user string, r Request, from, to int) {
	if from >= to {
		return
	}
	w := &waiter{Key: Key{id, from}, to: to, user: user, timeout: r.Timeout}
	r.Timeout = 0
	if w.shape = s.shapes[r]; w.shape == nil {
		w.shape = &shape{request: r}
		w.shape.resolve(s.sizes)
		s.shapes[r] = w.shape
	}
	w.shape.waiters++
	if s.line.insert(w) < LookAhead {
		s.stuck = false
	}
}

// Remove drops the waiting points of a job.
func (s *Scheduler) Remove(id uint64) {
	for _, w := range s.line.remove(id) {
		s.forget(w)
	}
}

func (s *Scheduler) forget(w *waiter) {
	if w.shape.waiters--; w.shape.waiters == 0 {
		delete(s.shapes, w.shape.request)
	}
	s.stuck = false
}

// Adopt records a job that is running already, or gives a running job a new end.
func (s *Scheduler) Adopt(key Key, user string, shares []Share, end time.Duration) {
	if s.running[key] == nil {
		s.line.served(user)
	}
	s.Finish(key)
	s.occupy(&run{key: key, end: end, shares: slices.Clone(shares), holds: s.holds(shares)})
}

func (s *Scheduler) holds(shares []Share) (holds []hold) {
	for _, share := range shares {
		if host, usable := s.index[share.Host]; usable {
			holds = append(holds, hold{host, share.Ranks, share.Slots})
		}
	}
	return holds
}

func (s *Scheduler) occupy(r *run) {
	at, _ := slices.BinarySearchFunc(s.byEnd, r, (*run).compare)
	s.running[r.key], s.byEnd = r, slices.Insert(s.byEnd, at, r)
	s.charge(r, 1)
}

// Finish frees the slots of a job, if it is running.
func (s *Scheduler) Finish(key Key) {
	if r := s.running[key]; r != nil {
		at, _ := slices.BinarySearchFunc(s.byEnd, r, (*run).compare)
		s.byEnd = cut(s.byEnd, at, at+1)
		delete(s.running, key)
		s.charge(r, -1)
	}
}

// charge takes a job's slots if sign is 1, and gives them back if it is -1.
func (s *Scheduler) charge(r *run, sign int) {
	for _, share := range r.shares {
		s.used[share.Host] += sign * share.Slots
	}
	for _, h := range r.holds {
		s.idle -= max(0, s.free[h.host])
		s.free[h.host] -= sign * h.slots
		s.idle += max(0, s.free[h.host])
	}
	s.stuck = false
}

// Used returns how many of a host's slots running jobs hold.
func (s *Scheduler) Used(host string) int { return s.used[host] }

// Next returns a job that may start now, and counts it as running until now
// plus its timeout. Call it until it finds none, after every other change.
// The caller must not change the shares.
func (s *Scheduler) Next(now time.Duration) (Start, bool) {
	if s.idle == 0 || s.stuck || len(s.line.lanes) == 0 {
		return Start{}, false
	}
	w := s.line.first()
	holds := w.shape.place(s.free, s.sizes)
	if holds == nil {
		if w, holds = s.backfill(now); holds == nil {
			s.stuck = true
			return Start{}, false
		}
	}
	r := &run{key: w.Key, end: now + w.timeout, holds: holds, shares: make([]Share, len(holds))}
	for i, h := range holds {
		r.shares[i] = Share{s.names[h.host], h.ranks, h.slots}
	}
	if s.line.take(w); w.Point == w.to {
		s.forget(w)
	}
	s.occupy(r)
	return Start{r.key, r.shares}, true
}
