// Package cast runs a broadcast from the sender's side.
//
// A goroutine for each host reaches it and relays its reports. One loop owns
// the trees: it asks every host how it stands at each tick, moves those that
// are silent, stuck or slow, and tells the parents whom to feed.
package cast

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"strings"
	"sync"
	"time"

	"spoolkit/castd/internal/relay"
	"spoolkit/castd/internal/store"
	"spoolkit/castd/internal/tree"
	"spoolkit/castd/internal/wire"
	"spoolkit/internal/clusterkey"
	"spoolkit/internal/hostlist"
)

// maxInline bounds the bytes spent on giving each host the list of files in
// its offer, which lets it ask for data at once.
const maxInline = 64 << 10

// Options describe a broadcast.
type Options struct {
	Source  *store.Source
	Hosts   []hostlist.Host
	Key     clusterkey.Key // the daemons'; nil to use ssh alone
	SSH     bool           // use ssh where no daemon serves
	Port    int            // of the daemons; over ssh, 0 takes any that is free
	Rate    float64        // of a link, in bytes a second, for the chunk size
	Timeout time.Duration  // for a host that is silent or stuck
	Partial bool           // keep unfinished files when ctx ends

	// Notice is told, from any goroutine, of what the user should know.
	Notice func(string)
	// Progress is told at each tick how far the last host has got, in bytes.
	Progress func(int64)
}

// Verdict is how a broadcast ended for one host.
type Verdict struct {
	Host     hostlist.Host
	Err      error // nil if the host holds a verified, synced copy
	SSH      bool
	Received int64
	Took     time.Duration
}

// Plan returns the trees for hosts.
func Plan(hosts []hostlist.Host) *tree.Plan {
	groups := make([]string, len(hosts))
	for i, host := range hosts {
		groups[i] = host.Group
	}
	return tree.New(groups)
}

// broadcast is the state of Run. Only its loop changes it.
type broadcast struct {
	Options
	offer     wire.Offer
	daemonTLS *tls.Config
	ssh       sshStarter
	origin    *relay.Origin
	events    chan event

	began      time.Time
	hosts      []*host
	plan       *tree.Plan
	epoch      int
	digest     *wire.Digest
	unfinished int
	watch      watch
}

// Run copies the source to every host. An error means that the broadcast as a
// whole was given up; the verdicts then say which hosts had finished.
func Run(ctx context.Context, options Options) ([]Verdict, error) {
	b, err := prepare(options)
	if err != nil {
		return nil, err
	}
	links, stopLinks := context.WithCancel(context.WithoutCancel(ctx)) // they outlast a Ctrl-C, to clean up
	var running sync.WaitGroup
	// The hosts nearest the source have most to do, so they are reached first.
	for _, i := range b.plan.ByDepth() {
		running.Go(func() { b.hosts[i].reach(links, b) })
	}
	err = b.loop(ctx, links)
	verdicts := make([]Verdict, len(b.hosts))
	for i, h := range b.hosts {
		if verdicts[i] = h.verdict; !h.finished {
			verdicts[i].Err = errCalledOff
		}
	}
	b.dismiss(err != nil && ctx.Err() != nil && b.Partial)
	stopLinks()
	running.Wait()
	if err == nil { // else a feed may be stuck on the source's disk
		b.origin.Wait()
	}
	return verdicts, err
}

func prepare(options Options) (*broadcast, error) {
	b := &broadcast{Options: options, began: time.Now(), plan: Plan(options.Hosts),
		events: make(chan event, 2*len(options.Hosts)), unfinished: len(options.Hosts)}
	list := b.Source.Encode()
	b.offer = wire.Offer{Timeout: b.Timeout, Dirs: b.Source.Dirs,
		Layout: wire.Layout{Chunk: b.plan.ChunkSize(b.Source.Size, b.Rate), List: int64(len(list)), Data: b.Source.Size}}
	if len(list) > wire.MaxList || len(b.Source.Dirs) > wire.MaxDirs || b.Source.Size > wire.MaxData {
		return nil, fmt.Errorf("too much for one transfer: more than %d folders named, %d MiB of names or 1 PiB of data",
			wire.MaxDirs, wire.MaxList>>20)
	}
	if len(list)*len(b.Hosts) <= maxInline && b.Source.Size > 0 {
		b.offer.List, b.offer.Layout.List = list, 0
	}
	var err error
	if b.offer.Pass, err = wire.NewPass(); err != nil {
		return nil, err
	}
	feedTLS, err := b.offer.Pass.TLS()
	if err != nil {
		return nil, err
	}
	if b.Key != nil {
		if b.daemonTLS, err = wire.TLS(b.Key); err != nil {
			return nil, err
		}
	}
	b.ssh.turns = make(chan struct{}, maxLogins)
	b.origin = relay.NewOrigin(b.Source, list, b.offer.Layout, feedTLS, b.plan.Grouped())
	transfer := strings.ToLower(rand.Text())
	for i, listed := range b.Hosts {
		b.hosts = append(b.hosts, &host{Host: listed, index: i, session: fmt.Sprint(transfer, "-", i), inTrees: true,
			orders: make(chan wire.Order, 1), verdict: Verdict{Host: listed}, parents: tree.Parents{tree.None, tree.None}})
	}
	return b, nil
}

// loop runs until every host has a verdict.
func (b *broadcast) loop(ctx, links context.Context) error {
	ticker := time.NewTicker(b.interval())
	defer ticker.Stop()
	for b.unfinished > 0 {
		select {
		case e := <-b.events:
			b.apply(e)
			for range len(b.events) {
				b.apply(<-b.events)
			}
			if b.watch.answered() {
				b.setAsideSlow()
			}
		case <-ticker.C:
			b.tick()
		case digest := <-b.origin.Sealed:
			b.digest = &digest
			b.poll()
		case err := <-b.origin.Failed:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		if b.watch.moved {
			b.route(links)
		}
	}
	return nil
}

// dismiss ends every session, and waits a little for unfinished hosts to clean up.
func (b *broadcast) dismiss(keep bool) {
	order := wire.Order{End: wire.Discard}
	if keep {
		order.End = wire.Suspend
	}
	cleaning := map[*host]bool{}
	for _, h := range b.hosts {
		if h.order(order); !h.finished && h.addr != nil {
			cleaning[h] = true
		}
	}
	for patience := time.After(maxCleanUp); len(cleaning) > 0; {
		select {
		case e := <-b.events:
			if e.kind == lost || e.kind == failed {
				delete(cleaning, e.host)
			}
		case <-patience:
			return
		}
	}
}
