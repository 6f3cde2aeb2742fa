package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spoolkit/internal/lab"
)

// watcher learns of results as they appear, at the same small cost for every
// queue. It uses inotify itself, because fsnotify cannot tell a file's closing.
type watcher struct {
	events *os.File
	dirs   map[int32]string
	suffix string
	buffer []byte
	seen   map[string]bool
	paths  []string // the results so far, in order
}

func watch(t lab.T, mask uint32, suffix string, dirs ...string) *watcher {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	lab.Must(t, err)
	w := &watcher{
		events: os.NewFile(uintptr(fd), "inotify"), suffix: suffix,
		dirs: map[int32]string{}, buffer: make([]byte, 1<<16), seen: map[string]bool{},
	}
	t.Cleanup(func() { w.events.Close() })
	for _, dir := range dirs {
		id, err := unix.InotifyAddWatch(fd, dir, mask)
		lab.Must(t, err)
		w.dirs[int32(id)] = dir
	}
	return w
}

// await returns when there have been n results in all.
func (w *watcher) await(n int) error { return w.collect(n, lab.Patience) }

// settle returns when results have stopped coming.
func (w *watcher) settle() { _ = w.collect(math.MaxInt, 200*time.Millisecond) }

func (w *watcher) collect(n int, patience time.Duration) error {
	for len(w.paths) < n {
		if err := w.events.SetReadDeadline(time.Now().Add(patience)); err != nil {
			return err
		}
		size, err := w.events.Read(w.buffer)
		if err != nil {
			return fmt.Errorf("with %d of %d results: %w", len(w.paths), n, err)
		}
		for event := w.buffer[:size]; len(event) > 0; {
			dir, known := w.dirs[int32(binary.NativeEndian.Uint32(event))]
			if !known {
				return fmt.Errorf("inotify lost events after %d results", len(w.paths))
			}
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(event[12:])
			name := string(bytes.TrimRight(event[unix.SizeofInotifyEvent:end], "\x00"))
			event = event[end:]
			if path := filepath.Join(dir, name); strings.HasSuffix(name, w.suffix) && !strings.HasPrefix(name, ".") && !w.seen[path] {
				w.seen[path] = true
				w.paths = append(w.paths, path)
			}
		}
		if n-len(w.paths) > 100 {
			time.Sleep(5 * time.Millisecond) // waking for each result would take the queue's time
		}
	}
	return nil
}
