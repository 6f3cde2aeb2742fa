package wire

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"spoolkit/castd/internal/tree"
)

// Form says what a Chunk's data is.
type Form byte

// The forms.
const (
	Same   Form = iota // no data: the child's guess is right
	Plain              // the chunk as it is
	Packed             // the chunk in zstd
)

const chunkHeader = sizeHeader + 1 + sumSize

// Chunk answers one guess of a Want. It is kept as the frame that it travels
// in, so that a host forwards the very bytes that it received.
type Chunk struct {
	frame   []byte // size, form, sum, data
	holders atomic.Int32
}

var chunks = sync.Pool{New: func() any { return &Chunk{frame: make([]byte, chunkHeader+tree.MaxChunk)} }}

// NewChunk returns a chunk with room for size bytes of data, and one holder.
func NewChunk(size int) *Chunk {
	c := chunks.Get().(*Chunk)
	c.holders.Store(1)
	c.Set(Plain, Sum{}, size)
	return c
}

// Set says what the chunk is, and cuts its data to size.
func (c *Chunk) Set(form Form, sum Sum, size int) {
	c.frame = c.frame[:chunkHeader+size]
	binary.BigEndian.PutUint32(c.frame, uint32(len(c.frame)-sizeHeader))
	c.frame[sizeHeader] = byte(form)
	copy(c.frame[sizeHeader+1:], sum[:])
}

// Form returns what the data is.
func (c *Chunk) Form() Form { return Form(c.frame[sizeHeader]) }

// Sum returns the hash of the plain data, as the source computed it.
func (c *Chunk) Sum() Sum { return Sum(c.frame[sizeHeader+1:]) }

// Data returns the data. Only a sole holder may change it.
func (c *Chunk) Data() []byte { return c.frame[chunkHeader:] }

// Hold adds a holder.
func (c *Chunk) Hold() { c.holders.Add(1) }

// Release removes a holder. After the last, the chunk's memory is used again.
func (c *Chunk) Release() {
	if c.holders.Add(-1) == 0 {
		chunks.Put(c)
	}
}
