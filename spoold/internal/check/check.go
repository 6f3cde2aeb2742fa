// Package check tests a spool's set-up without starting anything, and names
// the cure for each fault.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"spoolkit/internal/identity"
	"spoolkit/spoold/internal/accounts"
	"spoolkit/spoold/internal/cluster"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/inbox"
	"spoolkit/spoold/internal/launch"
	"spoolkit/spoold/internal/settings"
)

// Level says how much a finding matters.
type Level string

// A Note keeps some jobs from running, and a Fault may keep all.
const (
	OK    Level = "ok"
	Note  Level = "note"
	Fault Level = "FAULT"
)

// Finding is one thing that was checked.
type Finding struct {
	Level   Level  `json:"level"`
	Subject string `json:"subject"`
	Message string `json:"message"`
}

type findings []Finding

func (f *findings) add(level Level, subject, format string, args ...any) {
	*f = append(*f, Finding{level, subject, fmt.Sprintf(format, args...)})
}

// judge adds a fault, or with none that all is well.
func (f *findings) judge(subject, well string, err error) {
	if err != nil {
		f.add(Fault, subject, "%v", err)
	} else {
		f.add(OK, subject, "%s", well)
	}
}

// spool is what the checks share.
type spool struct {
	*settings.Settings
	findings
	shared    bool
	user      identity.User // whom hosts are probed as
	launchers []launch.Launcher
}

// Run checks a spool as the user who calls it, who should be the daemon's.
func Run(ctx context.Context, source settings.Source, c *settings.Settings) []Finding {
	s := &spool{Settings: c, shared: inbox.New(c.In, c.Database != nil).Shared()}
	s.checkFile(source.Path())
	var err error
	s.user, err = c.Deputy(s.shared)
	if s.judge("account", "hosts are probed as "+s.user.Name, err); err != nil {
		s.user = identity.Self()
	}
	for _, dir := range [][2]string{{"in", c.In}, {"out", c.Out}, {"exe", c.Exe}, {"state", c.State}, {"work", c.Work}} {
		well, err := s.checkFolder(dir[0], dir[1])
		s.judge(dir[0], well, err)
	}
	for launcher := range launch.Installed(c.Mpiexec, os.Getenv("PATH")) {
		if !slices.ContainsFunc(s.launchers, func(l launch.Launcher) bool { return l.Family == launcher.Family }) {
			s.launchers = append(s.launchers, launcher)
			s.add(OK, "mpi", "%s is %s's", launcher.Path, launcher.Family)
		}
	}
	if len(s.launchers) == 0 {
		s.add(Fault, "mpi", "no mpiexec was found, so only jobs of one rank can run; install mpich or openmpi-bin")
	} else if c.Mpiexec != "" && filepath.Base(s.launchers[0].Path) != filepath.Base(c.Mpiexec) || filepath.IsAbs(c.Mpiexec) && s.launchers[0].Path != c.Mpiexec {
		s.add(Fault, "mpi", "%s is missing, or is neither MPICH's nor Open MPI's launcher; mend mpiexec in the configuration", c.Mpiexec)
	}
	if hosts, err := cluster.Load(c.Hosts, c.Original); err != nil {
		s.judge("hosts", "", err)
	} else {
		s.checkHosts(ctx, hosts)
	}
	if c.Database != nil {
		db, err := accounts.Open(*c.Database)
		if err == nil {
			err = cmp.Or(db.Ping(ctx), db.Close())
		}
		s.judge("database", "it answers, and its tables are right", err)
	}
	return s.findings
}

func (s *spool) checkFile(path string) {
	well := path
	if _, err := os.Stat(path); err != nil {
		well = "the defaults, since there is no " + path
	}
	if s.add(OK, "configuration", "%s", well); s.Exposed(path) != "" {
		s.add(Note, "configuration", "others can read the database's password in %s; spoold will run chmod 600 on it", s.Exposed(path))
	}
}

func (s *spool) checkFolder(key, path string) (string, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		parent := filepath.Dir(path)
		for ; errors.Is(unix.Access(parent, unix.F_OK), unix.ENOENT); parent = filepath.Dir(parent) {
		}
		if err := unix.Access(parent, unix.W_OK|unix.X_OK); err != nil {
			return "", fmt.Errorf("%s is missing, and cannot be made: %w; make it for %s", path, err, identity.Self().Name)
		}
		return path + " will be made", nil
	} else if err != nil {
		return "", err
	} else if !info.IsDir() {
		return "", fmt.Errorf("%s is not a folder; move it away", path)
	}
	switch open := info.Mode()&0o002 != 0; {
	case key != "exe" && unix.Access(path, unix.R_OK|unix.W_OK|unix.X_OK) != nil:
		return "", fmt.Errorf("%s cannot write to %s; run spoold, and this check, as its owner", identity.Self().Name, path)
	case key != "exe" && folder.Room(path, folder.MinRoom) != nil:
		return "", fmt.Errorf("the disk under %s is full; make room", path)
	case open && (key == "state" || key == "work"):
		return "", fmt.Errorf("anyone can write to %s; run chmod o-w on it", path)
	case open && info.Mode()&fs.ModeSticky == 0:
		s.add(Note, key, "users can replace each other's files in %s; run chmod +t on it", path)
	case s.shared && (key == "out" || key == "exe") && s.user.Do(func() error { _, err := os.Stat(path + "/."); return err }) != nil:
		return "", fmt.Errorf("%s cannot enter %s; run chmod a+x on it and on the folders above", s.user.Name, path)
	}
	return path, nil
}
