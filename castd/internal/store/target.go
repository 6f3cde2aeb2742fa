package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"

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
	roots     Roots
	places    []*place
	files     []file // by entry
	disturbed atomic.Bool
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
func Open(roots Roots, dirs []Dir, host string) (*Target, error) {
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
	absent           *file // the last folder that the destination was found to lack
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
