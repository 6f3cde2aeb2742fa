package wire

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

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

	maxMessage = 1 << 20
	sumSize    = len(Sum{})
	sizeHeader = 4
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

	socket *socket
	stream io.ReadWriter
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

func handshake(ctx context.Context, tcp net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (_ *Conn, err error) {
	defer func() {
		if err != nil {
			_ = tcp.Close()
		}
	}()
	socket, err := newSocket(tcp)
	if err != nil {
		return nil, err
	}
	secure := side(socket, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	state := secure.ConnectionState()
	if state.NegotiatedProtocol != Protocol {
		return nil, errors.New("the peer does not speak " + Protocol)
	}
	socket.corked = true
	return &Conn{Conn: tcp, Session: state.ServerName, socket: socket, stream: secure}, nil
}

// Idle reports whether the network has taken all that was flushed.
func (c *Conn) Idle() bool { return c.socket.unsent() == 0 }

// Queued reports whether the link is waiting for this machine's own wire.
func (c *Conn) Queued() bool { return c.socket.queued() }

// Message is a frame that travels as JSON.
type Message interface{ Offer | Order | Report | Hello }

// Send writes a message and flushes it.
func Send[M Message](c *Conn, message M) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return c.send(body)
}

// Receive reads a message.
func Receive[M Message](c *Conn) (message M, err error) {
	body, err := c.receive(maxMessage)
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
	return c.send(body[:end])
}

// ReceiveWant reads a Want.
func (c *Conn) ReceiveWant() (Want, error) {
	const header = 9
	body, err := c.receive(header + MaxGuesses*sumSize)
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
func (c *Conn) SendChunk(chunk *Chunk) error {
	_, err := c.stream.Write(chunk.frame)
	return err
}

// SendSame is SendChunk for word that a guess is right.
func (c *Conn) SendSame(sum Sum) error {
	chunk := NewChunk(0)
	defer chunk.Release()
	chunk.Set(Same, sum, 0)
	return c.SendChunk(chunk)
}

// ReceiveChunk reads a Chunk, which the caller must release.
func (c *Conn) ReceiveChunk() (*Chunk, error) {
	size, err := c.readSize(chunkHeader - sizeHeader + tree.MaxChunk)
	if err != nil {
		return nil, err
	} else if size < chunkHeader-sizeHeader {
		return nil, errFrame
	}
	chunk := NewChunk(sizeHeader + size - chunkHeader)
	if _, err = io.ReadFull(c.stream, chunk.frame[sizeHeader:]); err == nil && chunk.Form() > Packed {
		err = errFrame
	}
	if err != nil {
		chunk.Release()
		return nil, err
	}
	return chunk, nil
}

// Flush hands what was written to the kernel.
func (c *Conn) Flush() error { return c.socket.flush() }

// send writes a frame and flushes it.
func (c *Conn) send(body []byte) error {
	if _, err := c.stream.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)); err != nil {
		return err
	}
	return c.Flush()
}

func (c *Conn) receive(limit int) ([]byte, error) {
	size, err := c.readSize(limit)
	if err != nil {
		return nil, err
	}
	body := make([]byte, size)
	_, err = io.ReadFull(c.stream, body)
	return body, err
}

func (c *Conn) readSize(limit int) (int, error) {
	var header [sizeHeader]byte
	if _, err := io.ReadFull(c.stream, header[:]); err != nil {
		return 0, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > uint32(limit) {
		return 0, fmt.Errorf("a frame of %d bytes is past the limit of %d", size, limit)
	}
	return int(size), nil
}
