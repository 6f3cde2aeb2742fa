package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"spoolkit/internal/durable"
	"spoolkit/internal/service"
	"spoolkit/spoold/internal/control"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/settings"
)

// spool is the daemon's folders, which it holds alone and keeps in shape.
type spool struct {
	In, Out, State, Work string
	// Stage is Work, or a folder in OUT if no rename leads from Work to OUT.
	Stage string

	mode   fs.FileMode // of a new IN, OUT or EXE
	locks  []*os.File
	access access // to IN, when last seen
	shared bool
	missed bool // IN was gone at the last look
}

// access says who may write to a folder.
type access struct {
	mode, uid, gid uint32
	acl            string
}

func openSpool(source settings.Source, c *settings.Settings) (*spool, error) {
	s := &spool{In: c.In, Out: c.Out, State: c.State, Work: c.Work, Stage: c.Work, mode: 0o755}
	if source.Dir != "" {
		s.mode = 0o700
	}
	err := cmp.Or(durable.MkdirAll(c.Exe, s.mode), durable.MkdirAll(c.Out, s.mode), durable.MkdirAll(c.In, s.mode),
		durable.MkdirAll(c.State, 0o700))
	if err = cmp.Or(err, s.lock(c.State)); err != nil {
		return nil, err
	}
	if err = s.makeOwn(s.Work); errors.Is(unix.Rename(s.Work+"/.none", s.Out+"/.none"), unix.EXDEV) {
		s.Stage = s.Out + "/.work"
	}
	// Two configurations may differ in state and still name one OUT.
	if err = cmp.Or(err, s.makeOwn(s.Stage), s.lock(s.Stage)); err == nil && source.System() && os.Geteuid() == 0 {
		_ = os.Remove(settings.SystemLink) // without it, users name the spool with -c
		_ = os.Symlink(c.State, settings.SystemLink)
	}
	return s, err
}

func (s *spool) lock(dir string) error {
	lock, err := durable.Lock(dir + "/lock")
	if held, ok := errors.AsType[*durable.LockedError](err); ok {
		return service.WithStatus(service.TryAgain, fmt.Errorf("another spoold, process %d, serves this spool: it holds %s", held.PID, held.Path))
	} else if err == nil {
		s.locks = append(s.locks, lock)
	}
	return err
}

func (s *spool) close() {
	for _, lock := range s.locks {
		lock.Close()
	}
}

// makeOwn makes a work folder, and refuses one that a user has planted.
func (s *spool) makeOwn(dir string) error {
	var stat unix.Stat_t
	if unix.Lstat(dir, &stat) != nil {
		s.access = access{} // so that keep opens it to users again
		return cmp.Or(durable.MkdirAll(filepath.Dir(dir), s.mode), folder.MakeApart(dir))
	} else if os.Geteuid() == 0 && stat.Uid != 0 {
		return fmt.Errorf("%s belongs to uid %d; remove it, or give it to root", dir, stat.Uid)
	}
	return nil
}

// keep makes again what has been removed, and opens the spool to exactly those
// who can write to IN.
func (s *spool) keep(shared bool) error {
	if err := cmp.Or(s.makeOwn(s.Work), s.makeOwn(s.Stage)); err != nil {
		return err
	}
	now, err := accessTo(s.In)
	if errors.Is(err, fs.ErrNotExist) && s.missed && s.access.mode != 0 { // whoever replaces it has had a second
		if os.Mkdir(s.In, 0o700) == nil {
			s.access.grant(s.In, s.access.mode)
		}
	}
	if s.missed = err != nil; s.missed || now == s.access && shared == s.shared {
		return nil // the inbox says what is wrong with IN
	}
	if shared {
		if err := s.share(); err != nil {
			return err
		}
	}
	// Those who can write to a socket can call it.
	now.grant(filepath.Join(s.State, control.SocketName), 0o600|now.mode&0o066)
	s.access, s.shared = now, shared
	return nil
}

// share lets users reach their own files, and no one else's.
func (s *spool) share() error {
	for _, dir := range []string{s.In, s.Out} {
		if info, err := os.Stat(dir); err == nil && info.Mode()&0o022 != 0 {
			_ = os.Chmod(dir, info.Mode()|fs.ModeSticky) // spoold check tells if it is not ours to change
		}
	}
	if os.Geteuid() != 0 {
		return os.Chmod(s.State, 0o711)
	}
	return cmp.Or(os.Chmod(s.State, 0o711), os.Chmod(s.Work, 0o711), os.Chmod(s.Stage, 0o711))
}

func accessTo(path string) (access, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return access{}, err
	}
	a := access{mode: stat.Mode & 0o7777, uid: stat.Uid, gid: stat.Gid}
	if stat.Mode&0o020 != 0 {
		list := make([]byte, 4096)
		size, _ := unix.Getxattr(path, folder.ACL, list)
		a.acl = string(list[:max(0, size)])
	}
	return a, nil
}

// grant gives path the same owner, group and list, as far as this process may.
// A group that cannot be given gets no rights.
func (a access) grant(path string, mode uint32) {
	if unix.Chown(path, int(a.uid), int(a.gid)) != nil && unix.Chown(path, -1, int(a.gid)) != nil && mode&0o002 == 0 {
		mode &^= 0o070
	}
	if _ = unix.Removexattr(path, folder.ACL); a.acl != "" {
		_ = unix.Setxattr(path, folder.ACL, []byte(a.acl), 0)
	}
	_ = unix.Chmod(path, mode)
}
