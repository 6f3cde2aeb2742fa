package lab

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// initScript is a host's process 1. With SIGCHLD ignored, the kernel reaps
// the orphans that it inherits.
const initScript = `mount -n -t proc proc /proc && echo && exec env --ignore-signal=CHLD cat`

// Host is one machine of a lab.
type Host struct {
	Name string // node0, node1 and so on; every host knows these names
	Addr string // its IPv4 address, on eth0

	lab    *Lab
	index  int
	dir    string       // holds its private folders
	net    *os.File     // its network namespace, which outlasts Kill
	cgroup *os.File     // nil if the machine has no version 2 cgroups
	delay  atomic.Int64 // a time.Duration

	mu       sync.Mutex
	init     *exec.Cmd // nil while the host is down
	lifeline *os.File  // init's input
	started  []*Cmd
}

func (l *Lab) newHost(i int) *Host {
	h := &Host{Name: fmt.Sprint("node", i), Addr: fmt.Sprint("10.73.0.", i+1), lab: l, index: i}
	h.dir, h.net = TempDir(l.t), newNetwork(l.t)
	h.delay.Store(int64(l.options.Delay))
	Must(l.t, makeHomes(filepath.Join(h.dir, "home")))
	for _, name := range []string{"disk", "tmp", "vartmp"} {
		dir := filepath.Join(h.dir, name)
		Must(l.t, errors.Join(os.Mkdir(dir, 0o777), os.Chmod(dir, 0o777|os.ModeSticky)))
	}
	if l.scratch.cgroup != "" {
		dir := filepath.Join(l.scratch.cgroup, filepath.Base(h.dir))
		Must(l.t, os.Mkdir(dir, 0o755))
		var err error
		h.cgroup, err = os.Open(dir)
		Must(l.t, err)
		l.t.Cleanup(func() { h.cgroup.Close() })
	}
	l.t.Cleanup(h.Kill)
	return h
}

// Boot starts a host again after Kill.
func (h *Host) Boot() {
	h.lab.t.Helper()
	h.Kill()
	Must(h.lab.t, inNetwork(h.net, func() error {
		if err := unix.Unshare(unix.CLONE_FS | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC); err != nil {
			return fmt.Errorf("making namespaces: %w", err)
		}
		if err := errors.Join(unix.Sethostname([]byte(h.Name)), h.mountAll()); err != nil {
			return err
		}
		return h.startInit()
	}))
	if h.lab.options.Systemd {
		h.waitForSystemd()
	}
	if h.lab.options.SSH {
		h.startSSH()
	}
}

func (h *Host) startInit() error {
	cmd := exec.Command("/bin/sh", "-c", initScript)
	cmd.Dir, cmd.Env = "/", []string{"PATH=" + searchPath}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Setsid: true}
	if h.lab.options.Systemd {
		cgroup, err := h.becomeSystemd(cmd)
		if err != nil {
			return err
		}
		defer cgroup.Close()
	}
	ready, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lifeline, err = startTethered(cmd); err != nil {
		return err
	}
	h.init = cmd
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("%s could not mount /proc: %w", h.Name, err)
	}
	return nil
}

// Kill ends every process on the host at once, and returns when they are
// gone. Peers see its connections close and new ones refused; for the silence
// of a power cut, call Cut first. Any goroutine may call Kill.
func (h *Host) Kill() {
	h.mu.Lock()
	init, lifeline, started := h.init, h.lifeline, h.started
	h.init, h.started = nil, nil
	h.mu.Unlock()
	if init == nil {
		return
	}
	_ = init.Process.Kill()
	lifeline.Close()
	for _, cmd := range started {
		_ = cmd.Wait() // init cannot end before these are reaped
	}
	_ = init.Wait()
}

// pid returns init's pid on the machine, or 0 while the host is down.
func (h *Host) pid() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.init == nil {
		return 0
	}
	return h.init.Process.Pid
}

// Path returns the path by which the test reaches a file as the host sees it.
// It holds until Kill.
func (h *Host) Path(path string) string {
	return filepath.Join("/proc", strconv.Itoa(h.pid()), "root", path)
}

// Do calls f as root on the host: the files and sockets that f opens are the
// host's, and stay usable afterwards. Goroutines that f starts are not on the host.
func (h *Host) Do(f func() error) error {
	return onSpareThread(func() error {
		init, err := unix.PidfdOpen(h.pid(), 0)
		if err != nil {
			return fmt.Errorf("%s is down", h.Name)
		}
		defer unix.Close(init)
		const all = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(init, all)); err != nil {
			return fmt.Errorf("entering %s: %w", h.Name, err)
		}
		return f()
	})
}

// Dial connects from the host to an address such as "node1:3737" or
// "127.0.0.1:3737". It gives up after two seconds.
func (h *Host) Dial(network, address string) (conn net.Conn, err error) {
	if name, port, err := net.SplitHostPort(address); err == nil {
		if peer := h.lab.Host(name); peer != nil {
			address = net.JoinHostPort(peer.Addr, port)
		} else if net.ParseIP(name) == nil {
			return nil, fmt.Errorf("the lab has no host %q", name)
		}
	}
	err = h.Do(func() (err error) {
		conn, err = net.DialTimeout(network, address, 2*time.Second)
		return err
	})
	return conn, err
}

// Tmpfs mounts a file system of so many bytes, mode 1777, on a folder, for
// this host alone. On a folder that has one, it changes the size.
func (h *Host) Tmpfs(dir string, size int64) {
	h.lab.t.Helper()
	Must(h.lab.t, h.Do(func() error {
		options := fmt.Sprint("size=", size)
		var fs unix.Statfs_t
		if unix.Statfs(dir, &fs) == nil && fs.Type == unix.TMPFS_MAGIC && unix.Mount("", dir, "", unix.MS_REMOUNT, options) == nil {
			return nil
		}
		return errors.Join(os.MkdirAll(dir, 0o755), unix.Mount("tmpfs", dir, "tmpfs", 0, options))
	}))
}
