package schedule

import (
	"cmp"
	"iter"
	"slices"
	"time"
)

// waiter is the points of a job from its key up to, but without, to.
type waiter struct {
	Key
	to      int
	user    string
	timeout time.Duration
	shape   *shape
}

// lane is one user's waiters under the fair policy, and otherwise everyone's.
type lane struct {
	waiters []*waiter // by key
	turn    uint64    // when its first job last started; 0 for never
}

// line keeps the waiting jobs in order. It takes one job from each lane, then
// a second from each, and so on.
type line struct {
	fair   bool
	lanes  []*lane // those with waiters, the longest unserved first
	byUser map[string]*lane
	turns  uint64
	aside  lane // the jobs that the usable hosts cannot hold
}

func newLine(fair bool) line { return line{fair: fair, byUser: map[string]*lane{}} }

func (l *line) lane(user string) *lane {
	if !l.fair {
		user = ""
	}
	ln := l.byUser[user]
	if ln == nil {
		ln = &lane{}
		l.byUser[user] = ln
	}
	return ln
}

func (ln *lane) search(key Key) int {
	at, _ := slices.BinarySearchFunc(ln.waiters, key, func(w *waiter, key Key) int { return w.compare(key) })
	return at
}

// insert adds a waiter, and returns how many at least are ahead of it.
func (l *line) insert(w *waiter) int {
	ln := &l.aside
	if w.shape.possible {
		if ln = l.lane(w.user); len(ln.waiters) == 0 {
			at, _ := slices.BinarySearchFunc(l.lanes, ln.turn+1, func(ln *lane, turn uint64) int { return cmp.Compare(ln.turn, turn) })
			l.lanes = slices.Insert(l.lanes, at, ln)
		}
	}
	at := len(ln.waiters)
	if at > 0 && w.compare(ln.waiters[at-1].Key) < 0 {
		at = ln.search(w.Key)
	}
	ln.waiters = slices.Insert(ln.waiters, at, w)
	return at
}

func (l *line) remove(id uint64) (removed []*waiter) {
	for _, ln := range append([]*lane{&l.aside}, l.lanes...) {
		from, to := ln.search(Key{ID: id}), ln.search(Key{ID: id + 1})
		removed = append(removed, ln.waiters[from:to]...)
		ln.waiters = cut(ln.waiters, from, to)
	}
	l.lanes = slices.DeleteFunc(l.lanes, func(ln *lane) bool { return len(ln.waiters) == 0 })
	return removed
}

func (l *line) first() *waiter { return l.lanes[0].waiters[0] }

// take removes the first point of a waiter.
func (l *line) take(w *waiter) {
	ln, at := l.lane(w.user), 0
	if ln.waiters[0] != w {
		at = ln.search(w.Key)
	}
	if w.Point++; w.Point == w.to {
		ln.waiters = cut(ln.waiters, at, at+1)
	}
	// A job backfilled past its user's first must not cost that one its turn.
	if at == 0 {
		l.served(w.user)
	}
}

// served sends a user's lane to the back.
func (l *line) served(user string) {
	ln := l.lane(user)
	l.turns++
	ln.turn = l.turns
	if at := slices.Index(l.lanes, ln); at >= 0 {
		l.lanes = slices.Delete(l.lanes, at, at+1)
	}
	if len(ln.waiters) > 0 {
		l.lanes = append(l.lanes, ln)
	}
}

// regroup sorts every waiter into its lane afresh.
func (l *line) regroup(fair bool) {
	all := l.aside.waiters
	for _, ln := range l.lanes {
		all, ln.waiters = append(all, ln.waiters...), nil
	}
	l.fair, l.lanes, l.aside.waiters = fair, nil, nil
	slices.SortFunc(all, func(a, b *waiter) int { return a.compare(b.Key) })
	for _, w := range all {
		l.insert(w)
	}
}

// front yields the waiter of each of the first n points in the line, and
// whether the point is that waiter's first.
func (l *line) front(n int) iter.Seq2[*waiter, bool] {
	type cursor struct {
		rest  []*waiter
		taken int // points of rest[0]
	}
	return func(yield func(*waiter, bool) bool) {
		cursors := make([]cursor, min(n, len(l.lanes)))
		for i := range cursors {
			cursors[i].rest = l.lanes[i].waiters
		}
		for left := n; len(cursors) > 0; {
			kept := cursors[:0]
			for _, c := range cursors {
				w := c.rest[0]
				if left--; left < 0 || !yield(w, c.taken == 0) {
					return
				}
				if c.taken++; w.Point+c.taken == w.to {
					c = cursor{rest: c.rest[1:]}
				}
				if len(c.rest) > 0 {
					kept = append(kept, c)
				}
			}
			cursors = kept
		}
	}
}

// cut deletes s[from:to] by moving the shorter side, so that either end is cheap.
func cut[T any](s []T, from, to int) []T {
	if n := to - from; n > 0 && from < len(s)-to {
		copy(s[n:to], s[:from])
		clear(s[:n])
		return s[n:]
	}
	return slices.Delete(s, from, to)
}
