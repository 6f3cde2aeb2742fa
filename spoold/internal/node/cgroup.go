package node

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

var ownCgroup = sync.OnceValue(func() string {
	mounts, _ := os.ReadFile("/proc/self/mounts")
	groups, _ := os.ReadFile("/proc/self/cgroup")
	_, own, found := strings.Cut("\n"+string(groups), "\n0::")
	for line := range strings.Lines(string(mounts)) {
		if fields := strings.Fields(line); found && len(fields) > 2 && fields[2] == "cgroup2" {
			return filepath.Join(fields[1], strings.TrimSpace(own))
		}
	}
	return ""
})

// CgroupPath returns where a cgroup of that name would lie below this
// process's own, or "" on a machine without them.
func CgroupPath(name string) string {
	if ownCgroup() == "" {
		return ""
	}
	return filepath.Join(ownCgroup(), "spoold-"+name)
}

// openCgroup makes a cgroup and returns its descriptor, or -1 if we may not.
func openCgroup(path string) int {
	if path == "" || os.Mkdir(path, 0o755) != nil {
		return -1
	}
	fd, _ := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return fd
}

// RemoveCgroup kills all that is in a cgroup, at one stroke, and removes it.
func RemoveCgroup(path string) {
	if path == "" || !errors.Is(unix.Rmdir(path), unix.EBUSY) {
		return
	}
	if os.WriteFile(path+"/cgroup.kill", []byte("1"), 0) != nil {
		return // before Linux 5.14; the caller kills one by one
	}
	for pause := time.Millisecond; pause < time.Second && errors.Is(unix.Rmdir(path), unix.EBUSY); pause *= 2 {
		time.Sleep(pause)
	}
}
