package wire

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxUnsent keeps a socket's queue short, so that two feeds share a link
// evenly and little is lost when one is cut.
const maxUnsent = 32 << 10

// socket lies under TLS, and spares it two costs. TLS would send each 16 KiB
// record by itself, so writes are corked until flush. And package net tells
// the scheduler of each call, which wakes a second thread although the call
// cannot block; so the calls here are raw.
type socket struct {
	net.Conn
	raw    syscall.RawConn
	corked bool // set once the handshake is over

	mu   sync.Mutex    // TLS may also write from within a read
	held *bytes.Buffer // nil when empty
}

var corks = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func newSocket(conn net.Conn) (*socket, error) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil, errors.New("not a TCP connection")
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	return &socket{Conn: conn, raw: raw}, raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent) // only speed depends on it
	})
}

// unsent returns how many flushed bytes the network has yet to take.
func (s *socket) unsent() (count int) {
	_ = s.raw.Control(func(fd uintptr) { count, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQNSD) })
	return count
}

// queued reports whether any of the socket's packets wait in this machine for the wire.
func (s *socket) queued() bool {
	var memory [unix.SK_MEMINFO_WMEM_ALLOC + 1]uint32
	size := uint32(unsafe.Sizeof(memory))
	_ = s.raw.Control(func(fd uintptr) {
		_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_MEMINFO,
			uintptr(unsafe.Pointer(&memory)), uintptr(unsafe.Pointer(&size)), 0)
	})
	return memory[unix.SK_MEMINFO_WMEM_ALLOC] > 0
}

func (s *socket) Read(data []byte) (int, error) {
	n, err := transfer(s.raw.Read, unix.SYS_READ, data)
	if n == 0 && err == nil && len(data) > 0 {
		err = io.EOF
	}
	return n, err
}

func (s *socket) Write(data []byte) (int, error) {
	if !s.corked {
		return len(data), s.send(data)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held == nil {
		s.held = corks.Get().(*bytes.Buffer)
	}
	return s.held.Write(data)
}

func (s *socket) flush() error {
	s.mu.Lock()
	held := s.held
	s.held = nil
	s.mu.Unlock()
	if held == nil {
		return nil
	}
	defer corks.Put(held)
	defer held.Reset()
	return s.send(held.Bytes())
}

func (s *socket) send(data []byte) error {
	for len(data) > 0 {
		n, err := transfer(s.raw.Write, unix.SYS_WRITE, data)
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

// transfer makes one read or write, once whenReady finds that it can.
func transfer(whenReady func(func(fd uintptr) bool) error, call uintptr, data []byte) (int, error) {
	var n uintptr
	var errno syscall.Errno
	err := whenReady(func(fd uintptr) bool {
		n, _, errno = syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)))
		return errno != unix.EAGAIN
	})
	if err != nil {
		return 0, err
	} else if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
