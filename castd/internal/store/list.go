// Package store reads the files of a transfer at the source and writes them
// on a host. To both, the files' data is one run of bytes, without the holes.
//
// A host gathers new files in a hidden folder at the destination, the stage.
// Nothing else changes until Commit: sync, rename, sync the folders. A file
// that is already right is read but never written, which also keeps a source
// safe from being copied onto itself.
package store

import (
	"encoding/binary"
	"errors"
	"iter"
	"path"
	"sort"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Limits on a list of files.
const (
	MaxEntries = 2_000_000
	maxDepth   = 2048
	maxName    = 255
	maxSize    = 1 << 60
)

// Entry is a file, folder or symbolic link. It names its folder by number and
// itself by one word, so no entry can lead out of the destination.
type Entry struct {
	Parent  int    // an earlier entry, or ^i for the transfer's ith folder
	Name    string // "." for a folder that is itself one of the transfer's
	Mode    uint32 // type and permissions, as stat gives them
	ModTime time.Time
	Size    int64
	Link    string // a link's target; on a file, that of the link it was named by
	Holes   []Span
}

// Span is a range of a file.
type Span struct{ Start, End int64 }

func (e *Entry) is(kind uint32) bool { return e.Mode&unix.S_IFMT == kind }

// data yields the ranges of the file that are not holes.
func (e *Entry) data(yield func(Span) bool) {
	start := int64(0)
	for _, hole := range e.Holes {
		if hole.Start > start && !yield(Span{start, hole.Start}) {
			return
		}
		start = hole.End
	}
	if e.Size > start {
		yield(Span{start, e.Size})
	}
}

// List is the entries of a transfer.
type List struct {
	Entries []Entry
	Size    int64 // bytes of data
	runs    []run
}

// run is a range of one file, and where it starts in the transfer's data.
type run struct {
	Span
	entry int
	at    int64
}

func (l *List) add(entry Entry) {
	for span := range entry.data {
		l.runs = append(l.runs, run{span, len(l.Entries), l.Size})
		l.Size += span.End - span.Start
	}
	l.Entries = append(l.Entries, entry)
}

// piece is the part of a buffer that belongs at an offset of one file.
type piece struct {
	entry  int
	offset int64
	data   []byte
}

// pieces cuts a buffer that lies at an offset of the transfer's data.
func (l *List) pieces(data []byte, at int64) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		first := sort.Search(len(l.runs), func(i int) bool { return l.runs[i].at > at }) - 1
		for _, run := range l.runs[first:] {
			offset := run.Start + at - run.at
			length := min(int64(len(data)), run.End-offset)
			if length == 0 || !yield(piece{run.entry, offset, data[:length]}) {
				return
			}
			data, at = data[length:], at+length
		}
	}
}

// locate returns which of the transfer's folders an entry is under, and its
// path from there.
func (l *List) locate(entry int) (dir int, below string) {
	for ; entry >= 0; entry = l.Entries[entry].Parent {
		below = path.Join(l.Entries[entry].Name, below)
	}
	return ^entry, below
}

// Encode returns the list as it travels.
func (l *List) Encode() []byte {
	var out []byte
	for _, e := range l.Entries {
		for _, number := range []int64{int64(e.Parent), int64(e.Mode), e.ModTime.Unix(), int64(e.ModTime.Nanosecond()),
			e.Size, int64(len(e.Name)), int64(len(e.Link)), int64(len(e.Holes))} {
			out = binary.AppendVarint(out, number)
		}
		out = append(append(out, e.Name...), e.Link...)
		for _, hole := range e.Holes {
			out = binary.AppendVarint(binary.AppendVarint(out, hole.Start), hole.End)
		}
	}
	return out
}

var errList = errors.New("the list of files is malformed, or names a path outside the destination")

// Decode reads and checks a list whose entries lie under so many folders.
func Decode(encoded []byte, dirs int) (*List, error) {
	list, in := &List{}, decoder{rest: encoded}
	var depths []int
	for len(in.rest) > 0 {
		e := Entry{Parent: int(in.number(-int64(dirs), int64(len(depths))-1)), Mode: uint32(in.number(0, 0xffff))}
		e.ModTime = time.Unix(in.number(-maxSize, maxSize), in.number(0, 1e9-1))
		e.Size = in.number(0, maxSize-list.Size)
		name, link, holes := in.number(1, maxName), in.number(0, unix.PathMax), in.number(0, int64(len(in.rest)))
		e.Name, e.Link = in.text(name), in.text(link)
		for end := int64(0); holes > 0 && !in.bad; holes-- {
			start := in.number(end, e.Size)
			end = in.number(start+1, e.Size)
			e.Holes = append(e.Holes, Span{start, end})
		}
		depth := 0
		if !in.bad && e.Parent >= 0 {
			depth, in.bad = depths[e.Parent]+1, !list.Entries[e.Parent].is(unix.S_IFDIR)
		}
		if in.bad || !e.valid() || depth > maxDepth || len(depths) == MaxEntries {
			return nil, errList
		}
		list.add(e)
		depths = append(depths, depth)
	}
	return list, nil
}

func (e *Entry) valid() bool {
	isTop := e.is(unix.S_IFDIR) && e.Parent < 0
	if isTop != (e.Name == ".") || e.Name == ".." || strings.ContainsAny(e.Name, "/\x00") || isStage(e.Name) {
		return false
	}
	return e.is(unix.S_IFREG) || e.Size == 0 && (e.is(unix.S_IFDIR) || e.is(unix.S_IFLNK))
}

// decoder reads fields until one is bad, and from then on returns zeros.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) number(least, most int64) int64 {
	number, size := binary.Varint(d.rest)
	if d.bad = d.bad || size <= 0 || number < least || number > most; d.bad {
		return 0
	}
	d.rest = d.rest[size:]
	return number
}

func (d *decoder) text(length int64) string {
	if d.bad = d.bad || length > int64(len(d.rest)); d.bad {
		return ""
	}
	text := string(d.rest[:length])
	d.rest = d.rest[length:]
	return text
}
