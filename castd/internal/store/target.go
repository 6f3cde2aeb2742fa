package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// writeBack is how often the disk is told to start on a file's data, so that
// the final sync is short.
const writeBack = 4 << 20

// Target is a transfer's files on one host.
type Target struct {
	// Work grows while the target is busy and takes in no data.
	Work atomic.Int64

	*List
	roots  Roots
	places []*place
	files  []file // by entry
}

// file is what is known of one entry.
type file struct {
	place *place
	id    [16]byte // names it in the stage, the same in every transfer

	mu      sync.Mutex
	state   state
	hasOld  bool  // the destination holds a file of that name
	old     stamp // of that file
	partial bool  // the stage holds an earlier transfer's attempt
	created bool  // the stage holds it
}

type state uint8

const (
	unseen  state = iota
	trusted       // the old file has the right size, time and mode; so far, the right data too
	staged
	placed
)

// Open makes or finds a transfer's folders. Host is the sender's name for us.
func Open(roots Roots, dirs []string, host string) (*Target, error) {
	t := &Target{roots: roots}
	for _, dir := range dirs {
		place, err := openPlace(roots, dir, host)
		if err != nil {
			t.Close(false)
			return nil, err
		}
		t.places = append(t.places, place)
	}
	return t, nil
}

// Load takes the list of files, which must hold size bytes of data.
func (t *Target) Load(encoded []byte, size int64) error {
	list, err := Decode(encoded, len(t.places))
	if err != nil || list.Size != size {
		return errList
	}
	t.List, t.files = list, make([]file, len(list.Entries))
	for i, entry := range list.Entries {
		f := &t.files[i]
		var identity []byte
		if entry.Parent < 0 {
			f.place = t.places[^entry.Parent]
			f.place.copied = f.place.copied || entry.is(unix.S_IFDIR)
		} else {
			f.place, identity = t.files[entry.Parent].place, bytes.Clone(t.files[entry.Parent].id[:])
		}
		// An attempt with other holes would have data where this file has none.
		identity = append(append(identity, entry.Name...), 0)
		identity, _ = binary.Append(identity, binary.BigEndian, entry.Holes)
		sum := sha256.Sum256(identity)
		f.id = [16]byte(sum[:])
	}
	return nil
}

// Close releases the target once its cursors are closed. Unless keep is set,
// it removes what was not committed.
func (t *Target) Close(keep bool) {
	for i := len(t.places) - 1; i >= 0; i-- {
		t.places[i].close(keep)
	}
}

func (f *file) stagedName() string { return hex.EncodeToString(f.id[:]) }

func (t *Target) path(entry int) string {
	dir, below := t.locate(entry)
	return filepath.Join(t.places[dir].path, below)
}

// Cursor reads and writes a loaded Target's data. Each goroutine needs its own.
type Cursor struct {
	*Target
	folder, old, new openFile
	scratch          []byte
}

// Cursor returns a new cursor. An error from its Close is that of a write.
func (t *Target) Cursor() *Cursor { return &Cursor{Target: t} }

// Close releases the cursor's open files.
func (c *Cursor) Close() error {
	return errors.Join(c.new.close(), c.old.close(), c.folder.close())
}

// errNoGuess ends a guess early.
var errNoGuess = errors.New("no guess")

// Guess fills data with what the host already holds for that offset, from an
// interrupted transfer or the old file. If it reports true and the guess
// proves right, there is nothing more to write.
func (c *Cursor) Guess(data []byte, at int64) (bool, error) {
	err := c.each(data, at, func(f *file, p piece) error {
		if f.partial && c.readStaged(p) == nil && (!f.hasOld || !isZero(p.data)) {
			return nil
		}
		if !f.hasOld || c.readOld(p) != nil {
			return errNoGuess
		}
		if f.state == staged {
			return c.writeStaged(p)
		}
		return nil
	})
	if errors.Is(err, errNoGuess) {
		return false, nil
	}
	return err == nil, err
}

// Write stores data at an offset.
func (c *Cursor) Write(data []byte, at int64) error {
	return c.each(data, at, func(f *file, p piece) error {
		if f.state == trusted {
			old := piece{p.entry, p.offset, c.buffer(len(p.data))}
			if c.readOld(old) == nil && bytes.Equal(old.data, p.data) {
				return nil
			}
			if err := c.distrust(p.entry); err != nil {
				return err
			}
		}
		return c.writeStaged(p)
	})
}

// Read returns data that was written, or rightly guessed.
func (c *Cursor) Read(data []byte, at int64) error {
	return c.each(data, at, func(f *file, p piece) error {
		if f.state == staged {
			return c.readStaged(p)
		}
		return c.readOld(p)
	})
}

// each visits the pieces of data, with the file of each examined and locked.
func (c *Cursor) each(data []byte, at int64, visit func(*file, piece) error) error {
	for p := range c.pieces(data, at) {
		if err := c.with(p.entry, func(f *file) error { return visit(f, p) }); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cursor) with(entry int, visit func(*file) error) error {
	f := &c.files[entry]
	f.mu.Lock()
	defer f.mu.Unlock()
	err := c.examine(entry)
	if err == nil {
		err = visit(f)
	}
	if err != nil && !errors.Is(err, errNoGuess) {
		return pathError(c.path(entry), err)
	}
	return err
}

// examine looks, once, at what stands in a file's or a link's way.
func (c *Cursor) examine(entry int) error {
	f, e := &c.files[entry], &c.Entries[entry]
	if f.state != unseen {
		return nil
	}
	var stat unix.Stat_t
	folder, err := c.openFolder(e.Parent)
	if err == nil {
		err = unix.Fstatat(fd(folder), e.Name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	}
	switch {
	case err != nil: // nothing to reuse; any fault shows itself when the file is written
	case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		return errors.New("a folder is in the way; remove it")
	case e.is(unix.S_IFLNK):
		if sameLink(folder, e) && sameTime(&stat, e) {
			f.state = trusted
			return nil
		}
	case stat.Mode&unix.S_IFMT == unix.S_IFREG || e.Link != "":
		old, err := c.openOld(entry)
		f.hasOld = err == nil && unix.Fstat(fd(old), &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG
		if f.hasOld && stat.Size == e.Size && sameTime(&stat, e) && sameMode(&stat, e) && c.zeroIn(old, e.Holes) {
			f.state, f.old = trusted, stampOf(&stat)
			return nil
		}
	}
	return c.stageEntry(f)
}

func (c *Cursor) stageEntry(f *file) error {
	stage, err := f.place.openStage()
	if err != nil {
		return err
	}
	f.state = staged
	// An attempt that was cut short in Commit may be read-only, or a link.
	var stat unix.Stat_t
	if f.place.resumed && unix.Fstatat(fd(stage), f.stagedName(), &stat, unix.AT_SYMLINK_NOFOLLOW) == nil {
		if f.partial = stat.Mode&(unix.S_IFMT|0o600) == unix.S_IFREG|0o600; !f.partial {
			return unix.Unlinkat(fd(stage), f.stagedName(), 0)
		}
	}
	return nil
}

// distrust stages a copy of an old file that turned out to differ.
func (c *Cursor) distrust(entry int) error {
	f := &c.files[entry]
	old, err := c.openOld(entry)
	if err = errors.Join(err, c.stageEntry(f)); err != nil {
		return err
	}
	for span := range c.Entries[entry].data {
		if err := c.scan(old, span, func(data []byte, offset int64) error {
			return c.writeStaged(piece{entry, offset, data})
		}); err != nil {
			return err
		}
	}
	if !unchanged(old, f.old) {
		return ErrChanged
	}
	return nil
}

// zeroIn reports whether a file holds only zeros in the given spans.
func (c *Cursor) zeroIn(file *os.File, spans []Span) bool {
	for _, span := range spans {
		for span.Start < span.End {
			data := nextData(file, span)
			if c.scan(file, data, func(data []byte, _ int64) error {
				if !isZero(data) {
					return io.EOF
				}
				return nil
			}) != nil {
				return false
			}
			span.Start = data.End
		}
	}
	return true
}

// scan visits a span of a file, a buffer at a time.
func (c *Cursor) scan(file *os.File, span Span, visit func(data []byte, offset int64) error) error {
	for span.Start < span.End {
		data := c.buffer(int(min(span.End-span.Start, 256<<10)))
		if _, err := file.ReadAt(data, span.Start); err != nil {
			return err
		}
		if err := visit(data, span.Start); err != nil {
			return err
		}
		span.Start += int64(len(data))
		c.Work.Add(1)
	}
	return nil
}

func (c *Cursor) buffer(size int) []byte {
	if len(c.scratch) < size {
		c.scratch = make([]byte, size)
	}
	return c.scratch[:size]
}

func isZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

func sameTime(stat *unix.Stat_t, e *Entry) bool { return time.Unix(stat.Mtim.Unix()).Equal(e.ModTime) }

// permissions returns the mode that a copy gets: without setuid and setgid.
func (e *Entry) permissions() uint32 { return e.Mode & 0o1777 }

// sameMode also accepts the source's own mode, since this may be the source.
func sameMode(stat *unix.Stat_t, e *Entry) bool {
	return stat.Mode == e.Mode || stat.Mode&0o7777 == e.permissions()
}

func sameLink(folder *os.File, e *Entry) bool {
	target := make([]byte, len(e.Link)+1)
	size, err := unix.Readlinkat(fd(folder), e.Name, target)
	return err == nil && string(target[:size]) == e.Link
}
