package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// bootTime reads the clock of leases, which never steps and counts a suspend.
func bootTime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		panic(err)
	}
	return time.Duration(now.Nano())
}

// Guard is the whole life of a guard process. It starts an init, and exits,
// which kills the init, when its standard input ends or its lease does.
func Guard() error {
	ignoreSignals()
	runtime.LockOSThread() // the init dies with the thread that started it
	timer, err := newKillTimer()
	if err == nil {
		err = timer.takeLease()
	}
	var init *os.Process
	if err == nil {
		init, err = startInit()
	}
	if err != nil {
		fmt.Println(cannotStart(err))
		return nil
	}
	fmt.Println(init.Pid)
	os.Stdout.Close()
	for timer.takeLease() == nil {
	}
	if init.Kill() == nil {
		_, _ = init.Wait() // only to leave no zombie
	}
	return nil
}

// ignoreSignals leaves it to the agent to end a command in order, whoever else
// is signalled. A command would inherit signal.Ignore.
func ignoreSignals() {
	signal.Notify(make(chan os.Signal, 1), unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT)
}

// startInit makes the namespaces. Without the privilege for that, it makes a
// user namespace too, in which the user stays who they are.
func startInit() (*os.Process, error) {
	start := func(attr syscall.SysProcAttr) (*os.Process, error) {
		attr.Cloneflags |= unix.CLONE_NEWPID | unix.CLONE_NEWNS
		attr.Pdeathsig = unix.SIGKILL
		cmd := Self(InitCommand)
		cmd.Stdin, cmd.Stdout, cmd.SysProcAttr = os.Stdout, os.Stderr, &attr
		err := cmd.Start()
		return cmd.Process, err
	}
	init, err := start(syscall.SysProcAttr{})
	if errors.Is(err, unix.EPERM) {
		uid, gid := os.Geteuid(), os.Getegid()
		init, err = start(syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN},
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}})
	}
	if err != nil {
		return nil, fmt.Errorf("no pid namespace (%w); run as root, or allow user namespaces", err)
	}
	return init, nil
}

// killTimer is a POSIX timer that sends this process SIGKILL.
type killTimer int32

func newKillTimer() (timer killTimer, err error) {
	event := struct { // struct sigevent; a notify of 0 is SIGEV_SIGNAL
		value          uintptr
		signal, notify int32
		_              [64]byte
	}{signal: int32(unix.SIGKILL)}
	_, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer)))
	if errno != 0 {
		return 0, fmt.Errorf("timer_create: %w", errno)
	}
	return timer, nil
}

// takeLease waits for leases on standard input, and sets the timer to the last.
func (t killTimer) takeLease() error {
	var leases [4096]byte
	size, err := os.Stdin.Read(leases[:]) // a pipe keeps writes of 8 bytes whole
	if size < 8 {
		return errors.Join(errors.New("no lease"), err)
	}
	ends := time.Duration(binary.BigEndian.Uint64(leases[size-8:]))
	setting := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(ends))}
	if _, _, errno := unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(t), unix.TIMER_ABSTIME, uintptr(unsafe.Pointer(&setting)), 0, 0, 0); errno != 0 {
		return fmt.Errorf("timer_settime: %w", errno)
	} else if bootTime() >= ends {
		return errors.New("its lease has run out")
	}
	return nil
}
