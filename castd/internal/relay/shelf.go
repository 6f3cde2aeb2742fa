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
	stored  tree.Progress // verified and on the disk
	sums    []slot[wire.Sum]
	chunks  [shelfChunks]slot[wire.Chunk] // as they came, perhaps not yet verified
}

// slot is a place in a ring.
type slot[T any] struct {
	next  int // the index of the chunk that it holds, plus one
	value T
}

func newShelf(layout wire.Layout) *shelf {
	s := &shelf{sums: make([]slot[wire.Sum], min(layout.Count(), shelfSums))}
	for lane := range s.changed {
		s.changed[lane].L = &s.mu
	}
	return s
}

// offer lets children have a chunk before this host has looked into it.
func (s *shelf) offer(index int, chunk wire.Chunk) {
	s.mu.Lock()
	held := &s.chunks[index%shelfChunks]
	chunk.Data = append(held.value.Data[:0], chunk.Data...)
	held.next, held.value = index+1, chunk
	s.mu.Unlock()
	s.changed[index%tree.Lanes].Broadcast()
}

// withdraw takes back a chunk that proved bad.
func (s *shelf) withdraw(index int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chunks[index%shelfChunks].next = 0
}

// store records that the next chunk of its lane is on the disk.
func (s *shelf) store(index int, sum wire.Sum) {
	s.mu.Lock()
	s.sums[index%len(s.sums)] = slot[wire.Sum]{index + 1, sum}
	s.stored[index%tree.Lanes] = max(s.stored[index%tree.Lanes], index/tree.Lanes+1)
	s.mu.Unlock()
	s.changed[index%tree.Lanes].Broadcast()
}

func (s *shelf) progress() tree.Progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stored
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

// take waits for a chunk and copies it to buffer. If it is only on the disk,
// the result has no data, and its sum may be zero too. The caller arranges for
// wake to be called when ctx ends.
func (s *shelf) take(ctx context.Context, index int, buffer []byte) (wire.Chunk, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.holdsLocked(index) {
		if err := ctx.Err(); err != nil {
			return wire.Chunk{}, err
		}
		s.changed[index%tree.Lanes].Wait()
	}
	if held := s.chunks[index%shelfChunks]; held.next == index+1 {
		return wire.Chunk{Form: held.value.Form, Sum: held.value.Sum, Data: append(buffer[:0], held.value.Data...)}, nil
	}
	if known := s.sums[index%len(s.sums)]; known.next == index+1 {
		return wire.Chunk{Sum: known.value}, nil
	}
	return wire.Chunk{}, nil
}

func (s *shelf) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for lane := range s.changed {
		s.changed[lane].Broadcast()
	}
}
