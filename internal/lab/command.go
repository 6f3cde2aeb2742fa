package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const searchPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Cmd is an exec.Cmd that runs on a host. Process is the program itself, with
// nothing in between, so signals reach it; its Pid is the machine's number
// for it. Start it through Cmd's methods: the embedded ones know of no host.
type Cmd struct {
	*exec.Cmd
	// Prepare, if set, is called by Start on the thread that the program
	// inherits from, and which does nothing else afterwards.
	Prepare func() error

	host *Host
	log  string
	wait func() error
}

// Command prepares a program to run as one of Users, in that user's home, with
// only PATH, HOME, USER and LOGNAME set. Any goroutine may use it.
func (h *Host) Command(user, program string, args ...string) *Cmd {
	cmd := &exec.Cmd{Path: program, Args: append([]string{program}, args...), Dir: h.lab.Home(user)}
	if !strings.Contains(program, "/") {
		cmd.Err = &exec.Error{Name: program, Err: exec.ErrNotFound}
		for _, dir := range filepath.SplitList(searchPath) {
			if _, err := os.Stat(h.Path(filepath.Join(dir, program))); err == nil {
				cmd.Path, cmd.Err = filepath.Join(dir, program), nil
				break
			}
		}
	}
	id, known := Users[user]
	if !known {
		cmd.Err = fmt.Errorf("the lab has no user %q", user)
	}
	cmd.Env = []string{"PATH=" + searchPath, "HOME=" + cmd.Dir, "USER=" + user, "LOGNAME=" + user}
	cmd.WaitDelay = time.Second // a child that it leaves running keeps the pipes open
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: credential(id)}
	if h.cgroup != nil {
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(h.cgroup.Fd())
	}
	return &Cmd{Cmd: cmd, host: h, wait: sync.OnceValue(cmd.Wait)}
}

// Start starts the command. It ends with its host at the latest.
func (c *Cmd) Start() error {
	return c.host.Do(func() error {
		if c.Prepare != nil {
			if err := c.Prepare(); err != nil {
				return err
			}
		}
		c.host.mu.Lock()
		defer c.host.mu.Unlock()
		err := c.Cmd.Start()
		if err == nil {
			c.host.started = append(c.host.started, c)
		}
		return err
	})
}

// Wait waits for the command to end. It may be called more than once.
func (c *Cmd) Wait() error { return c.wait() }

// Run is exec.Cmd's Run, on the host.
func (c *Cmd) Run() error { return c.host.Do(c.Cmd.Run) }

// Output is exec.Cmd's Output, on the host.
func (c *Cmd) Output() ([]byte, error) { return c.capture(c.Cmd.Output) }

// CombinedOutput is exec.Cmd's CombinedOutput, on the host.
func (c *Cmd) CombinedOutput() ([]byte, error) { return c.capture(c.Cmd.CombinedOutput) }

func (c *Cmd) capture(run func() ([]byte, error)) (out []byte, err error) {
	err = c.host.Do(func() (err error) {
		out, err = run()
		return err
	})
	return out, err
}

// Background starts the command with its output kept for Log. A test that
// fails prints the end of it.
func (c *Cmd) Background() *Cmd {
	t := c.host.lab.t
	t.Helper()
	log, err := os.CreateTemp(c.host.dir, "log")
	Must(t, err)
	defer log.Close()
	c.Stdout, c.Stderr, c.log = log, log, log.Name()
	Must(t, c.Start())
	t.Cleanup(func() {
		const shown = 8 << 10
		if out := c.Log(); t.Failed() && out != "" {
			t.Logf("%s: %s:\n%s", c.host.Name, c, out[max(0, len(out)-shown):])
		}
	})
	return c
}

// Log returns all that a command in the Background has printed so far.
func (c *Cmd) Log() string {
	out, _ := os.ReadFile(c.log)
	return string(out)
}

// Start starts a program in the Background.
func (h *Host) Start(user, program string, args ...string) *Cmd {
	h.lab.t.Helper()
	return h.Command(user, program, args...).Background()
}

// Run runs a program that must succeed, and returns its standard output
// without the final newline.
func (h *Host) Run(user, program string, args ...string) string {
	h.lab.t.Helper()
	cmd := h.Command(user, program, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		h.lab.t.Fatalf("%s@%s: %s: %v\n%s%s", user, h.Name, cmd, err, out, &stderr)
	}
	return strings.TrimSuffix(string(out), "\n")
}

// Process is a live process on a host. Its numbers are the host's.
type Process struct {
	PID, Parent int // Parent is 0 for what the test started
	UID         int
	Name        string // the program's, cut to 15 bytes
	Args        []string
	PeakMemory  int64 // resident, in bytes
}

// Processes lists what runs on the host, other than its init and the sshd
// that listens. Any goroutine may call it.
func (h *Host) Processes() []Process {
	var list []Process
	entries, _ := os.ReadDir(h.Path("/proc"))
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		if pid <= 1 {
			continue
		}
		status, _ := os.ReadFile(h.Path("/proc/" + entry.Name() + "/status"))
		line, _ := os.ReadFile(h.Path("/proc/" + entry.Name() + "/cmdline"))
		field := func(key string) string {
			_, rest, _ := strings.Cut("\n"+string(status), "\n"+key+":\t")
			value, _, _ := strings.Cut(rest, "\n")
			return value
		}
		number := func(key string) (n int) {
			_, _ = fmt.Sscan(field(key), &n)
			return n
		}
		p := Process{
			PID: pid, Parent: number("PPid"), UID: number("Uid"), Name: field("Name"),
			Args:       strings.Split(strings.TrimRight(string(line), "\x00"), "\x00"),
			PeakMemory: int64(number("VmHWM")) << 10,
		}
		if dead := len(status) == 0 || strings.HasPrefix(field("State"), "Z"); !dead && (p.Name != "sshd" || p.Parent != 0) {
			list = append(list, p)
		}
	}
	return list
}

// Signal signals the process that the host knows as pid.
func (h *Host) Signal(pid int, signal syscall.Signal) error {
	dir, err := os.Open(h.Path(fmt.Sprint("/proc/", pid)))
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.PidfdSendSignal(int(dir.Fd()), signal, nil, 0)
}
