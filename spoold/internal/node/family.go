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
	mu    sync.Mutex // held from a fork until its entry is made
	exits map[int]func(Status)
}

func newFamily() *family {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // Linux has had it since 3.4
	return &family{exits: map[int]func(Status){}}
}

// reap collects the children that have ended, and reports whether any is left.
func (f *family) reap() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WALL, nil)
		if pid <= 0 {
			return !errors.Is(err, syscall.ECHILD)
		} else if exited := f.exits[pid]; exited != nil {
			delete(f.exits, pid)
			go exited(Status(status))
		}
	}
}

func (f *family) start(argv []string, attr *syscall.ProcAttr, exited func(Status)) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	attr.Sys.PidFD = new(-1)
	pid, err := syscall.ForkExec(argv[0], argv, attr)
	if err != nil {
		return 0, err
	}
	f.exits[pid] = exited
	go f.watch(pid, *attr.Sys.PidFD)
	return pid, nil
}

// watch reaps until a child has ended: when its descriptor says so, and each
// second for the orphans. Waiting in the poller ties up no thread.
func (f *family) watch(pid, fd int) {
	_ = unix.SetNonblock(fd, true)
	child := os.NewFile(uintptr(fd), "child")
	defer child.Close()
	reaped := func(uintptr) bool {
		f.reap()
		f.mu.Lock()
		defer f.mu.Unlock()
		return f.exits[pid] == nil
	}
	for poller, _ := child.SyscallConn(); ; {
		if child.SetReadDeadline(time.Now().Add(time.Second)) != nil { // before Linux 5.3 there is nothing to poll
			if time.Sleep(10 * time.Millisecond); reaped(0) {
				return
			}
		} else if poller.Read(reaped) == nil {
			return
		}
	}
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
func (f *family) descendants(spared []int) []int {
	if !f.reap() {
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
