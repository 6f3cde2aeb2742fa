package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// ErrChanged says that a file is no longer as it was when first seen.
var ErrChanged = errors.New("changed during the copy")

// Source is the files to send.
type Source struct {
	List
	Dirs    []Dir
	Skipped []string // sockets, devices and pipes within folders

	paths  []string // by entry
	stamps []stamp
}

// Dir is a folder on each host that entries are under.
type Dir struct {
	Path []byte // a JSON string would hold only UTF-8
	// Closed holds the permissions to withhold from it and from each folder above,
	// if they must be made. A file may owe its privacy to one of those.
	Closed []fs.FileMode `json:",omitempty"`
}

func (d Dir) String() string { return string(d.Path) }

// stamp tells one state of a file from another.
type stamp struct {
	inode        uint64
	size         int64
	mtime, ctime unix.Timespec
}

func stampOf(stat *unix.Stat_t) stamp { return stamp{stat.Ino, stat.Size, stat.Mtim, stat.Ctim} }

// Scan lists files and folders that are to land in out or, if that is empty,
// at their own paths. It follows the symbolic links that it is given, and no
// others.
func Scan(paths []string, out string) (*Source, error) {
	s := &Source{}
	origins := map[string]string{}
	for _, given := range paths {
		path, err := absolute(given)
		if err != nil {
			return nil, pathError(given, err)
		}
		landing := path
		if out != "" {
			if landing, err = absolute(out); err != nil {
				return nil, pathError(out, err)
			}
			landing = filepath.Join(landing, filepath.Base(path))
		}
		if other, taken := origins[landing]; taken && other != path {
			return nil, fmt.Errorf("%s and %s would both land at %s; copy them apart", other, path, landing)
		} else if !taken {
			origins[landing] = path
			if err := s.addTop(path, landing); err != nil {
				return nil, err
			}
		}
	}
	for i := 0; i != len(s.Entries); i++ { // it grows; each folder's entries end up side by side
		if s.Entries[i].is(unix.S_IFDIR) {
			if err := s.addFolder(i); err != nil {
				return nil, err
			}
		}
	}
	return s, nil
}

// absolute is filepath.Abs, but takes ".." as the kernel does: after a link, it
// leads to the parent of the link's target.
func absolute(path string) (string, error) {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = dir + "/" + path
	}
	clean := "/"
	for name := range strings.SplitSeq(path, "/") {
		if info, err := os.Lstat(clean); name == ".." && err == nil && info.Mode()&fs.ModeSymlink != 0 {
			clean, _ = resolve(clean)
		}
		clean = filepath.Join(clean, name)
	}
	return clean, nil
}

// closedAbove returns what a folder and each above it deny to group and others.
func closedAbove(path string) (closed []fs.FileMode) {
	for ; path != "/"; path = filepath.Dir(path) {
		denied := fs.FileMode(0o077)
		if info, err := os.Stat(path); err == nil {
			denied &^= info.Mode()
		}
		closed = append(closed, denied)
	}
	return closed
}

func (s *Source) addTop(path, landing string) error {
	ownPath := landing == path
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return pathError(path, err)
	}
	entry := Entry{Name: ".", Mode: stat.Mode}
	if entry.is(unix.S_IFREG) && !isStage(filepath.Base(path)) {
		entry.Link, _ = os.Readlink(path) // empty unless it is a link
		landing, entry.Name = filepath.Dir(landing), filepath.Base(landing)
	} else if !entry.is(unix.S_IFDIR) {
		return fmt.Errorf("%s: not a file or a folder", path)
	}
	dir := slices.IndexFunc(s.Dirs, func(d Dir) bool { return string(d.Path) == landing })
	if dir < 0 {
		dir, s.Dirs = len(s.Dirs), append(s.Dirs, Dir{Path: []byte(landing)})
		if ownPath {
			s.Dirs[dir].Closed = closedAbove(landing)
		}
	}
	entry.Parent = ^dir
	return s.addEntry(path, entry, &stat)
}

func (s *Source) addFolder(folder int) error {
	names, err := os.ReadDir(s.paths[folder])
	if err != nil {
		return err
	}
	for _, name := range names {
		if isStage(name.Name()) {
			continue
		}
		path := filepath.Join(s.paths[folder], name.Name())
		var stat unix.Stat_t
		if err := unix.Lstat(path, &stat); err != nil {
			return pathError(path, err)
		}
		if err := s.addEntry(path, Entry{Parent: folder, Name: name.Name(), Mode: stat.Mode}, &stat); err != nil {
			return err
		}
	}
	return nil
}

func (s *Source) addEntry(path string, entry Entry, stat *unix.Stat_t) (err error) {
	entry.ModTime = time.Unix(stat.Mtim.Unix())
	switch {
	case len(s.Entries) == MaxEntries:
		return fmt.Errorf("more than %d files; copy them in parts", MaxEntries)
	case entry.is(unix.S_IFLNK):
		entry.Link, err = os.Readlink(path)
	case entry.is(unix.S_IFREG):
		entry.Size = stat.Size
		if err = pathError(path, unix.Access(path, unix.R_OK)); err == nil && stat.Blocks*512 < max(stat.Size, 1) {
			entry.Holes, err = findHoles(path, stat.Size)
		}
	case !entry.is(unix.S_IFDIR):
		s.Skipped = append(s.Skipped, path)
		return nil
	}
	s.add(entry)
	s.paths, s.stamps = append(s.paths, path), append(s.stamps, stampOf(stat))
	return err
}

// findHoles looks into a file that is empty or has fewer blocks than bytes. So
// have those in /proc and /sys, whose sizes are made up.
func findHoles(path string, size int64) ([]Span, error) {
	file, err := openAt(unix.AT_FDCWD, path, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, pathError(path, err)
	}
	defer file.Close()
	if last, _ := file.ReadAt(make([]byte, 2), max(size-1, 0)); int64(last) != min(size, 1) {
		return nil, fmt.Errorf("%s: does not hold the %d bytes that it claims; cp it to a plain file first", path, size)
	}
	var holes []Span
	for at := int64(0); at < size; {
		data := nextData(file, Span{at, size})
		if data.Start > at {
			holes = append(holes, Span{at, data.Start})
		}
		at = data.End
	}
	return holes, nil
}

// nextData returns the first range within a span that is not a hole. It is
// empty, at the span's end, if there is none.
func nextData(file *os.File, within Span) Span {
	start, err := file.Seek(within.Start, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) || start >= within.End {
		return Span{within.End, within.End}
	} else if err != nil {
		return within // this file system does not tell
	}
	end, err := file.Seek(start, unix.SEEK_HOLE)
	if err != nil || end <= start {
		end = within.End
	}
	return Span{start, min(end, within.End)}
}

// Check returns an error if any file has changed since Scan.
func (s *Source) Check() error {
	for i, path := range s.paths {
		var stat unix.Stat_t
		if s.Entries[i].is(unix.S_IFREG) && (unix.Stat(path, &stat) != nil || stampOf(&stat) != s.stamps[i]) {
			return pathError(path, ErrChanged)
		}
	}
	return nil
}

// SourceReader reads a Source's data. Each goroutine needs its own.
type SourceReader struct {
	*Source
	open openFile
}

// Reader returns a new reader, which the caller must close.
func (s *Source) Reader() *SourceReader { return &SourceReader{Source: s} }

// Read fills data from an offset, unless a file in it has changed.
func (r *SourceReader) Read(data []byte, at int64) error {
	for piece := range r.pieces(data, at) {
		path := r.paths[piece.entry]
		file, err := r.open.get(piece.entry, func() (*os.File, error) {
			return openAt(unix.AT_FDCWD, path, unix.O_RDONLY|unix.O_NONBLOCK)
		})
		if err != nil {
			return pathError(path, err)
		}
		_, err = file.ReadAt(piece.data, piece.offset)
		if !unchanged(file, r.stamps[piece.entry]) {
			err = ErrChanged
		}
		if err != nil {
			return pathError(path, err)
		}
	}
	return nil
}

// Close releases the reader's open file.
func (r *SourceReader) Close() error { return r.open.close() }

// pathError returns err, if any, as "path: cause".
func pathError(path string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}
