package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"time"
)

// The frames and flags of HTTP/2 (RFC 9113, §6).
const (
	frameData, frameHeaders, frameReset, frameSettings, framePing, frameWindow = 0, 1, 3, 4, 6, 8
	flagEnd, flagAck, flagHeadersEnd                                           = 1, 1, 4
)

const putPath = "/etcdserverpb.KV/Put"

// grpcConn is the least of gRPC that etcd answers. It keeps etcd's client out
// of go.mod, and leaves etcd more of the processor than that would.
type grpcConn struct {
	wake chan struct{}

	mu    sync.Mutex // guards the rest
	out   []byte
	next  uint32
	calls map[uint32]chan []byte
}

func newGRPC(conn net.Conn) *grpcConn {
	c := &grpcConn{wake: make(chan struct{}, 1), out: []byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), next: 1, calls: map[uint32]chan []byte{}}
	c.frame(frameSettings, 0, 0, nil)
	c.frame(frameWindow, 0, 0, binary.BigEndian.AppendUint32(nil, 1<<30))
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		c.read(bufio.NewReaderSize(conn, 64<<10))
	}()
	go func() {
		for {
			select {
			case <-closed:
				return
			case <-c.wake:
			}
			runtime.Gosched() // for other calls to share the write
			c.mu.Lock()
			out := c.out
			c.out = nil
			c.mu.Unlock()
			_, _ = conn.Write(out) // the calls time out
		}
	}()
	return c
}

// frame queues a frame. The caller holds mu.
func (c *grpcConn) frame(kind, flags byte, stream uint32, payload []byte) {
	c.out = append(binary.BigEndian.AppendUint32(c.out, uint32(len(payload))<<8|uint32(kind)), flags)
	c.out = append(binary.BigEndian.AppendUint32(c.out, stream), payload...)
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// read gives each call its message, or nil if its stream ends without one.
func (c *grpcConn) read(in io.Reader) {
	for head := make([]byte, 9); ; {
		if _, err := io.ReadFull(in, head); err != nil {
			return
		}
		payload, kind, flags, stream := make([]byte, binary.BigEndian.Uint32(head)>>8), head[3], head[4], binary.BigEndian.Uint32(head[5:])
		if _, err := io.ReadFull(in, payload); err != nil {
			return
		}
		c.mu.Lock()
		switch reply := c.calls[stream]; {
		case (kind == frameSettings || kind == framePing) && flags&flagAck == 0:
			if kind == frameSettings {
				payload = nil
			}
			c.frame(kind, flagAck, 0, payload)
		case reply != nil && kind == frameData:
			reply <- payload[5:]
			delete(c.calls, stream)
		case reply != nil && (kind == frameReset || kind == frameHeaders && flags&flagEnd != 0):
			close(reply)
			delete(c.calls, stream)
		}
		c.mu.Unlock()
	}
}

func (c *grpcConn) call(path string, message []byte, limit time.Duration) ([]byte, error) {
	headers := []byte{0x83, 0x86} // POST, http; the rest are literals (RFC 7541, §6.2.2)
	for _, header := range [][2]string{{"\x04", path}, {"\x01", "etcd"}, {"\x0f\x10", "application/grpc"}} {
		headers = append(append(append(headers, header[0]...), byte(len(header[1]))), header[1]...)
	}
	reply := make(chan []byte, 1)
	c.mu.Lock()
	c.calls[c.next] = reply
	c.frame(frameHeaders, flagHeadersEnd, c.next, headers)
	c.frame(frameData, flagEnd, c.next, append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...))
	c.next += 2
	c.mu.Unlock()
	select {
	case answer := <-reply:
		if answer == nil {
			return nil, errors.New("etcd refused " + path)
		}
		return answer, nil
	case <-time.After(limit):
		return nil, errors.New("etcd did not answer " + path)
	}
}

// field appends a short string to a protocol buffer.
func field(message []byte, number byte, value string) []byte {
	return append(append(message, number<<3|2, byte(len(value))), value...)
}

func putRequest(key int) []byte {
	return field(field(nil, 1, fmt.Sprint("key", key)), 2, strings.Repeat("v", 100))
}

func (c *grpcConn) put(key int) error {
	_, err := c.call(putPath, putRequest(key), time.Minute)
	return err
}

// get is a linearizable read.
func (c *grpcConn) get(limit time.Duration) error {
	_, err := c.call("/etcdserverpb.KV/Range", field(nil, 1, "key0"), limit)
	return err
}

// leads compares the member in a status's header with the leader that it names.
func (c *grpcConn) leads() bool {
	status, err := c.call("/etcdserverpb.Maintenance/Status", nil, time.Second)
	numbers, texts := fields(status)
	header, _ := fields(texts[1])
	return err == nil && numbers[4] == header[2]
}

func fields(message []byte) (numbers map[uint64]uint64, texts map[uint64][]byte) {
	numbers, texts = map[uint64]uint64{}, map[uint64][]byte{}
	for len(message) > 0 {
		tag, tagSize := binary.Uvarint(message)
		value, size := binary.Uvarint(message[tagSize:])
		if numbers[tag>>3], message = value, message[tagSize+size:]; tag&7 == 2 {
			texts[tag>>3], message = message[:value], message[value:]
		}
	}
	return numbers, texts
}
