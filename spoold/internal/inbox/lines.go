package inbox

import (
	"cmp"
	"os"
	"slices"
	"time"
)

// entry is a file that has been seen and not yet released.
type entry struct {
	Key
	line    *line
	order   uint64
	due     time.Time // zero unless it is in Box.later
	pause   time.Duration
	print   string
	since   time.Time // it has had that print
	offered bool
	holds   int  // claims on its name from before a restart
	stuck   bool // it is a job already, and cannot be removed
}

// line is one owner's files.
type line struct {
	uid     uint32
	tracked int
	ready   []*entry // in order
	resume  time.Time
}

// Hold keeps any file of a name that an earlier daemon took from being offered,
// until Remove has been through as many claims as there were holds.
func (b *Box) Hold(key Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.entries[key] == nil {
		b.entries[key] = &entry{Key: key, line: &line{}, offered: true}
	}
	b.entries[key].holds++
}

// Stuck reports whether a file has been taken, and stays only since it cannot be removed.
func (b *Box) Stuck(key Key) bool { return b.entry(key).stuck }

// entry returns a copy of what is known of a file.
func (b *Box) entry(key Key) entry {
	b.mu.Lock()
	defer b.mu.Unlock()
	return *cmp.Or(b.entries[key], &entry{})
}

// stick stops counting a file among those that its owner waits for.
func (b *Box) stick(key Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.entries[key]; e != nil {
		b.untrack(e)
		e.stuck = true
	}
}

func (b *Box) untrack(e *entry) {
	if e.line.tracked--; e.line.tracked == 0 {
		delete(b.lines, e.line.uid)
	}
	e.line = &line{}
}

// Backlog reports whether complete files are waiting for their turn.
func (b *Box) Backlog() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.turn, func(l *line) bool { return time.Now().After(l.resume) })
}

// Tracks reports whether a user has files that have been seen and are still in IN.
func (b *Box) Tracks(uid int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lines[uint32(uid)] != nil
}

// Defer hands an offered file back. Its owner's files rest for a second, and
// keep their order.
func (b *Box) Defer(key Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.entries[key]; e != nil && e.offered {
		e.offered, e.line.resume = false, time.Now().Add(time.Second)
		b.makeReady(e)
	}
}

// release forgets a file. With again, another has taken its name.
func (b *Box) release(key Key, again bool) {
	b.mu.Lock()
	if e := b.entries[key]; e != nil && e.holds > 1 {
		e.holds--
	} else if e != nil {
		delete(b.entries, key)
		b.untrack(e)
	}
	if len(b.entries) == 0 {
		b.entries = map[Key]*entry{} // a map keeps the room that a flood took
	}
	b.mu.Unlock()
	if again {
		b.notice(key)
	}
}

func (b *Box) track(key Key, uid uint32) {
	if b.logins && os.Geteuid() == 0 {
		b.conceal(key)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lines[uid] == nil {
		b.lines[uid] = &line{uid: uid}
	}
	if l := b.lines[uid]; b.entries[key] == nil && l.tracked < maxTracked {
		b.count++
		l.tracked++
		b.entries[key] = &entry{Key: key, line: l, order: b.count}
		b.makeReady(b.entries[key])
	}
}

func (b *Box) makeReady(e *entry) {
	l := e.line
	if len(l.ready) == 0 {
		b.turn = append(b.turn, l)
	}
	i, _ := slices.BinarySearchFunc(l.ready, e, func(a, b *entry) int { return cmp.Compare(a.order, b.order) })
	l.ready, e.due = slices.Insert(l.ready, i, e), time.Time{}
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// next returns the file to look at, or how long there will be none.
func (b *Box) next() (*entry, time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, wait := time.Now(), time.Hour
	// Going through the resting files for each ready one would be quadratic.
	if len(b.turn) == 0 || len(b.later) < 64 || now.Sub(b.woken) > maxPause {
		b.woken = now
		b.later = slices.DeleteFunc(b.later, func(e *entry) bool {
			if left := e.due.Sub(now); left > 0 {
				wait = min(wait, left)
				return false
			}
			b.makeReady(e)
			return true
		})
	} else {
		wait = maxPause
	}
	for i, l := range b.turn {
		if left := l.resume.Sub(now); left > 0 {
			wait = min(wait, left)
			continue
		}
		e := l.ready[0]
		b.turn = slices.Delete(b.turn, i, i+1)
		if l.ready[0], l.ready = nil, l.ready[1:]; len(l.ready) > 0 {
			b.turn = append(b.turn, l)
		}
		return e, 0
	}
	return nil, wait
}

// rest puts a file aside for a time, or with 0 for longer than the last time.
func (b *Box) rest(e *entry, pause time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if pause == 0 {
		e.pause = min(max(2*e.pause, 100*time.Microsecond), maxPause)
		pause = e.pause
	}
	e.due, b.later = time.Now().Add(pause), append(b.later, e)
}
