package store

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Flags for names at a destination, where a link is never followed and a pipe
// never waited for.
const (
	readFlags   = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK
	folderFlags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_DIRECTORY
)

// openAt opens one name in an open folder. Unlike os.Root, it neither follows
// a link that stays inside, nor walks the whole path again for each file.
func openAt(folder int, name string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Openat(folder, name, flags|unix.O_CLOEXEC, 0o600)
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, err
		}
	}
}

func fd(file *os.File) int { return int(file.Fd()) }

func unchanged(file *os.File, since stamp) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd(file), &stat) == nil && stampOf(&stat) == since
}

// openFile keeps the last entry that was used open.
type openFile struct {
	entry int
	file  *os.File
}

func (o *openFile) get(entry int, open func() (*os.File, error)) (*os.File, error) {
	if o.file != nil && o.entry == entry {
		return o.file, nil
	}
	if err := o.close(); err != nil { // NFS tells of a failed write here
		return nil, err
	}
	file, err := open()
	if err == nil {
		o.entry, o.file = entry, file
	}
	return file, err
}

func (o *openFile) close() (err error) {
	if o.file != nil {
		err, o.file = o.file.Close(), nil
	}
	return err
}
