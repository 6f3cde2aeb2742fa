package relay

import (
	"context"
	"crypto/tls"
	"sync"
	"sync/atomic"
	"time"

	"spoolkit/castd/internal/store"
	"spoolkit/castd/internal/tree"
	"spoolkit/castd/internal/wire"
)

// minRecheck is the shortest pause between two looks at a source that has been read.
const minRecheck = 50 * time.Millisecond

// Origin feeds the tops of the trees from the source's files.
type Origin struct {
	// Sealed yields the digest once every chunk has been read, and no file has changed.
	Sealed chan wire.Digest
	// Failed yields the first fault in reading the source, or change to it.
	Failed chan error

	forwarder
	source     *store.Source
	alwaysPack bool
	reading    atomic.Int32
	over       chan struct{} // closed by Wait

	mu     sync.Mutex
	summed tree.Progress
	digest wire.Digest
	latest [tree.Lanes]*wire.Conn // the feed that last sent data
}

// NewOrigin serves source, whose encoded list is list. Set alwaysPack when
// links beyond the first may be much slower.
func NewOrigin(source *store.Source, list []byte, layout wire.Layout, config *tls.Config, alwaysPack bool) *Origin {
	o := &Origin{Sealed: make(chan wire.Digest, 1), Failed: make(chan error, 1), source: source, alwaysPack: alwaysPack,
		over: make(chan struct{})}
	o.forwarder = forwarder{layout: layout, tls: config, shelf: newShelf(layout), list: list, origin: o,
		newReader: func() reader { return originReader{source.Reader(), o} }}
	o.shelf.stored = layout.Total()
	return o
}

// SetFeeds says which hosts to feed from now until ctx ends.
func (o *Origin) SetFeeds(ctx context.Context, feeds []wire.Feed) { o.setFeeds(ctx, feeds) }

// Wait ends the watch on the source, and waits for the feeds to stop.
func (o *Origin) Wait() {
	close(o.over)
	o.running.Wait()
}

// Reading reports whether a feed is waiting for the source's disk.
func (o *Origin) Reading() bool { return o.reading.Load() > 0 }

// hashed adds a chunk to the digest, the first time that it is read.
func (o *Origin) hashed(index int, sum wire.Sum) {
	o.mu.Lock()
	first := index/tree.Lanes == o.summed[index%tree.Lanes]
	if first {
		o.summed[index%tree.Lanes]++
		o.digest.Add(index%tree.Lanes, sum)
	}
	last, digest := first && o.summed == o.layout.Total(), o.digest
	o.mu.Unlock()
	if last {
		o.running.Go(func() { o.seal(digest) })
	}
}

// seal gives out the digest if no file has changed, and goes on looking: a host
// that is far behind may be this one, and would put the old data over an edit.
func (o *Origin) seal(digest wire.Digest) {
	for first := true; ; first = false {
		began := time.Now()
		if o.fail(o.source.Check()) != nil {
			return
		} else if first {
			o.Sealed <- digest
		}
		select {
		case <-o.over:
			return
		case <-time.After(max(minRecheck, 10*time.Since(began))):
		}
	}
}

// keepStep holds back a lane that is ahead while the other waits for the wire,
// and reports whether it did. TCP may share a wire unevenly for long, and the
// hosts below, which give each lane half of theirs, could never make up for it.
//
// The lane rests no longer than its last chunk took to leave, so it keeps half
// of the wire. If the other is held up by a slow host, that then stands out.
func (o *Origin) keepStep(ctx context.Context, index int, conn *wire.Conn) (held bool) {
	for lane, rests := index%tree.Lanes, 0; ctx.Err() == nil; held = true {
		o.mu.Lock()
		o.latest[lane] = conn
		other, ahead := o.latest[1-lane], index/tree.Lanes > o.summed[1-lane]
		o.mu.Unlock()
		if conn.Queued() {
			rests++
		} else {
			rests--
		}
		if !ahead || rests < 0 || other == nil || !other.Queued() {
			break
		}
		time.Sleep(time.Millisecond)
	}
	return held
}

func (o *Origin) fail(err error) error {
	if err != nil {
		select {
		case o.Failed <- err:
		default:
		}
	}
	return err
}

type originReader struct {
	*store.SourceReader
	origin *Origin
}

func (r originReader) Read(data []byte, at int64) error {
	r.origin.reading.Add(1)
	defer r.origin.reading.Add(-1)
	return r.origin.fail(r.SourceReader.Read(data, at))
}
