// Package store keeps a replica's promises, votes and checkpoint in one file,
// at the cost of one sync for each change. (bbolt needs two.)
//
// The file is a run of frames, then zeros up to a multiple of 256 KiB, so that
// a sync seldom has metadata to write. A frame is a length, a checksum of that
// length and of its own offset, and a checksum of its body, each of four bytes,
// and then the body. The first body holds the format's version, the node's
// identity and a whole state. Each later one is a change, whose vote in an
// instance takes the place of any earlier one. A checkpoint starts a new file.
//
// A bad frame with none after it is a write that a crash cut short, for which
// the node never vouched. Any other fault is damage.
package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"spoolkit/internal/durable"
	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/paxos"
)

const (
	version  = 1
	headSize = 12
	extent   = 256 << 10
	// handOver is how long an earlier replica has to let go of the store.
	handOver = 5 * time.Second
)

// ErrDamaged marks a store that cannot be trusted.
var ErrDamaged = errors.New("damaged")

// Store is an open store, for one goroutine at a time. After an error it can only be closed.
type Store struct {
	// Disk is made with the store, and tells it from any other.
	Disk uint64

	name, path string
	lock, file *os.File
	end, size  int // of the frames, and of the file
	stale      int // bytes of frames that hold only vows
	frame      []byte
}

// opening is the body of the first frame.
type opening struct {
	version int
	name    string
	disk    uint64
	state   paxos.Write
}

func (o *opening) Code(c *codec.Codec) {
	codec.Int(c, &o.version)
	codec.Bytes(c, &o.name)
	codec.Int(c, &o.disk)
	o.state.Code(c)
}

// Open opens or makes the store of the named node in dir, and returns what it holds.
func Open(dir, name string) (*Store, paxos.Write, error) {
	s := &Store{name: name, path: filepath.Join(dir, "paxos.db")}
	if err := s.claim(dir); err != nil {
		return nil, paxos.Write{}, err
	}
	unfinished, _ := fs.Glob(os.DirFS(dir), ".paxos.db*")
	for _, name := range unfinished {
		os.Remove(filepath.Join(dir, name))
	}
	held, err := s.read()
	if errors.Is(err, fs.ErrNotExist) {
		s.Disk, err = rand.Uint64()|1, nil
	}
	if err == nil {
		err = s.rewrite(held) // which syncs what a killed process had only written
	}
	if err != nil {
		s.Close()
		return nil, held, err
	}
	return s, held, nil
}

func (s *Store) claim(dir string) (err error) {
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		s.lock, err = durable.Lock(filepath.Join(dir, "paxos.lock"))
		if _, locked := errors.AsType[*durable.LockedError](err); !locked || time.Since(began) > handOver {
			return err
		}
	}
}

func (s *Store) read() (paxos.Write, error) {
	data, err := os.ReadFile(s.path)
	if err != nil {
		return paxos.Write{}, err
	}
	first, err := parse(data)
	if s.Disk = first.disk; err != nil {
		return paxos.Write{}, fmt.Errorf("%s: %w", s.path, err)
	} else if first.name != s.name {
		return paxos.Write{}, fmt.Errorf("%s belongs to node %s, not %s; set node to that name, or use another state folder", s.path, first.name, s.name)
	}
	return first.state, nil
}

// parse returns a file's opening, with every later change made to its state.
func parse(data []byte) (first opening, err error) {
	body := frameAt(data, 0)
	if err := codec.Decode(body, &first); body != nil && first.version != version {
		return first, fmt.Errorf("it has format %d, and this program reads format %d", first.version, version)
	} else if err != nil || len(data)%extent != 0 {
		return first, fmt.Errorf("%w: its start or its end is missing", ErrDamaged)
	}
	end := headSize + len(body)
	for body = frameAt(data, end); body != nil; body = frameAt(data, end) {
		var change paxos.Write
		if codec.Decode(body, &change) != nil || !first.state.Add(change) {
			return first, fmt.Errorf("%w: the change at byte %d makes no sense", ErrDamaged, end)
		}
		end += headSize + len(body)
	}
	for later := len(bytes.TrimRight(data, "\x00")); later > end; later-- {
		if frameAt(data, later) != nil {
			return first, fmt.Errorf("%w at byte %d", ErrDamaged, end)
		}
	}
	return first, nil
}

func headSum(size, offset int) uint32 {
	return crc32.ChecksumIEEE(binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(offset)<<32|uint64(size)))
}

// frameAt returns the body of a whole and sound frame, or nil.
func frameAt(data []byte, offset int) []byte {
	if len(data)-offset < headSize {
		return nil
	}
	head, rest := data[offset:], data[offset+headSize:]
	size := int(binary.BigEndian.Uint32(head))
	if size <= 0 || size > len(rest) || binary.BigEndian.Uint32(head[4:]) != headSum(size, offset) ||
		binary.BigEndian.Uint32(head[8:]) != crc32.ChecksumIEEE(rest[:size]) {
		return nil
	}
	return rest[:size]
}

// build makes the frame that is to go at the end.
func (s *Store) build(body codec.Coder) {
	s.frame = codec.Append(append(s.frame[:0], make([]byte, headSize)...), body)
	s.seal()
}

func (s *Store) seal() {
	size := len(s.frame) - headSize
	binary.BigEndian.PutUint32(s.frame, uint32(size))
	binary.BigEndian.PutUint32(s.frame[4:], headSum(size, s.end))
	binary.BigEndian.PutUint32(s.frame[8:], crc32.ChecksumIEEE(s.frame[headSize:]))
}

// pad adds zeros to the frame, up to the file's next size.
func (s *Store) pad() {
	s.size = (s.end/extent + 1) * extent
	s.frame = append(s.frame, make([]byte, s.size-s.end)...)
}

// rewrite replaces the file with one that holds only state.
func (s *Store) rewrite(state paxos.Write) (err error) {
	s.end, s.stale = 0, 0
	s.build(&opening{version, s.name, s.Disk, state})
	s.end = len(s.frame)
	s.pad()
	if err := durable.WriteFile(s.path, s.frame, 0o600); err != nil {
		return err
	}
	s.file.Close()
	s.frame = nil
	s.file, err = os.OpenFile(s.path, os.O_WRONLY, 0)
	return err
}

// Write makes a change, and returns once it is synced.
func (s *Store) Write(change paxos.Write) error {
	if change.Checkpoint != nil {
		return s.rewrite(change)
	} else if s.stale > max(extent, s.end/2) { // serving time raises the ceiling, and never cuts the log
		held, err := s.read()
		if err == nil {
			err = s.rewrite(held)
		}
		if err != nil {
			return err
		}
	}
	start := s.end
	s.build(&change)
	if s.end += len(s.frame); change.Records == nil {
		s.stale += len(s.frame)
	}
	if s.end > s.size {
		// The size changes in one step, so that a crash never looks like a truncation.
		s.pad()
		if err := s.file.Truncate(int64(s.size)); err != nil {
			return err
		}
	}
	if _, err := s.file.WriteAt(s.frame, int64(start)); err != nil {
		return err
	}
	return os.NewSyscallError("fdatasync "+s.path, syscall.Fdatasync(int(s.file.Fd())))
}

// Close closes the store. All that was written is on disk already.
func (s *Store) Close() {
	s.file.Close()
	s.lock.Close()
}
