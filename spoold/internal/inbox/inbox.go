// Package inbox finds the complete files in IN and in its users' folders.
//
// An event only means "look now"; a scan on a timer finds what events miss.
// On a local disk a file is complete when it is not empty and a lease shows
// that no one has it open for writing. Where leases cannot tell, it must stay
// unchanged for the settle time. Files are offered in the order first seen,
// with their owners taking turns.
package inbox

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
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

// New returns a box for the folder at path. With logins the spool is shared,
// whoever can write there.
func New(path string, logins bool) *Box {
	return &Box{path: path, logins: logins, wake: make(chan struct{}, 1), watched: map[string]inode{},
		entries: map[Key]*entry{}, lines: map[uint32]*line{}}
}

// SetSettle sets the settle time.
func (b *Box) SetSettle(settle time.Duration) { b.settle.Store(int64(settle)) }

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
