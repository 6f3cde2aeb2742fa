// Package wire carries messages between spoold's own processes. They are gob
// values, so fields may be added, but a field's name and meaning are fixed:
// a new daemon adopts the supervisors of an old one.
package wire

import (
	"bufio"
	"encoding/gob"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxMessage = 16 << 20
	sendLimit  = 10 * time.Second
)

// Conn sends and receives messages of one type.
type Conn[M any] struct {
	limit   io.LimitedReader
	decoder *gob.Decoder

	mu      sync.Mutex // guards the rest
	out     io.WriteCloser
	buffer  *bufio.Writer
	encoder *gob.Encoder
}

// New returns a connection that reads in and writes out.
func New[M any](in io.Reader, out io.WriteCloser) *Conn[M] {
	c := &Conn[M]{limit: io.LimitedReader{R: in}, out: out, buffer: bufio.NewWriter(out)}
	c.decoder, c.encoder = gob.NewDecoder(&c.limit), gob.NewEncoder(c.buffer)
	return c
}

// Send writes a message, or closes the connection, which is how a failure is
// learned of. Where the writer has deadlines, a peer that stops reading fails.
func (c *Conn[M]) Send(message M) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if timed, ok := c.out.(interface{ SetWriteDeadline(time.Time) error }); ok {
		_ = timed.SetWriteDeadline(time.Now().Add(sendLimit)) // a blocking file has none
	}
	if c.encoder.Encode(&message) != nil || c.buffer.Flush() != nil {
		c.Close()
	}
}

// Receive reads the next message. Only one goroutine may call it.
func (c *Conn[M]) Receive() (message M, err error) {
	c.limit.N = maxMessage
	err = c.decoder.Decode(&message)
	return message, err
}

// Close ends the connection.
func (c *Conn[M]) Close() { _ = c.out.Close() } // the peer's answer is what counts

// PeerUID asks the kernel who is at the other end of a socket.
func PeerUID(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return -1, err
	}
	var peer *unix.Ucred
	if gone := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	}); gone != nil {
		return -1, gone
	} else if err != nil {
		return -1, err
	}
	return int(peer.Uid), nil
}
