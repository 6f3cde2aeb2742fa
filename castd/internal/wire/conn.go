package wire

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spoolkit/castd/internal/tree"
	"spoolkit/internal/clusterkey"
)

// Protocol names this version of the protocol in the TLS handshake.
const Protocol = "castd/1"

const (
	// DialTimeout bounds a connection and its handshake.
	DialTimeout = 5 * time.Second
	// MaxGuesses is the most chunks that one Want asks for.
	MaxGuesses = 32

	maxMessage  = 1 << 20
	sumSize     = len(Sum{})
	chunkHeader = 1 + sumSize
	// maxUnsent keeps a socket's queue short, so that two feeds share a link
	// evenly and little is lost when one is cut.
	maxUnsent = 32 << 10
)

var errFrame = errors.New("malformed frame")

// TLS returns the configuration for both ends of a link under key.
func TLS(key clusterkey.Key) (*tls.Config, error) {
	config, err := key.TLS("castd")
	if err != nil {
		return nil, err
	}
	config.NextProtos = []string{Protocol}
	config.DynamicRecordSizingDisabled = true
	return config, nil
}

// Conn is a control link or a feed. One goroutine may send while another
// receives, and any may close it.
type Conn struct {
	net.Conn // the socket, for addresses, deadlines and Close

	// Session is the session that a feed names. It is empty on a control link.
	Session string

	cork     *cork
	stream   io.ReadWriter
	sent, in []byte
}

// Dial opens a feed to a session or, if that is empty, a control link.
func Dial(ctx context.Context, addr, session string, config *tls.Config) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	socket, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	config = config.Clone()
	config.ServerName = session
	return handshake(ctx, socket, tls.Client, config)
}

// Accept answers Dial. On an error it closes the socket.
func Accept(ctx context.Context, socket net.Conn, config *tls.Config) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	return handshake(ctx, socket, tls.Server, config)
}

func handshake(ctx context.Context, socket net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (*Conn, error) {
	c := &Conn{Conn: socket, cork: &cork{Conn: socket}}
	secure := side(c.cork, config)
	err := secure.HandshakeContext(ctx)
	if err == nil && secure.ConnectionState().NegotiatedProtocol != Protocol {
		err = errors.New("the peer does not speak " + Protocol)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	c.stream, c.Session, c.cork.holding = secure, secure.ConnectionState().ServerName, true
	c.control(func(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent) })
	return c, nil
}

// control runs a call whose failure costs only speed on the socket.
func (c *Conn) control(call func(fd int)) {
	if socket, ok := c.Conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { call(int(fd)) })
		}
	}
}

// Idle reports whether the network has taken all that was flushed.
func (c *Conn) Idle() bool {
	unsent := 0
	c.control(func(fd int) { unsent, _ = unix.IoctlGetInt(fd, unix.SIOCOUTQNSD) })
	return unsent == 0
}

// Message is a frame that travels as JSON.
type Message interface{ Offer | Order | Report | Hello }

// Send writes a message and flushes it.
func Send[M Message](c *Conn, message M) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	if err := c.write(body); err != nil {
		return err
	}
	return c.Flush()
}

// Receive reads a message.
func Receive[M Message](c *Conn) (message M, err error) {
	body, err := c.read(maxMessage)
	if err == nil {
		err = json.Unmarshal(body, &message)
	}
	return message, err
}

// SendWant writes a Want and flushes it. Guesses of nothing at its end take
// no room.
func (c *Conn) SendWant(want Want) error {
	body := append(binary.BigEndian.AppendUint64(nil, uint64(want.First)), byte(len(want.Guesses)))
	end := len(body)
	for _, guess := range want.Guesses {
		if body = append(body, guess[:]...); guess != (Sum{}) {
			end = len(body)
		}
	}
	if err := c.write(body[:end]); err != nil {
		return err
	}
	return c.Flush()
}

// ReceiveWant reads a Want.
func (c *Conn) ReceiveWant() (Want, error) {
	const header = 9
	body, err := c.read(header + MaxGuesses*sumSize)
	if err != nil {
		return Want{}, err
	}
	if len(body) < header {
		return Want{}, errFrame
	}
	first, count, sums := binary.BigEndian.Uint64(body), int(body[8]), body[header:]
	if first > math.MaxInt/2 || count > MaxGuesses || len(sums)%sumSize != 0 || len(sums) > count*sumSize {
		return Want{}, errFrame
	}
	want := Want{First: int(first), Guesses: make([]Sum, count)}
	for i := range len(sums) / sumSize {
		want.Guesses[i] = Sum(sums[i*sumSize:])
	}
	return want, nil
}

// SendChunk writes a Chunk. It leaves the host at the next Flush.
func (c *Conn) SendChunk(chunk Chunk) error {
	return c.write([]byte{byte(chunk.Form)}, chunk.Sum[:], chunk.Data)
}

// ReceiveChunk reads a Chunk, whose data lasts until the next call.
func (c *Conn) ReceiveChunk() (Chunk, error) {
	if c.cork.reader == nil {
		c.cork.reader = bufio.NewReaderSize(c.Conn, 2*tree.MaxChunk)
	}
	body, err := c.read(chunkHeader + tree.MaxChunk)
	if err != nil {
		return Chunk{}, err
	}
	if len(body) < chunkHeader || Form(body[0]) > Packed {
		return Chunk{}, errFrame
	}
	return Chunk{Form(body[0]), Sum(body[1:]), body[chunkHeader:]}, nil
}

// Flush hands what was written to the kernel.
func (c *Conn) Flush() error { return c.cork.flush() }

func (c *Conn) write(parts ...[]byte) error {
	c.sent = append(c.sent[:0], 0, 0, 0, 0)
	for _, part := range parts {
		c.sent = append(c.sent, part...)
	}
	binary.BigEndian.PutUint32(c.sent, uint32(len(c.sent)-4))
	_, err := c.stream.Write(c.sent)
	return err
}

func (c *Conn) read(limit int) ([]byte, error) {
	var header [4]byte
	if _, err := io.ReadFull(c.stream, header[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > uint32(limit) {
		return nil, fmt.Errorf("a frame of %d bytes is past the limit of %d", size, limit)
	}
	c.in = slices.Grow(c.in[:0], int(size))[:size]
	_, err := io.ReadFull(c.stream, c.in)
	return c.in, err
}

// cork lies under TLS, which would make a system call for each 16 KiB record.
type cork struct {
	net.Conn
	reader  *bufio.Reader // set once chunks flow
	holding bool          // set once the handshake is over

	mu   sync.Mutex // TLS may also write from within a read
	held []byte
}

func (c *cork) Read(data []byte) (int, error) {
	if c.reader != nil {
		return c.reader.Read(data)
	}
	return c.Conn.Read(data)
}

func (c *cork) Write(data []byte) (int, error) {
	if !c.holding {
		return c.Conn.Write(data)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = append(c.held, data...)
	return len(data), nil
}

func (c *cork) flush() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.held) > 0 {
		_, err = c.Conn.Write(c.held)
		c.held = c.held[:0]
	}
	return err
}
