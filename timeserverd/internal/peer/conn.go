// Package peer carries records between holders of the cluster key, over
// mutual TLS. A frame is a big-endian length of four bytes, then a record.
// The dialler's first frame gives the protocol's version and its own name.
package peer

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/socket"
)

const (
	// maxFrame holds the largest checkpoint with a lesson behind it.
	maxFrame = 16 << 20
	// maxBacklog is how much may wait for a slow reader before it is cut off.
	maxBacklog = 2 * maxFrame
)

// Conn is a connection whose writes never block. One goroutine may Receive
// while one other at a time calls Queue and Flush.
type Conn struct {
	socket *eagerSocket
	tls    *tls.Conn
	in     *bufio.Reader
	out    []byte
}

func newConn(raw net.Conn, secure func(net.Conn) *tls.Conn) *Conn {
	c := &Conn{socket: &eagerSocket{Conn: socket.New(raw)}}
	c.tls = secure(c.socket)
	c.in = bufio.NewReaderSize(c.tls, 16<<10)
	return c
}

// Queue adds a record to those that the next Flush sends.
func (c *Conn) Queue(record codec.Coder) {
	start := len(c.out)
	c.out = codec.Append(append(c.out, 0, 0, 0, 0), record)
	binary.BigEndian.PutUint32(c.out[start:], uint32(len(c.out)-start-4))
}

// Flush sends what is queued. A failure closes the connection, which Receive reports.
func (c *Conn) Flush() {
	if len(c.out) == 0 {
		return
	}
	if _, err := c.tls.Write(c.out); err != nil {
		c.Close()
	}
	if c.out = c.out[:0]; cap(c.out) > 1<<20 {
		c.out = nil
	}
}

// Receive reads the next record.
func (c *Conn) Receive(record codec.Coder) error {
	head, err := c.in.Peek(4)
	if err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(head)
	if size > maxFrame {
		return fmt.Errorf("a frame of %d bytes is over the limit", size)
	}
	frame := make([]byte, 4+size)
	if _, err := io.ReadFull(c.in, frame); err != nil {
		return err
	}
	return codec.Decode(frame[4:], record)
}

// Ready reports whether a whole record has arrived, so that Receive will not wait.
func (c *Conn) Ready() bool {
	head, _ := c.in.Peek(min(4, c.in.Buffered()))
	return len(head) == 4 && int(binary.BigEndian.Uint32(head)) <= c.in.Buffered()-4
}

// Close ends the connection at once. Any goroutine may call it.
func (c *Conn) Close() { c.socket.Close() }

// eagerSocket writes in the caller's goroutine whatever the kernel will take,
// which is nearly always everything, and leaves the rest to a goroutine that
// ends with the backlog or the connection.
type eagerSocket struct {
	*socket.Conn

	mu       sync.Mutex
	backlog  []byte
	draining bool
}

func (s *eagerSocket) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sent := 0
	if !s.draining {
		if sent = s.Offer(data); sent == len(data) {
			return sent, nil
		}
		s.draining = true
		go s.drain()
	}
	if s.backlog = append(s.backlog, data[sent:]...); len(s.backlog) > maxBacklog {
		return 0, errors.New("the peer is not reading")
	}
	return len(data), nil
}

func (s *eagerSocket) drain() {
	for {
		s.mu.Lock()
		data := s.backlog
		s.backlog, s.draining = nil, len(data) > 0
		s.mu.Unlock()
		if len(data) == 0 {
			return
		} else if _, err := s.Conn.Write(data); err != nil {
			s.Close()
		}
	}
}
