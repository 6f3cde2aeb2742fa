// Package wire is castd's protocol, inside mutual TLS 1.3.
//
// The sender holds a control link to every host. It sends an Offer, then
// Orders; the host answers each with a Report. Each of these states all that is
// true now, so a link that is rebuilt has nothing to replay.
//
// A parent holds a feed to each child, under a key made for the transfer. It
// sends a Hello; the child sends Wants for the chunks of that lane, in order;
// the parent answers each chunk with its data, or with word that the child's
// own guess at it is right.
//
// A frame is a 4-byte length and a body: JSON, except for Wants and Chunks.
package wire

import (
	"encoding/hex"
	"errors"
	"time"

	"github.com/zeebo/blake3"

	"spoolkit/castd/internal/store"
	"spoolkit/castd/internal/tree"
)

// Port is where resident daemons listen, unless told otherwise.
const Port = 7447

// Limits on a transfer.
const (
	MaxList    = 256 << 20 // bytes in the list of files
	MaxData    = 1 << 50
	MaxDirs    = 1024
	MaxTimeout = 24 * time.Hour
)

// Layout cuts a transfer into chunks: those of the list of files, then those
// of the files' data, end to end. Chunk i travels in lane i%2.
type Layout struct {
	Chunk      int
	List, Data int64
}

// ListChunks returns the number of chunks in the list of files.
func (l Layout) ListChunks() int { return l.chunks(l.List) }

// Count returns the number of chunks.
func (l Layout) Count() int { return l.chunks(l.List) + l.chunks(l.Data) }

// Total returns the progress of a host that has every chunk.
func (l Layout) Total() tree.Progress { return tree.Progress{(l.Count() + 1) / 2, l.Count() / 2} }

// Span returns where a chunk lies, within the list or else within the data.
func (l Layout) Span(index int) (offset int64, length int) {
	size := l.List
	if index >= l.ListChunks() {
		index, size = index-l.ListChunks(), l.Data
	}
	offset = int64(index) * int64(l.Chunk)
	return offset, int(min(int64(l.Chunk), size-offset))
}

func (l Layout) chunks(size int64) int { return int((size + int64(l.Chunk) - 1) / int64(l.Chunk)) }

// Offer opens a control link. A host that knows the session goes on with it.
type Offer struct {
	Session string // unique to this transfer and host; feeds give it as the TLS server name
	Host    string // what the sender calls this host
	Pass    Pass
	Layout  Layout
	List    []byte // the list of files, if it is too short to be worth chunks; Layout.List is then 0
	Dirs    []store.Dir
	Timeout time.Duration
}

// Check refuses an offer that is past a limit.
func (o Offer) Check() error {
	l := o.Layout
	sized := l.Chunk >= tree.MinChunk && l.Chunk <= tree.MaxChunk && l.List >= 0 && l.List <= MaxList && l.Data >= 0 && l.Data <= MaxData
	if !sized || l.Count() == 0 || (l.List == 0) == (len(o.List) == 0) || len(o.Dirs) < 1 || len(o.Dirs) > MaxDirs ||
		o.Timeout <= 0 || o.Timeout > MaxTimeout || o.Session == "" || len(o.Pass.Key) < 32 {
		return errors.New("the offer is past a limit of the protocol")
	}
	return nil
}

// Order is what the sender wants of a host. An empty one asks for a Report.
type Order struct {
	Feeds  []Feed  `json:",omitempty"`
	Digest *Digest `json:",omitempty"` // of every chunk, once the source is known not to have changed
	End    Ending  `json:",omitempty"`
}

// Ending says what becomes of unfinished files when a session ends.
type Ending string

// The endings.
const (
	Discard Ending = "discard"
	Suspend Ending = "suspend" // keep them for the next transfer
)

// Feed is a child to serve.
type Feed struct {
	Addr, Session string
	Hello
}

// Hello opens a feed. It displaces any feed of that lane with no later epoch.
type Hello struct{ Lane, Epoch int }

// Report is how a host stands.
type Report struct {
	Have     tree.Progress
	Received int64  `json:",omitempty"` // bytes of chunks, as they travelled
	Work     int64  `json:",omitempty"` // grows while the host is busy with its disk
	Done     bool   `json:",omitempty"` // every file is verified, synced and in place
	Error    string `json:",omitempty"`
}

// Sum is the hash of a chunk. The zero Sum stands for none.
type Sum [16]byte

// Hash returns the Sum of a chunk's data: BLAKE3, cut to 128 bits.
func Hash(data []byte) Sum {
	full := blake3.Sum256(data)
	return Sum(full[:])
}

// MarshalText keeps a Sum short in JSON.
func (s Sum) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, s[:]), nil }

// UnmarshalText undoes MarshalText.
func (s *Sum) UnmarshalText(text []byte) error {
	if len(text) != 2*len(s) {
		return errFrame
	}
	_, err := hex.Decode(s[:], text)
	return err
}

// Digest stands for all the data of a transfer: a hash chain for each lane.
type Digest [tree.Lanes]Sum

// Add extends a lane's chain by the sum of its next chunk.
func (d *Digest) Add(lane int, sum Sum) { d[lane] = Hash(append(d[lane][:], sum[:]...)) }

// Want asks for the chunks First, First+2 and so on, one for each guess: the
// sum of what the child already holds in that chunk's place, if anything.
type Want struct {
	First   int
	Guesses []Sum
}
