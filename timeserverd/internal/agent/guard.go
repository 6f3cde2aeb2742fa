package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"spoolkit/timeserverd/internal/socket"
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
	init, timer, err := startTimed()
	if err != nil {
		fmt.Println(cannotStart(err))
		return nil
	}
	fmt.Println(init.Pid)
	os.Stdout.Close()
	var following sync.WaitGroup
	following.Go(func() { // off the locked thread, so that a lease wakes only one
		for timer.takeLease() == nil {
		}
	})
	if following.Wait(); init.Kill() == nil {
		_, _ = init.Wait() // only to leave no zombie
	}
	return nil
}

// startTimed starts the init, once the timer is set to the first lease.
func startTimed() (*os.Process, *killTimer, error) {
	timer, err := newKillTimer()
	if err == nil {
		err = timer.takeLease()
	}
	if err != nil {
		return nil, nil, err
	} else if bootTime() >= timer.ends {
		return nil, nil, errors.New("its lease has run out")
	}
	init, err := startInit()
	return init, timer, err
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

// killTimer is a POSIX timer that sends this process SIGKILL when its lease ends.
type killTimer struct {
	id     int32
	leases *socket.Conn
	buffer [4096]byte
	ends   time.Duration
}

func newKillTimer() (*killTimer, error) {
	leases, err := net.FileConn(os.Stdin)
	if err != nil {
		return nil, err
	}
	t := &killTimer{leases: socket.New(leases)}
	event := struct { // struct sigevent; a notify of 0 is SIGEV_SIGNAL
		value          uintptr
		signal, notify int32
		_              [64]byte
	}{signal: int32(unix.SIGKILL)}
	_, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&t.id)))
	if errno != 0 {
		return nil, fmt.Errorf("timer_create: %w", errno)
	}
	return t, nil
}

// takeLease waits for leases on standard input, and sets the timer to the last.
func (t *killTimer) takeLease() error {
	size, err := t.leases.Read(t.buffer[:]) // a Unix socket keeps writes of 8 bytes whole
	if size == 0 || size%8 != 0 {
		return errors.Join(errors.New("no lease"), err)
	}
	t.ends = time.Duration(binary.BigEndian.Uint64(t.buffer[size-8:]))
	setting := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(t.ends))}
	if _, _, errno := unix.RawSyscall6(unix.SYS_TIMER_SETTIME, uintptr(t.id), unix.TIMER_ABSTIME, uintptr(unsafe.Pointer(&setting)), 0, 0, 0); errno != 0 {
		return fmt.Errorf("timer_settime: %w", errno)
	}
	return nil
}
