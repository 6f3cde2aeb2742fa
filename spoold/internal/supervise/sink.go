package supervise

import (
	"cmp"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"spoolkit/internal/config"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/outbox"
)

// budget is what a job's two streams share.
type budget struct {
	limit   int64
	used    atomic.Int64
	blocked atomic.Int32
	// hopeless ends the wait for room: the job's time is up, or its own files may fill the disk.
	hopeless atomic.Bool
	abort    func() // ends the job
}

func (b *budget) written() int64 { return b.used.Load() }

// waiting reports whether output is held up by a full disk.
func (b *budget) waiting() bool { return b.blocked.Load() > 0 }

// holdOutput is how long a little output stays in memory. That of a shorter
// job goes straight into the journal.
const holdOutput = 10 * time.Millisecond

// sink writes one stream to its file. On a full disk it waits, and the job with
// it, so that nothing is lost.
type sink struct {
	*budget
	site   *outbox.Site
	suffix string

	mu      sync.Mutex // guards the rest
	held    []byte
	spilled bool // nothing more is held
	file    *os.File
	err     error
	closed  bool
}

func newSinks(site *outbox.Site, limit int64, abort func()) [2]*sink {
	shared := &budget{limit: limit, abort: abort}
	return [2]*sink{{budget: shared, site: site, suffix: outbox.Res}, {budget: shared, site: site, suffix: outbox.Err}}
}

// Write never fails: it ends the job, and close tells why.
func (s *sink) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil || s.closed {
		return len(data), nil
	}
	size := int64(len(data))
	over := s.used.Add(size) - s.limit
	if s.held = append(s.held, data[:max(0, min(size, size-over))]...); s.spilled || len(s.held) > outbox.MaxCarried {
		s.flush()
	}
	if over > 0 {
		s.flush()
		s.err = fmt.Errorf("it printed more than max_output, %v; the rest is cut off", config.Size(s.limit))
	}
	if s.err != nil {
		s.abort()
	}
	return len(data), nil
}

// spill ends the holding of output. It does not wait for room, since no one
// would end that wait.
func (s *sink) spill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spilled = true; !s.closed && len(s.held) > 0 {
		count, _ := s.write(s.held) // flush meets any failure again
		s.held = s.held[count:]
	}
}

func (s *sink) flush() {
	for rest := s.held; len(rest) > 0 && s.err == nil; {
		count, err := s.write(rest)
		if rest = rest[count:]; folder.NoRoom(err) && !s.hopeless.Load() {
			s.blocked.Add(1)
			time.Sleep(retryEvery)
			s.blocked.Add(-1)
		} else if err != nil {
			s.err = fmt.Errorf("its output could not be written: %w", err)
		}
	}
	s.held, s.spilled = s.held[:0], true
}

func (s *sink) write(data []byte) (int, error) {
	if s.file == nil {
		work, err := folder.Open(s.site.Work)
		if err != nil {
			return 0, err
		}
		defer work.Close()
		if s.file, err = work.Create(s.site.Stem+s.suffix, s.site.Mode, s.site.Owner); err != nil {
			return 0, err
		}
	}
	return s.file.Write(data)
}

// take closes the sink and returns its output, if all of that is in memory.
func (s *sink) take() (output []byte, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return s.held, s.file == nil && s.err == nil
}

// close puts all of the output into the file.
func (s *sink) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush()
	if s.closed = true; s.file != nil {
		s.err = cmp.Or(s.err, s.file.Close())
	}
	return s.err
}
