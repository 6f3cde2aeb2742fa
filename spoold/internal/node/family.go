package node

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// family is this process's descendants. The process adopts their orphans, so
// none can leave by detaching.
type family struct {
	born chan struct{} // wakes the reaper

	mu    sync.Mutex // held from a fork until its entry is made
	exits map[int]func(Status)
}

func newFamily() *family {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // Linux has had it since 3.4
	f := &family{born: make(chan struct{}, 1), exits: map[int]func(Status){}}
	go f.reap()
	return f
}

// reap runs for as long as the process does.
func (f *family) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		if errors.Is(err, syscall.ECHILD) {
			<-f.born
			continue
		}
		f.mu.Lock()
		exited := f.exits[pid]
		delete(f.exits, pid)
		f.mu.Unlock()
		if exited != nil {
			exited(Status(status))
		}
	}
}

func (f *family) start(argv []string, attr *syscall.ProcAttr, exited func(Status)) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	pid, err := syscall.ForkExec(argv[0], argv, attr)
	if err != nil {
		return 0, err
	}
	f.exits[pid] = exited
	select {
	case f.born <- struct{}{}:
	default:
	}
	return pid, nil
}

// signal signals a child that has not been reaped.
func (f *family) signal(pid int, signal syscall.Signal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.exits[pid] != nil {
		Kill(pid, signal)
	}
}

// Kill signals a process group's leader. SIGTERM goes to its whole group.
func Kill(pid int, signal syscall.Signal) {
	if signal == syscall.SIGTERM {
		pid = -pid
	}
	_ = syscall.Kill(pid, signal) // it may just have ended
}

// descendants lists the family, less the spared children and theirs.
func descendants(spared []int) []int {
	var info unix.Siginfo
	if errors.Is(unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil), unix.ECHILD) {
		return nil
	}
	return below([]int{os.Getpid()}, spared)[1:]
}

// below returns roots and all their descendants.
func below(roots, spared []int) []int {
	children := map[int][]int{}
	eachProcess("stat", func(pid int, stat []byte) {
		// The command's name may hold anything, so count from its end.
		if fields := bytes.SplitN(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" "), 4); len(fields) == 4 && !slices.Contains(spared, pid) {
			parent, _ := strconv.Atoi(string(fields[2]))
			children[parent] = append(children[parent], pid)
		}
	})
	for i := 0; i < len(roots); i++ {
		roots = append(roots, children[roots[i]]...)
		delete(children, roots[i])
	}
	return roots
}

func eachProcess(file string, visit func(pid int, contents []byte)) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if contents, err := os.ReadFile("/proc/" + entry.Name() + "/" + file); err == nil {
				visit(pid, contents)
			}
		}
	}
}

// killAll kills what find lists until it lists nothing.
func killAll(find func() []int) {
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, time.Second) {
		left := find()
		if len(left) == 0 {
			return
		}
		for _, pid := range left {
			Kill(pid, syscall.SIGKILL)
		}
		time.Sleep(pause)
	}
}

// KillOrphans ends what is left on this host of a run whose supervisor died.
func KillOrphans(cgroup, mark string) {
	RemoveCgroup(cgroup)
	marked := []byte("\x00" + MarkVariable + "=" + mark + "\x00")
	killAll(func() []int {
		var found []int
		eachProcess("environ", func(pid int, environ []byte) {
			if bytes.Contains(append([]byte{0}, environ...), marked) {
				found = append(found, pid)
			}
		})
		return below(found, nil)
	})
}
