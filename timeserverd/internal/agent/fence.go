package agent

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spoolkit/internal/identity"
	"spoolkit/timeserverd/internal/keep"
)

// The hidden subcommands that run Guard and Init.
const (
	GuardCommand = "guard"
	InitCommand  = "init"
)

// The lines that say a command has started, and that it is to stop.
const (
	started   = "started"
	stopOrder = "null\n"
)

const neverStarted = "stopped before it started"

// Self returns this executable, set to run a subcommand. It is the running
// one even after an upgrade has replaced the file.
func Self(args ...string) *exec.Cmd {
	return &exec.Cmd{Path: "/proc/self/exe", Args: append([]string{"timeserverd"}, args...), Stderr: os.Stderr}
}

// fence is the agent's hold on one guard and its init. Leases go down the
// guard's standard input. All else passes over a second socket: the guard writes
// the init's pid, the agent writes an order, the init writes that it has
// started and then how it ended, and meanwhile the agent may ask it to stop.
type fence struct {
	name     string
	guard    *exec.Cmd
	leases   *os.File
	socket   *os.File
	init     atomic.Int64
	lastPID  atomic.Int64
	stopping chan struct{}
}

func socketPair() (ours, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(pair[0]), "fence"), os.NewFile(uintptr(pair[1]), "fence"), nil
}

func startFence() (_ *fence, err error) {
	f := &fence{guard: Self(GuardCommand), stopping: make(chan struct{})}
	var theirs, leases *os.File
	if f.socket, theirs, err = socketPair(); err != nil {
		return nil, err
	}
	defer theirs.Close()
	if f.leases, leases, err = socketPair(); err != nil {
		return nil, errors.Join(err, f.socket.Close())
	}
	defer leases.Close()
	f.guard.Stdin, f.guard.Stdout, f.guard.Env = leases, theirs, []string{"GOMAXPROCS=1"}
	f.guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of a terminal's reach
	if err := f.guard.Start(); err != nil {
		return nil, errors.Join(err, f.socket.Close(), f.leases.Close())
	}
	return f, nil
}

// renew tells the guard when to die. The socket cannot fill, since a guard that
// does not read is soon dead.
func (f *fence) renew(leaseEnds time.Duration) {
	_, _ = f.leases.Write(binary.BigEndian.AppendUint64(nil, uint64(leaseEnds))) // run learns of a dead guard
}

// stop asks the command to end, and makes it after Grace. Call it once.
func (f *fence) stop() { close(f.stopping) }

// run starts the command, and returns how it ended once all its processes are gone.
func (f *fence) run(o order, onStart func()) (exit string) {
	defer f.socket.Close()
	defer func() {
		f.leases.Close()
		_ = f.guard.Wait() // the init's word, or its silence, says more
	}()
	lines := bufio.NewScanner(f.socket)
	lines.Scan()
	pid, err := strconv.Atoi(lines.Text())
	if err != nil {
		return cmp.Or(lines.Text(), cannotStart(errors.New("its guard died")))
	}
	// The pid is still the init's, as the guard does not reap it before we let go.
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return cannotStart(fmt.Errorf("pidfd_open: %w", err))
	}
	defer unix.Close(pidfd)
	select {
	case <-f.stopping:
		return neverStarted
	default:
	}
	f.init.Store(int64(pid))
	defer f.init.Store(0)
	_ = json.NewEncoder(f.socket).Encode(o) // a dead init shows below
	over := make(chan struct{})
	defer close(over)
	go f.stopWhenAsked(over)
	exit = "killed with its guard or init"
	for lines.Scan() {
		if lines.Text() == started {
			onStart()
		} else {
			exit = lines.Text()
		}
	}
	AwaitExit(pidfd) // an init counts as dead only once its namespace is empty
	return exit
}

// AwaitExit waits for a process to end, and does not reap it.
func AwaitExit(pidfd int) {
	for ready := 0; ready <= 0; {
		ready, _ = unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, -1)
	}
}

func (f *fence) stopWhenAsked(over chan struct{}) {
	select {
	case <-over:
		return
	case <-f.stopping:
		_, _ = f.socket.WriteString(stopOrder) // it may have ended just now
	}
	select {
	case <-over:
	case <-time.After(Grace):
		_ = f.guard.Process.Kill() // likewise
	}
}

// pid returns the command's process id, or that of what it left running.
func (f *fence) pid() (pid int) {
	if pid := int(f.lastPID.Load()); pid != 0 && unix.Kill(pid, 0) != unix.ESRCH {
		return pid
	}
	defer func() { f.lastPID.Store(int64(pid)) }()
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", f.init.Load()))
	for _, thread := range threads {
		children, _ := os.ReadFile(thread)
		if _, err := fmt.Sscan(string(children), &pid); err == nil {
			break
		}
	}
	return pid
}

// CannotStart begins the exit of a command that never ran.
const CannotStart = "cannot start: "

func cannotStart(err error) string {
	return CannotStart + strings.ReplaceAll(err.Error(), "\n", " ")
}

// order is what an init runs.
type order struct {
	Args, Env  []string
	Dir        string
	Credential *syscall.Credential
}

// newOrder builds a command's environment from nothing.
func newOrder(command keep.Command, env []string) (order, error) {
	account, err := accountOf(command.User)
	if err != nil {
		return order{}, err
	}
	return order{Args: command.Args, Dir: cmp.Or(command.Dir, "/"), Credential: account.Credential(),
		Env: slices.Concat(account.Env(), command.Env, env, []string{"TIMESERVERD_NAME=" + command.Name})}, nil
}

// accountOf returns the user of that name, or with none this process's own.
func accountOf(name string) (identity.User, error) {
	if name == "" {
		return identity.Self(), nil
	}
	account, err := identity.Lookup(name)
	if errors.Is(err, identity.ErrUnknown) {
		return account, fmt.Errorf("no user %s", name)
	} else if err == nil && os.Geteuid() != 0 && account.UID != os.Geteuid() {
		return account, fmt.Errorf("only root can run a command as %s", name)
	}
	return account, err
}

// Probe runs a trivial command as a kept one would be, to show that this
// machine allows the fence.
func Probe() error {
	f, err := startFence()
	if err != nil {
		return err
	}
	f.renew(bootTime() + Grace)
	if exit := f.run(order{Args: []string{"/bin/sh", "-c", ""}, Dir: "/"}, func() {}); exit != "exit 0" {
		return errors.New(exit)
	}
	return nil
}
