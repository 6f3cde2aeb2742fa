// Package inbox finds the complete files in IN and in its users' folders.
//
// An event only means "look now"; a scan on a timer finds what events miss.
// On a local disk a file is complete when it is not empty and a lease shows
// that no one has it open for writing. Where leases cannot tell, it must stay
// unchanged for the settle time. Files are offered in the order first seen,
// with their owners taking turns.
package inbox

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"spoolkit/spoold/internal/folder"
)

const (
	// maxTracked bounds the files of one owner that are known at a time. Later
	// scans find the rest.
	maxTracked = 100_000
	scanEvery  = time.Second
	// maxPause bounds the time between looks at a file that is being written.
	maxPause = 250 * time.Millisecond
	// linkTime is how long a file may keep a second link: sftp renames that way.
	linkTime = time.Second
)

// Box watches IN.
type Box struct {
	path   string
	logins bool
	settle atomic.Int64
	wake   chan struct{}

	// Owned by Run.
	watcher   *fsnotify.Watcher
	watched   map[string]inode // by folder; "" is IN
	networked bool
	lastFault string

	mu      sync.Mutex // guards the rest
	entries map[Key]*entry
	lines   map[uint32]*line // by owner
	turn    []*line          // those with a file that is ready
	later   []*entry
	woken   time.Time // when later was last gone through
	count   uint64
}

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

// New returns a box for the folder at path. With logins the spool is shared,
// whoever can write there.
func New(path string, logins bool) *Box {
	return &Box{path: path, logins: logins, wake: make(chan struct{}, 1), watched: map[string]inode{},
		entries: map[Key]*entry{}, lines: map[uint32]*line{}}
}

// SetSettle sets the settle time.
func (b *Box) SetSettle(settle time.Duration) { b.settle.Store(int64(settle)) }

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

// Run offers each complete file, until ctx ends. The file is not offered again
// unless it is handed to Defer; otherwise its claim must go to Remove.
func (b *Box) Run(ctx context.Context, offer func(File)) {
	var events <-chan fsnotify.Event
	var faults <-chan error
	var err error
	if b.watcher, err = fsnotify.NewBufferedWatcher(1024); err != nil {
		slog.Warn("cannot watch IN, so it is only scanned", "error", err)
	} else {
		defer b.watcher.Close()
		events, faults = b.watcher.Events, b.watcher.Errors
	}
	scan, timer := time.NewTimer(0), time.NewTimer(0)
	now := make(chan time.Time)
	close(now)
	for next := timer.C; ; {
		select {
		case <-ctx.Done():
			return
		case event := <-events:
			for b.hear(event, scan); len(events) > 0; {
				b.hear(<-events, scan)
			}
		case <-faults:
			scan.Reset(0)
		case began := <-scan.C:
			b.scan()
			scan.Reset(max(scanEvery, 20*time.Since(began)))
		case <-b.wake:
		case <-next:
		}
		next = now
		if e, wait := b.next(); e != nil {
			b.look(e, offer)
		} else {
			timer.Reset(wait)
			next = timer.C
		}
	}
}

// notice starts to track a file, or has a resting one looked at now.
func (b *Box) notice(key Key) (isFolder bool) {
	b.mu.Lock()
	e := b.entries[key]
	if e != nil && !e.due.IsZero() {
		e.due, e.pause = time.Now(), 0
	}
	b.mu.Unlock()
	var stat unix.Stat_t
	if e != nil || unix.Lstat(b.path+"/"+key.Folder+"/"+string(key.Name), &stat) != nil {
		return false
	}
	if worthALook(key, &stat) {
		b.track(key, stat.Uid)
	}
	return stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// worthALook leaves out folders, and files that are still empty.
func worthALook(key Key, stat *unix.Stat_t) bool {
	kind := stat.Mode & unix.S_IFMT
	return kind != unix.S_IFDIR && (kind != unix.S_IFREG || stat.Size > 0 || key.Cancels())
}

// Cancels reports whether the file asks for a job to be cancelled.
func (k Key) Cancels() bool { return strings.HasSuffix(strings.ToLower(string(k.Name)), CancelSuffix) }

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

// look offers a file if it is complete.
func (b *Box) look(e *entry, offer func(File)) {
	file, err := b.fetch(e.Key)
	if errors.Is(err, ErrBusy) {
		b.rest(e, 0)
		return
	}
	if err != nil || !worthALook(e.Key, &file.Stat) {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			b.complain(err)
		}
		b.release(e.Key, err == nil) // it may have been filled since
		return
	}
	var settle time.Duration
	if b.networked || !file.leased {
		settle = time.Duration(b.settle.Load())
	} else if file.Stat.Nlink > 1 {
		settle = linkTime
	} else if len(file.Data) == 0 {
		settle = maxPause // a lease is granted between creating a file and opening it
	}
	if errors.Is(file.Fault, folder.ErrNotPlain) {
		settle = 0
	}
	if settle > 0 {
		if now := file.Print + file.Sum; now != e.print {
			e.print, e.since = now, time.Now()
		}
		if left := settle - time.Since(e.since); left > 0 {
			if file.Stat.Nlink > 1 {
				left = 0 // the other link may go at any moment, unseen
			}
			b.rest(e, left)
			return
		}
	}
	b.mu.Lock()
	e.offered = true
	b.mu.Unlock()
	offer(file)
}

func (b *Box) complain(err error) {
	if err.Error() != b.lastFault {
		b.lastFault = err.Error()
		slog.Warn("cannot read IN", "error", err)
	}
}
