// Package relay moves chunks down the trees.
//
// On a host, a Server accepts links, and a session stands for each transfer.
// In each lane an intake asks the parent for chunks, puts each on the shelf,
// then verifies and stores it; a feed to each child takes them from the shelf.
// The sender has only feeds, and its Origin reads what they ask for.
package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"spoolkit/castd/internal/tree"
	"spoolkit/castd/internal/wire"
)

// Bounds on the pause before a broken feed is dialled again.
const (
	minRedial = 20 * time.Millisecond
	maxRedial = time.Second
)

// reader reads a transfer's data, for one goroutine.
type reader interface {
	Read(data []byte, at int64) error
	io.Closer
}

// forwarder feeds a host's children.
type forwarder struct {
	layout    wire.Layout
	tls       *tls.Config
	shelf     *shelf
	list      []byte        // the encoded list of files, as far as it is stored
	newReader func() reader // for data that is stored
	origin    *Origin       // set at the source

	feeds   map[wire.Feed]context.CancelFunc // for setFeeds alone
	running sync.WaitGroup
}

// setFeeds starts the feeds that are new and stops those that are gone.
func (f *forwarder) setFeeds(ctx context.Context, feeds []wire.Feed) {
	if f.feeds == nil {
		f.feeds = map[wire.Feed]context.CancelFunc{}
	}
	for feed, stop := range f.feeds {
		if !slices.Contains(feeds, feed) {
			stop()
			delete(f.feeds, feed)
		}
	}
	var count [tree.Lanes]int
	defer func() { f.shelf.expect(count) }()
	for _, feed := range feeds {
		count[uint(feed.Lane)%tree.Lanes]++
		if f.feeds[feed] == nil {
			ctx, stop := context.WithCancel(ctx)
			f.feeds[feed] = stop
			f.running.Go(func() { f.keepFeeding(ctx, feed) })
		}
	}
}

// keepFeeding rebuilds a feed until ctx ends. It reports no fault: the sender
// sees that the child is stuck, and gives it another parent.
func (f *forwarder) keepFeeding(ctx context.Context, feed wire.Feed) {
	defer context.AfterFunc(ctx, f.shelf.wake)()
	for pause := minRedial; ; pause = min(2*pause, maxRedial) {
		began := time.Now()
		if conn, err := wire.Dial(ctx, feed.Addr, feed.Session, f.tls); err == nil {
			stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
			_ = f.feed(ctx, conn, feed.Hello)
			stop()
			_ = conn.Close()
		}
		if time.Since(began) > maxRedial {
			pause = minRedial
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// feed answers a child's wants until the link ends.
func (f *forwarder) feed(ctx context.Context, conn *wire.Conn, hello wire.Hello) error {
	if err := wire.Send(conn, hello); err != nil {
		return err
	}
	out := &outlet{forwarder: f, conn: conn}
	defer out.close()
	for {
		want, err := conn.ReceiveWant()
		if err != nil {
			return err
		}
		for i, guess := range want.Guesses {
			if err := out.send(ctx, want.First+i*tree.Lanes, guess); err != nil {
				return err
			}
		}
		if err := conn.Flush(); err != nil {
			return err
		}
	}
}

// outlet is the state of one link to a child.
type outlet struct {
	*forwarder
	conn   *wire.Conn
	reader reader // nil until it is needed
	packer packer
}

// send answers one guess. Answers without data wait to leave together.
func (o *outlet) send(ctx context.Context, index int, guess wire.Sum) error {
	if index >= o.layout.Count() {
		return errors.New("no such chunk")
	}
	if !o.shelf.holds(index) {
		if err := o.conn.Flush(); err != nil {
			return err
		}
	}
	chunk, sum, err := o.shelf.take(ctx, index)
	if err != nil {
		return err
	}
	right := func() bool { return guess != wire.Sum{} && guess == sum }
	fromDisk := chunk == nil && !right()
	if fromDisk {
		if chunk, err = o.load(index, sum); err != nil {
			return err
		}
		sum = chunk.Sum()
	}
	if chunk != nil {
		defer chunk.Release()
	}
	if right() {
		return o.conn.SendSame(sum)
	}
	if held := o.origin != nil && o.origin.keepStep(ctx, index, o.conn); fromDisk {
		o.packer.pack(chunk, func() bool { return !held && (o.origin == nil || !o.origin.alwaysPack) && o.conn.Idle() })
	}
	if err := o.conn.SendChunk(chunk); err != nil {
		return err
	}
	return o.conn.Flush()
}

// load reads a chunk from the disk, and hashes it unless its sum is known.
func (o *outlet) load(index int, sum wire.Sum) (*wire.Chunk, error) {
	at, length := o.layout.Span(index)
	chunk := wire.NewChunk(length)
	if index < o.layout.ListChunks() {
		copy(chunk.Data(), o.list[at:])
	} else {
		if o.reader == nil {
			o.reader = o.newReader()
		}
		if err := o.reader.Read(chunk.Data(), at); err != nil {
			return nil, err
		}
	}
	if sum == (wire.Sum{}) {
		if sum = wire.Hash(chunk.Data()); o.origin != nil {
			o.origin.hashed(index, sum)
		}
	}
	chunk.Set(wire.Plain, sum, length)
	return chunk, nil
}

func (o *outlet) close() {
	if o.reader != nil {
		_ = o.reader.Close() // it wrote nothing
	}
}
