package store

import (
	"bytes"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// examine looks, once, at what stands in a file's or a link's way.
func (c *Cursor) examine(entry int) error {
	f, e := &c.files[entry], &c.Entries[entry]
	if f.state != unseen {
		return nil
	}
	if e.Parent >= 0 && c.absent == &c.files[e.Parent] {
		return c.stageEntry(f)
	}
	var stat unix.Stat_t
	folder, err := c.openFolder(e.Parent)
	if err == nil {
		err = unix.Fstatat(fd(folder), e.Name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	} else {
		c.absent = &c.files[e.Parent]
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
		if errors.Is(err, unix.EACCES) && looksRight(&stat, e) && int(stat.Uid) != os.Geteuid() {
			return errors.New("another user's, and unreadable; it may be the source, so it stays")
		}
		f.hasOld = err == nil && unix.Fstat(fd(old), &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG
		if f.hasOld && looksRight(&stat, e) && c.zeroIn(old, e.Holes) {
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
		c.disturbed.Store(true)
	}
	return nil
}

// Disturbed reports whether, since the last call, a file that this host relies
// on was replaced by one that looks as right. A host that shares the folder does
// that. What was verified must then be read again.
func (t *Target) Disturbed() (bool, error) {
	c := t.Cursor()
	defer c.Close()
	for entry := range t.Entries {
		if !t.Entries[entry].is(unix.S_IFREG) {
			continue
		}
		if err := c.with(entry, func(f *file) error { return c.restamp(entry, f) }); err != nil {
			return false, err
		}
	}
	return t.disturbed.Swap(false), nil
}

func (c *Cursor) restamp(entry int, f *file) error {
	if f.state != trusted {
		return nil
	}
	c.Work.Add(1)
	var stat unix.Stat_t
	old, err := c.openOld(entry)
	if err != nil || unix.Fstat(fd(old), &stat) != nil {
		return ErrChanged
	} else if stampOf(&stat) == f.old {
		return nil
	} else if e := &c.Entries[entry]; !looksRight(&stat, e) || !c.zeroIn(old, e.Holes) {
		return ErrChanged
	}
	f.old = stampOf(&stat)
	c.disturbed.Store(true)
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
		if _, err := file.ReadAt(data, span.Start); err == io.EOF {
			return ErrChanged
		} else if err != nil {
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

func looksRight(stat *unix.Stat_t, e *Entry) bool {
	return stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Size == e.Size && sameTime(stat, e) && sameMode(stat, e)
}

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
