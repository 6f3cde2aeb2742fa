package folder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// copyStride is how much is copied between looks at the context.
const copyStride = 64 << 20

// CopyTree copies a file or a folder with its modes, times, holes and symbolic
// links. It trusts paths, so call it with the rights of whoever controls them.
// Pipes, sockets and devices inside a folder hold no data and are left out.
func CopyTree(ctx context.Context, from, to string) error {
	from, err := filepath.EvalSymlinks(from)
	if err != nil {
		return err
	}
	var top fs.FileInfo
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		target := to + path[len(from):]
		switch {
		case info.IsDir() && top != nil && os.SameFile(info, top):
			return fmt.Errorf("%s holds the folder that it would be copied to", from)
		case info.IsDir():
			if err = os.MkdirAll(target, info.Mode().Perm()|0o700); err == nil && top == nil {
				top, err = os.Stat(target)
			}
			return err
		case info.Mode()&fs.ModeSymlink != 0:
			link, err := os.Readlink(path)
			if err != nil {
				return err
			}
			return os.Symlink(link, target)
		case info.Mode().IsRegular() || path == from:
			return copyFile(ctx, path, target)
		}
		return nil
	})
}

func copyFile(ctx context.Context, from, to string) error {
	source, info, err := OpenPlain(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, info.Mode().Perm())
	if err != nil {
		return err
	}
	for at := int64(0); err == nil && at < info.Size(); err = cmp.Or(err, ctx.Err()) {
		at, err = copyStretch(target, source, at, info.Size())
	}
	if err == nil {
		err = cmp.Or(target.Truncate(info.Size()), os.Chtimes(to, info.ModTime(), info.ModTime()))
	}
	return cmp.Or(err, target.Close())
}

// copyStretch copies the first data from an offset on, and returns where it stopped.
func copyStretch(target, source *os.File, from, size int64) (int64, error) {
	from, err := source.Seek(from, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size, nil
	}
	hole, noHole := source.Seek(from, unix.SEEK_HOLE)
	_, stuck := source.Seek(from, io.SeekStart)
	if err = cmp.Or(err, noHole, stuck); err == nil {
		_, err = target.Seek(from, io.SeekStart)
	}
	if err != nil {
		return from, err
	}
	count, err := io.CopyN(target, source, min(hole-from, copyStride))
	return from + count, err
}

// OpenPlain opens a plain file by its path, and never blocks on anything else.
// Nothing in /proc counts, since /proc/self is open whatever the caller's rights.
func OpenPlain(path string) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	var system unix.Statfs_t
	info, err := file.Stat()
	if err = cmp.Or(err, unix.Fstatfs(int(file.Fd()), &system)); err == nil && !info.Mode().IsRegular() {
		err = fault("open", path, ErrNotPlain)
	} else if system.Type == unix.PROC_SUPER_MAGIC {
		err = fault("open", path, errors.New("a job must open files in /proc by itself"))
	}
	if err != nil {
		return nil, nil, cmp.Or(err, file.Close())
	}
	return file, info, nil
}
