package main

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"syscall"

	"spoolkit/internal/durable"
	"spoolkit/internal/service"
	"spoolkit/timeserverd/internal/paxos"
)

const folderVersion = 1

// charter is DIR/cluster.json, by which other commands, and later runs, find
// the cluster that -d DIR started.
type charter struct {
	Version int
	Peers   []paxos.Member // the founders
	Remote  bool           // they were started with --hosts
	Port    int
	Listen  string
}

func charterPath(dir string) string { return filepath.Join(dir, "cluster.json") }

// loadFolder returns the cluster in dir. If there is none, the error is
// fs.ErrNotExist, and the setup says where a new one's files go.
func loadFolder(dir string) (s setup, err error) {
	if s.State, err = filepath.Abs(dir); err != nil {
		return s, err
	}
	s.Key = filepath.Join(s.State, "timeserverd.key")
	var c charter
	if data, err := os.ReadFile(charterPath(dir)); errors.Is(err, fs.ErrPermission) {
		return s, service.WithStatus(service.Denied, err)
	} else if err != nil {
		return s, failf(service.Unavailable, "no cluster in %s (%w); start one with timeserverd -d %[1]s", dir, errors.Unwrap(err))
	} else if json.Unmarshal(data, &c) != nil || c.Version != folderVersion || len(c.Peers) == 0 {
		return s, failf(service.BadConfig, "%s is damaged, or is not of format %d", charterPath(dir), folderVersion)
	}
	if s.peers, s.Port, s.Listen = c.Peers, c.Port, c.Listen; !c.Remote {
		s.sockets = s.State
	}
	return s, nil
}

func (s setup) saveFolder(listen string) error {
	data, err := json.Marshal(charter{folderVersion, s.peers, s.sockets == "", s.Port, listen})
	if err != nil {
		return err
	}
	return durable.WriteFile(charterPath(s.State), append(data, '\n'), 0o644)
}

// makePrivate makes a folder if it is absent, and refuses one that someone
// else can change: whoever can replace a key or a log can run commands.
func makePrivate(dir string) error {
	if err := durable.MkdirAll(dir, 0o700); err != nil {
		return service.WithStatus(service.IOError, err)
	}
	return checkPrivate(dir)
}

func checkPrivate(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	switch owner := info.Sys().(*syscall.Stat_t); {
	case !info.IsDir():
		return failf(service.BadConfig, "%s is not a folder", dir)
	case int(owner.Uid) != os.Geteuid():
		return failf(service.Denied, "%s belongs to another user; choose a folder of your own", dir)
	case info.Mode()&0o002 != 0, info.Mode()&0o020 != 0 && (int(owner.Gid) != os.Getegid() || !hasPrivateGroup()):
		return failf(service.Denied, "others can write to %s; choose a new folder, or chmod go-w it", dir)
	}
	return nil
}

func hasPrivateGroup() bool {
	self, err := user.Current()
	if err != nil {
		return false
	}
	group, err := user.LookupGroupId(self.Gid)
	return err == nil && group.Name == self.Username
}

func lockPath(dir string) string { return filepath.Join(dir, "lock") }

// claim makes this process the only daemon in a state folder.
func claim(dir string) (*os.File, error) {
	if err := makePrivate(dir); err != nil {
		return nil, err
	}
	lock, err := durable.Lock(lockPath(dir))
	if rival, locked := errors.AsType[*durable.LockedError](err); locked {
		return nil, failf(service.TryAgain, "timeserverd already runs in %s, as process %d", dir, rival.PID)
	}
	return lock, service.WithStatus(service.IOError, err)
}
