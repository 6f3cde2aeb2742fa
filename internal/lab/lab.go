// Package lab gives tests and benchmarks a cluster on one machine.
//
//	l := lab.New(t, lab.Options{Hosts: 3, SSH: true})
//	daemon := l.Hosts[0].Start("root", lab.Build(t, "spoolkit/castd"), "serve")
//	name := l.Hosts[1].Run("ada", "ssh", "node2", "hostname")
//	l.Hosts[2].Cut()
//
// The hosts are node0, node1 and so on. Each has its own network, pid, mount,
// uts and ipc namespaces and its own cgroup, and is joined to a switch that
// has a network namespace too. No traffic reaches the machine's network.
//
// A host sees the machine's files, except that /etc, /run, /dev/shm, /tmp,
// /var/tmp, Lab.Disk, Lab.Memory and the homes are its own. So it does not see
// testing's TempDir: share files through Lab.Dir or this package's TempDir.
//
// No namespace has a name. A host lives as long as a pipe from this process
// stays open, and a janitor removes the files when another one closes, so labs
// coexist and even a killed test leaves nothing behind.
//
// A function that returns no error fails the test instead, and is therefore
// for the test's own goroutine.
package lab

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// MaxHosts is the size of the largest lab.
const MaxHosts = 250

// Options describe a lab.
type Options struct {
	Hosts       int           // 1 if not given
	SSH         bool          // run sshd; every user may log in everywhere as itself, with no prompt
	SharedHomes bool          // one home per user, as over NFS, and not one on each host
	Systemd     bool          // process 1 is a real systemd, with no unit but the journal's; /usr and /var are private too
	Delay       time.Duration // one way, between any two hosts; frames then pass through this process
}

// Lab is a set of hosts on one switch.
type Lab struct {
	Hosts  []*Host
	Dir    string // shared by the hosts and the test; only root may write to it
	Disk   string // a folder, mode 1777, that is another on each host and outlasts Kill
	Memory string // likewise, but a tmpfs, which Kill empties

	t       T
	options Options
	scratch *scratchSpace
	net     *os.File          // the switch's namespace
	files   map[string]string // files that replace the machine's, by path
	islands int               // switches made by Partition
}

// New starts a lab, which ends with the test. It needs root.
func New(t T, options Options) *Lab {
	t.Helper()
	NeedRoot(t)
	if options.Hosts > MaxHosts {
		t.Fatalf("a lab has at most %d hosts", MaxHosts)
	}
	l := &Lab{Dir: TempDir(t), t: t, options: options, scratch: needScratch(t)}
	if options.Systemd {
		NeedProgram(t, systemd)
		if l.scratch.cgroup == "" {
			Lacks(t, "version 2 cgroups")
		}
	}
	l.Disk, l.Memory = filepath.Join(l.Dir, "disk"), filepath.Join(l.Dir, "memory")
	l.net = newNetwork(t)
	for i := range max(options.Hosts, 1) {
		l.Hosts = append(l.Hosts, l.newHost(i))
	}
	Must(t, errors.Join(os.Mkdir(l.Disk, 0o755), os.Mkdir(l.Memory, 0o755), makeHomes(l.Home(""))))
	l.files = l.accountFiles()
	if options.Systemd {
		maps.Copy(l.files, systemdFiles())
	}
	if options.SSH {
		l.setUpSSH()
	}
	l.wire()
	for _, h := range l.Hosts {
		h.Boot()
	}
	return l
}

// Names returns the hosts' names, in order.
func (l *Lab) Names() []string {
	names := make([]string, len(l.Hosts))
	for i, h := range l.Hosts {
		names[i] = h.Name
	}
	return names
}

// Host returns the host of that name, or nil.
func (l *Lab) Host(name string) *Host {
	for _, h := range l.Hosts {
		if h.Name == name {
			return h
		}
	}
	return nil
}

// newNetwork returns a network namespace that lasts as long as the test.
func newNetwork(t T) *os.File {
	t.Helper()
	var ns *os.File
	err := onSpareThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			ns, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	})
	if err != nil {
		Lacks(t, fmt.Sprintf("network namespaces (%v)", err))
	}
	t.Cleanup(func() { ns.Close() })
	return ns
}

// inNetwork calls f in a network namespace.
func inNetwork(ns *os.File, f func() error) error {
	return onSpareThread(func() error {
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("entering a network namespace: %w", err)
		}
		return f()
	})
}

// onSpareThread calls f on a thread that ends with it, so that f may change
// the thread's namespaces.
func onSpareThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		err := errors.New("the test was ended from inside a namespace")
		defer func() { result <- err }()
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never ends, and /proc/self follows it.
			defer runtime.UnlockOSThread()
			err = onSpareThread(f)
			return
		}
		err = f()
	}()
	return <-result
}
