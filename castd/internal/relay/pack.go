package relay

import (
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"spoolkit/castd/internal/tree"
	"spoolkit/castd/internal/wire"
)

// When a link has waited for the compressor maxStarved times in a row, it is
// the faster of the two, and the next plainRun chunks go as they are. An idle
// link blames the compressor only if that took a 1/minShare part of the time.
const (
	maxStarved = 16
	minShare   = 4
	plainRun   = 256
)

// The options are constants, so neither constructor can fail.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithEncoderConcurrency(tree.Lanes), zstd.WithWindowSize(tree.MaxChunk))
		return encoder
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(tree.Lanes), zstd.WithDecoderMaxMemory(tree.MaxChunk))
		return decoder
	})
)

// packer compresses the chunks of one link, where that pays.
type packer struct {
	starved, plain int
	ended          time.Time // when the last chunk was packed
	buffer         []byte
}

// pack compresses a plain chunk, if it should travel so. Idle reports whether
// the link has run out of data to send.
func (p *packer) pack(chunk *wire.Chunk, idle func() bool) {
	if p.plain > 0 {
		p.plain--
		return
	}
	data, began, last := chunk.Data(), time.Now(), p.ended
	if p.buffer = encoder().EncodeAll(data, p.buffer[:0]); len(p.buffer) <= len(data)-len(data)/32 {
		chunk.Set(wire.Packed, chunk.Sum(), copy(data, p.buffer))
	}
	p.ended = time.Now()
	// A chunk that all but vanishes leaves any link idle, and is quick to pack.
	if len(p.buffer) < tree.MinChunk/4 {
		return
	}
	if p.starved++; p.ended.Sub(began)*minShare < p.ended.Sub(last) && !last.IsZero() || !idle() {
		p.starved = 0
	} else if p.starved == maxStarved {
		p.starved, p.plain = 0, plainRun
	}
}

// unpack trades the caller's hold on a chunk for one on its plain form.
func unpack(chunk *wire.Chunk) (*wire.Chunk, error) {
	if chunk.Form() != wire.Packed {
		return chunk, nil
	}
	defer chunk.Release()
	plain := wire.NewChunk(tree.MaxChunk)
	data, err := decoder().DecodeAll(chunk.Data(), plain.Data()[:0])
	plain.Set(wire.Plain, chunk.Sum(), copy(plain.Data(), data)) // it is there already, unless zstd wanted more room
	return plain, err
}
