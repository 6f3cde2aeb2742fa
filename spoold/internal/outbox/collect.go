package outbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"spoolkit/internal/identity"
	"spoolkit/spoold/internal/folder"
)

// MaxCarried is the most output that rides in the queue's journal, where it
// shares a sync with other jobs. Anything larger is synced where it lies.
const MaxCarried = 8 << 10

// Suffixes of a run's files in the work folder. Res, Dir and Log are also
// those of results.
const (
	Res   = ".res"   // standard output, until the job's own OUT takes its place
	Err   = ".err"   // standard error
	Dir   = ".d"     // the working directory
	Log   = ".log"   // made last
	Stdin = ".in"    // a copy for a remote rank 0
	Shell = ".sh"    // a script
	Nodes = ".nodes" // a script's PBS_NODEFILE
)

// Site says where a run's files lie and whose they are.
type Site struct {
	Work  string        // the folder that the hosts share
	Stage string        // Work, or a folder on OUT's file system if Work is on another
	Stem  string        // what the names of the run's files start with
	Owner identity.User // gets the results
	RunAs identity.User
	Mode  uint32 // of result files
}

// Path returns the path of one of the run's files.
func (s *Site) Path(suffix string) string { return s.Work + "/" + s.Stem + suffix }

// Result is a finished run, ready to publish: either it carries all its
// output, or its files are staged and synced. On a full disk it carries the log
// even so, so that the files which fill the disk can be shown to their owner.
type Result struct {
	Record  Record `json:"record"`
	Staged  bool   `json:"staged,omitempty"`
	Logless bool   `json:"logless,omitempty"` // staged, but for the log
	Stdout  []byte `json:"stdout,omitempty"`
	Stderr  []byte `json:"stderr,omitempty"`
	Copied  bool   `json:"copied,omitempty"`  // Stdout and Stderr are files in Work too
	Started bool   `json:"started,omitempty"` // without a start there is only a log
}

// Collect turns what a run left into its result. No process of the run may be
// left. It can be called again after a failure or a crash at any point.
func (s *Site) Collect(record Record) (Result, error) {
	result := Result{Record: record, Started: true}
	work, err := folder.Open(s.Work)
	if err != nil {
		return result, err
	}
	defer work.Close()
	if work.RemoveEmpty(s.Stem+Dir) != nil {
		if err := s.takeOUT(work); err != nil {
			return result, err
		}
		result.Staged = work.RemoveEmpty(s.Stem+Dir) != nil
	}
	// A copy may have got as far as removing its source.
	if _, err := os.Lstat(s.Stage + "/" + s.Stem + Log); s.Stage != s.Work && err == nil {
		result.Staged = true
	}
	var fitsOut, fitsErr bool
	result.Stdout, fitsOut = carry(work, s.Stem+Res)
	result.Stderr, fitsErr = carry(work, s.Stem+Err)
	if result.Copied = !result.Staged && fitsOut && fitsErr; result.Copied {
		return result, nil
	}
	stderr := result.Stderr
	result.Staged, result.Stdout, result.Stderr = true, nil, nil
	if err = s.stage(work, &record); !folder.NoRoom(err) || s.Stage != s.Work {
		return result, err
	}
	if result.Logless, result.Stderr, err = true, stderr, work.Remove(s.Stem+Log); err == nil && !fitsErr {
		result.Stderr, err = []byte("The disk was full, so standard error is the file stderr among the job's files.\n"), s.setErrAside(work)
	}
	if err == nil && !work.Has(s.Stem+Res) {
		err = work.Write(s.Stem+Res, nil, s.Mode, s.Owner)
	}
	return result, cmp.Or(err, work.SyncAll())
}

func (s *Site) setErrAside(work folder.Folder) error {
	dir, _, err := work.Ensure(s.Stem+Dir, 0o700, s.Owner)
	if err != nil {
		return err
	}
	defer dir.Close()
	_, err = work.Keep(s.Stem+Err, dir, "stderr")
	return err
}

func carry(work folder.Folder, name string) (data []byte, fits bool) {
	file, stat, err := work.Read(name)
	if err != nil {
		return nil, errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	if stat.Size > MaxCarried {
		return nil, false
	}
	data = make([]byte, stat.Size)
	_, err = io.ReadFull(file, data)
	return data, err == nil
}

// takeOUT makes the file OUT the result, and keeps standard output beside the
// job's other files. An OUT that is a link or a pipe is just another file.
func (s *Site) takeOUT(work folder.Folder) error {
	_ = unix.Chmod(s.Path(Dir), 0o700) // the job may have shut us out; if not, Sub says why
	dir, err := work.Sub(s.Stem + Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if s.Owner.UID != s.RunAs.UID && os.Geteuid() == 0 {
		if err := s.handOver(dir); err != nil {
			return err
		}
	}
	genuine := func(stat unix.Stat_t, err error) bool {
		uid := int(stat.Uid)
		return err == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Nlink == 1 && (uid == s.Owner.UID || os.Geteuid() != 0)
	}
	if !genuine(dir.Stat("OUT")) {
		return nil
	}
	if _, err := work.Keep(s.Stem+Res, dir, "stdout"); folder.Absent(err) != nil {
		return err
	}
	if err := dir.Move("OUT", work, s.Stem+Res); err != nil {
		return folder.Absent(err)
	}
	// Only now can the owner's other processes no longer swap it.
	if !genuine(work.Stat(s.Stem + Res)) {
		_, err := work.Keep(s.Stem+Res, dir, "OUT")
		return err
	}
	return unix.Chmod(s.Path(Res), s.Mode)
}

// handOver gives the owner what another account wrote for it. A file with
// several links may be someone else's too, so it stays as it is.
func (s *Site) handOver(dir folder.Folder) error {
	root, err := os.OpenRoot(dir.Short(""))
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return folder.Absent(err)
		}
		file, err := root.OpenFile(path, unix.O_PATH, 0)
		if err != nil {
			return nil // a link that leads out or nowhere has nothing to give
		}
		defer file.Close()
		var stat unix.Stat_t
		if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
			return err
		}
		if int(stat.Uid) != s.RunAs.UID || stat.Nlink > 1 && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			return nil
		}
		return s.Owner.Give(int(file.Fd()))
	})
}

// stage puts the result's files on OUT's file system and syncs them.
func (s *Site) stage(work folder.Folder, record *Record) error {
	stage, err := folder.Open(s.Stage)
	if err != nil {
		return err
	}
	defer stage.Close()
	if s.Stage != s.Work {
		if err := cmp.Or(s.copyOver(work, stage, Res), s.copyOver(work, stage, Dir)); err != nil {
			return cmp.Or(err, s.unstage(work, stage))
		}
	}
	if !stage.Has(s.Stem + Res) {
		if err := stage.Write(s.Stem+Res, nil, s.Mode, s.Owner); err != nil {
			return err
		}
	}
	if err := s.writeLog(work, stage, record); err != nil {
		return err
	}
	if stage.Has(s.Stem + Dir) {
		err = stage.SyncAll()
	} else {
		err = cmp.Or(syncFile(stage, s.Stem+Res), syncFile(stage, s.Stem+Log), stage.Sync())
	}
	if err != nil || s.Stage == s.Work {
		return err
	}
	// The rename comes first, so that half a tree is never copied over a whole one.
	if work.Move(s.Stem+Dir, work, s.Stem+".copied") == nil {
		_ = os.RemoveAll(s.Path(".copied")) // what cannot be removed is only litter
	}
	return work.Remove(s.Stem + Res)
}

// unstage removes copies that failed, which may be what fills OUT's disk.
func (s *Site) unstage(work, stage folder.Folder) (err error) {
	for _, name := range []string{s.Stem + Res, s.Stem + Dir} {
		if work.Has(name) {
			err = cmp.Or(err, os.RemoveAll(stage.Join(name)))
		}
	}
	return err
}

func (s *Site) copyOver(work, stage folder.Folder, suffix string) error {
	name := s.Stem + suffix
	if !work.Has(name) {
		return nil
	}
	err := os.RemoveAll(stage.Join(name))
	if err == nil && suffix == Res {
		err = stage.Write(name, nil, s.Mode, s.Owner)
	} else if err == nil {
		var made folder.Folder
		if made, err = stage.Make(name, 0o700, s.Owner); err == nil {
			made.Close()
		}
	}
	if err != nil {
		return err
	}
	return s.Owner.Do(func() error {
		_ = filepath.WalkDir(work.Join(name), unlock) // what stays locked fails the copy
		return folder.CopyTree(context.Background(), work.Join(name), stage.Join(name))
	})
}

// unlock gives the owner back the right to read a file, or to empty a folder.
func unlock(path string, entry fs.DirEntry, err error) error {
	if err != nil {
		return err
	}
	needed := map[fs.FileMode]fs.FileMode{0: 0o400, fs.ModeDir: 0o700}[entry.Type()]
	if info, err := entry.Info(); err == nil && info.Mode()&needed != needed {
		return os.Chmod(path, info.Mode()|needed)
	}
	return nil
}

func (s *Site) writeLog(work, stage folder.Folder, record *Record) error {
	log, err := stage.Create(s.Stem+Log, s.Mode, s.Owner)
	if err != nil {
		return err
	}
	_, err = log.Write(record.Head())
	if stderr, _, absent := work.Read(s.Stem + Err); absent == nil {
		_, unread := io.Copy(log, stderr)
		err = cmp.Or(err, unread, stderr.Close())
	}
	return cmp.Or(err, log.Close())
}

func syncFile(dir folder.Folder, name string) error {
	file, _, err := dir.Read(name)
	if err != nil {
		return err
	}
	return cmp.Or(file.Sync(), file.Close())
}
