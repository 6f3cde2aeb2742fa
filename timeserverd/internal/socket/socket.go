// Package socket reads and writes a connection without telling Go's scheduler
// of each system call. None can block, but the scheduler would wake its monitor
// for every one, and move the process to another thread during a slow one.
package socket

import (
	"cmp"
	"io"
	"net"
	"syscall"
	"unsafe"
)

// maxStreak is how many reads in a row may go without a wait. One then wakes
// the monitor, lest a connection that is always ready starve the process.
const maxStreak = 16

// Conn is a stream for one reader and one writer at a time.
type Conn struct {
	net.Conn
	fd         syscall.RawConn
	in, out    transfer
	streak     int
	read, send func(fd uintptr) bool // made once, as each would be an allocation
	offer      func(fd uintptr)
}

// transfer is the state of a Read or a Write.
type transfer struct {
	data []byte
	done int
	err  error
}

// try makes one system call, and reports whether there is no need to wait.
func (t *transfer) try(call, fd uintptr) bool {
	rest := t.data[t.done:]
	size, _, errno := syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(rest))), uintptr(len(rest)))
	if errno == 0 {
		t.done += int(size)
	} else if errno != syscall.EAGAIN {
		t.err = errno
	}
	return errno != syscall.EAGAIN
}

// New wraps a TCP or Unix connection.
func New(conn net.Conn) *Conn {
	c := &Conn{Conn: conn}
	c.fd, _ = conn.(syscall.Conn).SyscallConn() // fails only for a nil one
	c.read = func(fd uintptr) bool {
		ready := c.in.try(syscall.SYS_READ, fd)
		if c.streak++; !ready {
			c.streak = 0
		} else if c.streak%maxStreak == 0 {
			_, _, _ = syscall.Syscall(syscall.SYS_GETPID, 0, 0, 0)
		}
		return ready
	}
	c.send = func(fd uintptr) bool { return c.out.try(syscall.SYS_WRITE, fd) }
	c.offer = func(fd uintptr) { c.out.try(syscall.SYS_WRITE, fd) }
	return c
}

func (c *Conn) Read(data []byte) (int, error) {
	c.in = transfer{data: data}
	err := c.fd.Read(c.read)
	if err = cmp.Or(err, c.in.err); err == nil && c.in.done == 0 && len(data) > 0 {
		err = io.EOF
	}
	return c.in.done, err
}

func (c *Conn) Write(data []byte) (_ int, err error) {
	for c.out = (transfer{data: data}); c.out.done < len(data) && err == nil; err = cmp.Or(err, c.out.err) {
		err = c.fd.Write(c.send)
	}
	c.out.data = nil
	return c.out.done, err
}

// Offer writes as much as the kernel will take at once, and returns how much.
// A Write of the rest meets any error again.
func (c *Conn) Offer(data []byte) int {
	c.out = transfer{data: data}
	_ = c.fd.Control(c.offer)
	return c.out.done
}
