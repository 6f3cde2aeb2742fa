package store

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"spoolkit/internal/durable"
)

// fewEntries or fewer are synced one by one. For more, it is quicker to sync
// their file system.
const fewEntries = 32

// Commit puts the files in place, durably, once all their data is stored and
// undisturbed. If ctx ends first, either nothing has changed or Commit
// goes on to its end.
func (t *Target) Commit(ctx context.Context) error {
	c := t.Cursor()
	defer c.Close()
	for entry := range t.Entries {
		if err := errors.Join(c.finish(entry), ctx.Err()); err != nil {
			return err
		}
	}
	if err := errors.Join(c.Close(), t.syncMany(), ctx.Err()); err != nil {
		return err
	}
	for entry := range t.Entries {
		if err := c.put(entry); err != nil {
			return err
		}
	}
	for _, place := range t.places {
		if err := place.removeStages(); err != nil {
			return pathError(place.path, err)
		}
		place.readOnly = 0
	}
	for entry := len(t.Entries) - 1; entry >= 0; entry-- { // a folder's mode may shut us out of it
		if err := c.finishFolder(entry); err != nil {
			return pathError(t.path(entry), err)
		}
	}
	return errors.Join(t.syncMany(), t.syncPlaces())
}

// finish gives a staged file or link its final form, and syncs a file.
func (c *Cursor) finish(entry int) error {
	e := &c.Entries[entry]
	if e.is(unix.S_IFDIR) {
		return nil
	}
	c.Work.Add(1)
	return c.with(entry, func(f *file) error {
		switch {
		case f.state == staged && e.is(unix.S_IFLNK):
			stage := fd(f.place.stage)
			_ = unix.Unlinkat(stage, f.stagedName(), 0) // an earlier attempt's
			return errors.Join(unix.Symlinkat(e.Link, stage, f.stagedName()), setTime(stage, f.stagedName(), e))
		case f.state == staged:
			return c.finishStaged(entry)
		case e.is(unix.S_IFLNK) || len(c.Entries) > fewEntries:
			return nil
		}
		old, err := c.openOld(entry)
		if err != nil {
			return err
		}
		return c.syncFew(old)
	})
}

func (c *Cursor) finishStaged(entry int) error {
	f, e := &c.files[entry], &c.Entries[entry]
	var file *os.File
	if !f.created || f.partial || e.Holes != nil || len(c.Entries) <= fewEntries {
		var err error
		if file, err = c.openStaged(entry); err != nil {
			return err
		}
		if err := file.Truncate(e.Size); err != nil {
			return err
		}
	}
	stage, name := fd(f.place.stage), f.stagedName()
	return errors.Join(unix.Fchmodat(stage, name, e.permissions(), 0), setTime(stage, name, e), c.syncFew(file))
}

func setTime(folder int, name string, e *Entry) error {
	mtime, err := unix.TimeToTimespec(e.ModTime)
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(folder, name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, mtime}, unix.AT_SYMLINK_NOFOLLOW)
}

// put makes a folder, or renames a staged file or link into place.
func (c *Cursor) put(entry int) error {
	f, e := &c.files[entry], &c.Entries[entry]
	f.mu.Lock()
	defer f.mu.Unlock()
	c.Work.Add(1)
	if f.state == trusted {
		return nil
	}
	folder, err := c.openFolder(e.Parent)
	if err != nil {
		return pathError(c.path(entry), err)
	}
	change := func() error { return makeFolder(folder, e) }
	if !e.is(unix.S_IFDIR) {
		change = func() error { return rename(f.place.stage, f.stagedName(), folder, e) }
	}
	if err := insist(folder, e.Parent >= 0, change); err != nil {
		return pathError(c.path(entry), err)
	}
	f.state = placed
	return nil
}

// makeFolder leaves a folder that is open to no one whom the source's is not.
func makeFolder(parent *os.File, e *Entry) error {
	var stat unix.Stat_t
	mode := e.permissions() | 0o700
	if unix.Fstatat(fd(parent), e.Name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		if err := unix.Unlinkat(fd(parent), e.Name, 0); errors.Is(err, unix.EACCES) {
			return err
		}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		if err := unix.Mkdirat(fd(parent), e.Name, mode); !errors.Is(err, unix.EEXIST) { // a host that shares it was first
			return err
		}
	}
	if stat.Mode&0o077&^mode == 0 {
		return nil
	}
	folder, err := openAt(fd(parent), e.Name, folderFlags)
	if err != nil {
		return err
	}
	defer folder.Close()
	return unix.Fchmod(fd(folder), mode)
}

// rename moves a finished file or link from the stage to its folder.
func rename(stage *os.File, name string, folder *os.File, e *Entry) error {
	err := unix.Renameat(fd(stage), name, fd(folder), e.Name)
	if !errors.Is(err, unix.EXDEV) {
		return err
	}
	// Another file system is mounted within the destination.
	beside := ".castd-" + rand.Text()
	if e.is(unix.S_IFLNK) {
		err = errors.Join(unix.Symlinkat(e.Link, fd(folder), beside), setTime(fd(folder), beside, e))
	} else {
		err = copyFile(stage, name, folder, beside, e)
	}
	if err == nil {
		err = unix.Renameat(fd(folder), beside, fd(folder), e.Name)
	}
	if err != nil {
		_ = unix.Unlinkat(fd(folder), beside, 0)
		return err
	}
	return folder.Sync()
}

func copyFile(stage *os.File, name string, folder *os.File, newName string, e *Entry) error {
	from, err := openAt(fd(stage), name, readFlags)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := openAt(fd(folder), newName, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return err
	}
	for span := range e.data {
		if _, err = io.Copy(io.NewOffsetWriter(to, span.Start), io.NewSectionReader(from, span.Start, span.End-span.Start)); err != nil {
			break
		}
	}
	return errors.Join(err, to.Truncate(e.Size), unix.Fchmod(fd(to), e.permissions()), setTime(fd(folder), newName, e), to.Sync(), to.Close())
}

// finishFolder gives a folder its mode and time, now that it is filled.
func (c *Cursor) finishFolder(entry int) error {
	e := &c.Entries[entry]
	if !e.is(unix.S_IFDIR) {
		return nil
	}
	c.Work.Add(1)
	folder, err := c.openFolder(entry)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd(folder), &stat)
	if err == nil && !sameTime(&stat, e) {
		err = setTime(fd(folder), ".", e)
	}
	if err == nil && !sameMode(&stat, e) {
		err = unix.Fchmod(fd(folder), e.permissions())
	}
	return errors.Join(err, c.syncFew(folder))
}

func (t *Target) syncFew(file *os.File) error {
	if len(t.Entries) > fewEntries {
		return nil
	}
	return ignoreReadOnly(file.Sync())
}

func (t *Target) syncMany() error {
	if len(t.Entries) <= fewEntries {
		return nil
	}
	for _, place := range t.places {
		if err := unix.Syncfs(fd(place.dir)); err != nil {
			return pathError(place.path, err)
		}
	}
	return nil
}

// syncPlaces makes the transfer's own folders durable, and the way to them.
func (t *Target) syncPlaces() error {
	for _, place := range t.places {
		err := ignoreReadOnly(place.dir.Sync())
		for _, made := range place.made {
			err = errors.Join(err, durable.SyncDir(filepath.Dir(made)))
		}
		if place.made = nil; err != nil {
			return pathError(place.path, err)
		}
	}
	return nil
}

// ignoreReadOnly forgives a file system that has no sync to offer.
func ignoreReadOnly(err error) error {
	if errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}
