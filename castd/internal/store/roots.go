package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Roots are the folders that a host may write below. Nil means anywhere that
// its user may.
type Roots []string

var errOutside = errors.New("outside the daemon's roots")

// tree is the whole file system, or what lies below one root.
type tree interface {
	OpenFile(name string, flags int, mode fs.FileMode) (*os.File, error)
	MkdirAll(name string, mode fs.FileMode) error
	Close() error
}

type anywhere struct{}

func (anywhere) OpenFile(name string, flags int, mode fs.FileMode) (*os.File, error) {
	return os.OpenFile(name, flags, mode)
}
func (anywhere) MkdirAll(name string, mode fs.FileMode) error { return os.MkdirAll(name, mode) }
func (anywhere) Close() error                                 { return nil }

// open opens an absolute path. If flags ask for a folder, it is made if need
// be, and made lists the new folders. Both it and closed, the permissions to
// withhold from each, start at the innermost.
func (r Roots) open(path string, flags int, closed ...fs.FileMode) (file *os.File, made []string, err error) {
	if !filepath.IsAbs(path) {
		return nil, nil, errors.New("not an absolute path")
	}
	path, missing := resolve(filepath.Clean(path))
	within, name, err := r.confine(path)
	if err != nil {
		return nil, nil, err
	}
	defer within.Close()
	for up := len(missing) - 1; up >= 0 && flags&unix.O_DIRECTORY != 0; up-- {
		mode := fs.FileMode(0o755)
		if up < len(closed) {
			mode &^= closed[up] & 0o077
		}
		if err := within.MkdirAll(filepath.Join(name, strings.Repeat("../", up)), mode); err != nil {
			return nil, nil, err
		}
		made = missing
	}
	file, err = within.OpenFile(name, flags, 0)
	return file, made, err
}

// confine returns the root that holds path, and the name to use within it.
// From there on os.Root keeps a link that appears meanwhile from leading out.
func (r Roots) confine(path string) (tree, string, error) {
	if r == nil {
		return anywhere{}, path, nil
	}
	for _, root := range r {
		root, _ = resolve(root)
		if name, err := filepath.Rel(root, path); err == nil && filepath.IsLocal(name) {
			within, err := os.OpenRoot(root)
			return within, name, err
		}
	}
	return nil, "", errOutside
}

// resolve follows the links in as much of path as exists. It also returns the
// paths that do not, innermost first.
func resolve(path string) (resolved string, missing []string) {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved, nil
	} else if path == filepath.Dir(path) {
		return path, nil
	}
	parent, missing := resolve(filepath.Dir(path))
	resolved = filepath.Join(parent, filepath.Base(path))
	return resolved, append([]string{resolved}, missing...)
}
