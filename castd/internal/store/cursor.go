package store

import (
	"os"

	"golang.org/x/sys/unix"
)

// openFolder returns a folder entry, or one of the transfer's own folders, as
// it stands at the destination. It lasts until the next call.
func (c *Cursor) openFolder(entry int) (*os.File, error) {
	if entry < 0 {
		return c.places[^entry].dir, nil
	}
	return c.folder.get(entry, func() (*os.File, error) { return c.walk(entry) })
}

func (c *Cursor) walk(entry int) (*os.File, error) {
	e := &c.Entries[entry]
	if e.Parent < 0 {
		return openAt(fd(c.places[^e.Parent].dir), ".", folderFlags)
	}
	parent, err := c.walk(e.Parent)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	return openAt(fd(parent), e.Name, folderFlags)
}

// openOld returns the file that bears an entry's name at the destination. If
// the source was named by a link and this is that link, it is followed.
func (c *Cursor) openOld(entry int) (*os.File, error) {
	key := entry
	if c.files[entry].state == placed {
		key = ^entry // the name has passed to the new file
	}
	return c.old.get(key, func() (*os.File, error) {
		e := &c.Entries[entry]
		folder, err := c.openFolder(e.Parent)
		if err != nil {
			return nil, err
		}
		if e.Link != "" && sameLink(folder, e) {
			file, _, err := c.roots.open(c.path(entry), readFlags)
			return file, err
		}
		return openAt(fd(folder), e.Name, readFlags)
	})
}

func (c *Cursor) openStaged(entry int) (*os.File, error) {
	return c.new.get(entry, func() (*os.File, error) {
		f := &c.files[entry]
		stage, err := f.place.openStage()
		if err != nil {
			return nil, err
		}
		f.created = true
		return openAt(fd(stage), f.stagedName(), unix.O_RDWR|unix.O_CREAT|unix.O_NOFOLLOW)
	})
}

func (c *Cursor) readOld(p piece) error {
	file, err := c.openOld(p.entry)
	if err == nil {
		_, err = file.ReadAt(p.data, p.offset)
	}
	return err
}

func (c *Cursor) readStaged(p piece) error {
	file, err := c.openStaged(p.entry)
	if err == nil {
		_, err = file.ReadAt(p.data, p.offset)
	}
	return err
}

func (c *Cursor) writeStaged(p piece) error {
	file, err := c.openStaged(p.entry)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(p.data, p.offset)
	if end := p.offset + int64(len(p.data)); end/writeBack > p.offset/writeBack {
		start := max(0, end/writeBack-2) * writeBack // the other lane may have been behind
		_ = unix.SyncFileRange(fd(file), start, end/writeBack*writeBack-start, unix.SYNC_FILE_RANGE_WRITE)
	}
	return err
}
