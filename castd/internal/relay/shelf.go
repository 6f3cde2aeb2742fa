package relay

import (
	"context"
	"sync"

	"spoolkit/castd/internal/tree"
	"spoolkit/castd/internal/wire"
)

// How many of the latest chunks, and of their sums, stay in memory. A child
// that is further behind is served from the disk.
const (
	shelfChunks = 96
	shelfSums   = 32 << 10
)

// shelf passes chunks from a host's parents to its children.
type shelf struct {
	mu      sync.Mutex
	changed [tree.Lanes]sync.Cond
	feeds   [tree.Lanes]int // how many children each lane has
	stored  tree.Progress   // verified and on the disk
	sums    []knownSum
	chunks  [shelfChunks]offered
}

// In both rings, next is the index of the chunk in that place, plus one.
type (
	knownSum struct {
		next int
		sum  wire.Sum
	}
	offered struct {
		next   int
		chunk  *wire.Chunk // as it came, perhaps not yet verified
		takers int         // children that have yet to take it
	}
)

func (o *offered) clear() {
	if o.chunk != nil {
		o.chunk.Release()
	}
	*o = offered{}
}

func newShelf(layout wire.Layout) *shelf {
	s := &shelf{sums: make([]knownSum, min(layout.Count(), shelfSums))}
	for lane := range s.changed {
		s.changed[lane].L = &s.mu
	}
	return s
}

func (s *shelf) expect(feeds [tree.Lanes]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.feeds = feeds
}

// offer lets children have a chunk before this host has looked into it.
func (s *shelf) offer(index int, chunk *wire.Chunk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if takers := s.feeds[index%tree.Lanes]; takers > 0 {
		chunk.Hold()
		s.chunks[index%shelfChunks].clear()
		s.chunks[index%shelfChunks] = offered{index + 1, chunk, takers}
		s.changed[index%tree.Lanes].Broadcast()
	}
}

// withdraw takes back a chunk that proved bad.
func (s *shelf) withdraw(index int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chunks[index%shelfChunks].clear()
}

// store records that the next chunk of its lane is on the disk.
func (s *shelf) store(index int, sum wire.Sum) {
	s.mu.Lock()
	s.sums[index%len(s.sums)] = knownSum{index + 1, sum}
	s.stored[index%tree.Lanes] = max(s.stored[index%tree.Lanes], index/tree.Lanes+1)
	s.mu.Unlock()
	s.changed[index%tree.Lanes].Broadcast()
}

// holds reports whether take would return at once.
func (s *shelf) holds(index int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.holdsLocked(index)
}

func (s *shelf) holdsLocked(index int) bool {
	return s.chunks[index%shelfChunks].next == index+1 || index/tree.Lanes < s.stored[index%tree.Lanes]
}

// take waits for a chunk, which the caller must release. If it is only on the
// disk the chunk is nil, and the sum may be zero too. The caller arranges for
// wake to be called when ctx ends.
func (s *shelf) take(ctx context.Context, index int) (*wire.Chunk, wire.Sum, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.holdsLocked(index) {
		if err := ctx.Err(); err != nil {
			return nil, wire.Sum{}, err
		}
		s.changed[index%tree.Lanes].Wait()
	}
	if held := &s.chunks[index%shelfChunks]; held.next == index+1 {
		chunk := held.chunk
		chunk.Hold()
		if held.takers--; held.takers == 0 {
			held.clear() // the next chunk finds this memory still in the cache
		}
		return chunk, chunk.Sum(), nil
	}
	if known := s.sums[index%len(s.sums)]; known.next == index+1 {
		return nil, known.sum, nil
	}
	return nil, wire.Sum{}, nil
}

func (s *shelf) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for lane := range s.changed {
		s.changed[lane].Broadcast()
	}
}
