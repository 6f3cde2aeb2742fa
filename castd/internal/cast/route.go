package cast

import (
	"context"
	"net"
	"slices"
	"time"

	"spoolkit/castd/internal/tree"
	"spoolkit/castd/internal/wire"
)

// route tells each parent, the source too, of any change in whom it feeds.
// A child is named only once it has taken the offer, and so will answer.
func (b *broadcast) route(links context.Context) {
	b.watch.moved = false
	b.epoch++
	feeds := map[int][]wire.Feed{}
	for i, parents := range b.plan.Parents() {
		child := b.hosts[i]
		for lane, parent := range parents {
			if child.addr == nil || parent >= 0 && b.hosts[parent].addr == nil {
				parent = tree.None
			}
			if parent != child.parents[lane] {
				child.parents[lane], child.epochs[lane], child.fed[lane] = parent, b.epoch, time.Now()
				b.watch.before = nil
			}
			if parent != tree.None {
				feeds[parent] = append(feeds[parent], wire.Feed{Addr: b.addrFrom(parent, child), Session: child.session,
					Hello: wire.Hello{Lane: lane, Epoch: child.epochs[lane]}})
			}
		}
	}
	b.origin.SetFeeds(links, feeds[tree.Source])
	for i, h := range b.hosts {
		if !slices.Equal(h.feeds, feeds[i]) {
			h.feeds = feeds[i]
			b.instruct(h)
		}
	}
}

// addrFrom returns the address at which a parent finds a child. A child that
// the sender reaches by loopback is the sender's own machine.
func (b *broadcast) addrFrom(parent int, child *host) string {
	if parent != tree.Source && child.addr.IP.IsLoopback() && !b.hosts[parent].addr.IP.IsLoopback() {
		return (&net.TCPAddr{IP: b.hosts[parent].sender, Port: child.addr.Port}).String()
	}
	return child.addr.String()
}

// instruct sends a host its orders, which it answers with a report.
func (b *broadcast) instruct(h *host) { h.order(wire.Order{Feeds: h.feeds, Digest: b.digest}) }

func (b *broadcast) poll() {
	for _, h := range b.hosts {
		if h.addr != nil {
			b.instruct(h)
		}
	}
}
