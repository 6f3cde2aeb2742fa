package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// Init is the whole life of process 1 in a command's namespaces. The command
// is its child, and not process 1 itself, because a change of user would
// clear the signal that ties it to the guard.
func Init() error {
	if os.Getpid() != 1 {
		return errors.New("only a guard may start an init") // it signals every process that it can see
	}
	runtime.LockOSThread() // capabilities belong to a thread
	ignoreSignals()
	socket := os.Stdin
	orders := json.NewDecoder(socket)
	var o order
	if orders.Decode(&o) != nil {
		return nil // the agent has thought better of it
	}
	pid, err := o.start()
	if err != nil {
		fmt.Fprintln(socket, cannotStart(err))
		return nil
	}
	fmt.Fprintln(socket, started)
	var stopping atomic.Bool
	go func() {
		for orders.Decode(new(*order)) == nil {
			stopping.Store(true)
			_ = unix.Kill(-1, unix.SIGTERM) // fails only if none is left
			_ = unix.Kill(-1, unix.SIGCONT)
		}
	}()
	fmt.Fprintln(socket, describe(reap(pid, &stopping)))
	return nil
}

func (o order) start() (pid int, err error) {
	// Give the namespace a /proc that matches its pids, where that is allowed.
	if unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "") == nil {
		_ = unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	}
	if err := errors.Join(unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0), os.Chdir(o.Dir)); err != nil {
		return 0, err
	}
	for _, setting := range o.Env {
		if path, is := strings.CutPrefix(setting, "PATH="); is {
			err = os.Setenv("PATH", path)
		}
	}
	cmd := exec.Command(o.Args[0], o.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = o.Env, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: o.Credential}
	if err := errors.Join(err, cmd.Start()); err != nil {
		return 0, err
	}
	return cmd.Process.Pid, nil
}

// reap waits for the command to end. One that exits with 0 and leaves
// processes behind has detached, and lives until the last of them ends.
func reap(command int, stopping *atomic.Bool) (last unix.WaitStatus) {
	for detached := false; ; {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, 0, nil); {
		case err == unix.EINTR:
		case err != nil:
			return last
		case pid == command && status != 0 && !stopping.Load():
			return status
		case pid == command:
			last, detached, command = status, status == 0, 0
		case detached:
			last = status
		}
	}
}

func describe(status unix.WaitStatus) string {
	if status.Signaled() {
		return cmp.Or(unix.SignalName(status.Signal()), status.Signal().String())
	}
	return fmt.Sprint("exit ", status.ExitStatus())
}
