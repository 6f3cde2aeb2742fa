// Package replica joins a core.Core to its disk, its peers and its clients.
//
// There is no central goroutine, as each hand-off would add to every request.
// Whoever has news (a connection's reader, the disk's writer or the timer)
// takes the lock, tells the core, and sends what comes out. Sends never block.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"spoolkit/internal/clusterkey"
	"spoolkit/timeserverd/internal/clock"
	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/core"
	"spoolkit/timeserverd/internal/paxos"
	"spoolkit/timeserverd/internal/peer"
	"spoolkit/timeserverd/internal/store"
)

const (
	minLog = 1 << 20
	maxLog = 32 << 20
)

// Settings are what a replica is told by its parent.
type Settings struct {
	Name, State string
	Network     peer.Settings
}

// Replica is a running replica.
type Replica struct {
	name    string
	network *peer.Network
	store   *store.Store
	began   time.Time
	ctx     context.Context
	fail    context.CancelCauseFunc
	writes  chan paxos.Write
	all     sync.WaitGroup

	mu       sync.Mutex // guards the rest
	core     *core.Core
	timer    *time.Timer
	due      time.Duration // when the timer fires
	writing  time.Time     // since when, or zero
	mesh     peer.Mesh
	links    map[string]*link
	clients  map[uint64]*peer.Conn
	numbered uint64
	journal
}

// link is the connections with one node: [0] is the one that the lower name
// dialled. Both ends prefer it, so that answers carry TCP's acknowledgements.
type link [2]*peer.Conn

func (l *link) conn() *peer.Conn {
	if l == nil {
		return nil
	}
	return cmp.Or(l[0], l[1])
}

// Start opens a replica's store and port, and runs it until ctx ends.
func Start(ctx context.Context, settings Settings) (*Replica, error) {
	network, err := peer.NewNetwork(settings.Network)
	if err != nil {
		return nil, err
	}
	r := &Replica{name: settings.Name, network: network, began: time.Now(), writes: make(chan paxos.Write, 1),
		links: map[string]*link{}, clients: map[uint64]*peer.Conn{}, journal: newJournal(settings.Name)}
	if err := r.open(settings); err != nil {
		return nil, advise(err)
	}
	listener, err := network.Listen(r.name)
	if err != nil {
		r.store.Close()
		return nil, err
	}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = time.AfterFunc(0, func() { r.do(func() { r.due = 0 }) })
	r.all.Go(r.write)
	r.all.Go(func() {
		network.Accept(r.ctx, listener, func(conn *peer.Conn, name string) {
			if name == "" {
				r.serveClient(conn)
			} else {
				r.servePeer(conn, name, name < r.name)
			}
		})
	})
	return r, nil
}

func (r *Replica) open(settings Settings) (err error) {
	var held paxos.Write
	if r.store, held, err = store.Open(settings.State, r.name); err != nil {
		return err
	}
	peers := settings.Network.Peers
	r.core, err = core.New(paxos.Config{Name: r.name, Disk: r.store.Disk, Boot: rand.Uint64() | 1, Peers: peers,
		MinLog: minLog, MaxLog: maxLog}, held)
	// Nodes that were each tried alone would otherwise go on as so many clusters.
	if err == nil && len(peers) > 1 && len(r.core.Members()) == 1 && r.core.Votes() && settings.Network.Dir == "" {
		err = fmt.Errorf("%s holds a cluster of %s alone, but peers lists others; empty that folder to start afresh with them, "+
			"or list only %[2]s and use member add", settings.State, r.name)
	}
	if err != nil {
		r.store.Close()
	}
	return err
}

// advise adds the cure to an error that says the disk cannot be trusted.
func advise(err error) error {
	if errors.Is(err, paxos.ErrDiverged) || errors.Is(err, store.ErrDamaged) {
		return fmt.Errorf("%w; move this node's paxos.db away, and it will learn the log from the others", err)
	}
	return err
}

// Wait returns when the replica has stopped, with the fault that stopped it.
func (r *Replica) Wait() error {
	<-r.ctx.Done()
	r.do(func() {}) // any later one does nothing
	r.timer.Stop()
	r.all.Wait()
	r.mesh.Wait()
	err := context.Cause(r.ctx)
	if errors.Is(err, context.Canceled) {
		err = nil
	}
	r.store.Close()
	return advise(err)
}

// Stalled returns how long the disk has been at its current write.
func (r *Replica) Stalled() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writing.IsZero() {
		return 0
	}
	return time.Since(r.writing)
}

// Yield passes the lead to the next node, if this one has it.
func (r *Replica) Yield() {
	r.do(func() {
		view := r.core.View()
		change := paxos.Change{Verb: paxos.Demote, Name: r.name}
		r.numbered++ // a client that nobody listens for
		r.core.Serve(r.numbered, core.Request{ID: 1, Ballot: view.Ballot, Kind: core.Amend, Body: codec.Append(nil, &change)})
	})
}

func (r *Replica) now() clock.Now {
	now := time.Now()
	return clock.Now{Mono: now.Sub(r.began), Wall: now.UnixNano()}
}

// do calls tell under the lock, then carries out the core's work.
func (r *Replica) do(tell func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return
	}
	tell()
	now := r.now()
	out := r.core.Flush(now)
	if out.Fault != nil {
		r.fail(out.Fault)
		return
	}
	r.send(out)
	if w, due := r.core.Unwritten(); due {
		r.writing = time.Now()
		r.writes <- w
	}
	if due := r.core.Deadline(); due != r.due {
		r.due = due
		r.timer.Reset(due - now.Mono)
	}
	r.planned(out.Planned)
	r.watchClock(now.Mono, r.core)
}

func (r *Replica) send(out core.Output) {
	touched := make([]*peer.Conn, 0, 8)
	queue := func(conn *peer.Conn, record codec.Coder) {
		if conn != nil {
			conn.Queue(record)
			touched = append(touched, conn)
		}
	}
	for i := range out.Replies {
		queue(r.clients[out.Replies[i].To], &out.Replies[i])
	}
	for i := range out.Messages {
		queue(r.links[out.Messages[i].To].conn(), &out.Messages[i])
	}
	if out.Announce {
		view, reply := r.view()
		for _, conn := range r.clients {
			queue(conn, reply)
		}
		defer r.changed(view)
	}
	for _, conn := range touched {
		conn.Flush()
	}
}

func (r *Replica) view() (core.View, *core.Reply) {
	view := r.core.View()
	view.PID = os.Getpid()
	return view, &core.Reply{Body: codec.Append(nil, &view)}
}

// changed keeps a connection to each other member.
func (r *Replica) changed(view core.View) {
	r.announced(view)
	others := slices.DeleteFunc(slices.Clone(view.Members), func(m paxos.Member) bool { return m.Name == r.name })
	r.mesh.Set(r.ctx, others, func(ctx context.Context, to paxos.Member) {
		r.network.Maintain(ctx, r.name, to, func(conn *peer.Conn) { r.servePeer(conn, to.Name, r.name < to.Name) }, func(err error) {
			if errors.Is(err, clusterkey.ErrWrongKey) {
				r.do(func() { r.complain(to.Name, err) })
			}
		})
	})
}

func (r *Replica) write() {
	for {
		select {
		case <-r.ctx.Done():
			return
		case w := <-r.writes:
			if err := r.store.Write(w); err != nil {
				r.fail(err)
			}
			r.do(func() {
				r.writing = time.Time{}
				r.core.Written()
			})
		}
	}
}

// receive passes a connection's records to take, under the lock, as many at a
// time as have arrived, until the connection ends.
func receive[T any, P interface {
	*T
	codec.Coder
}](r *Replica, conn *peer.Conn, take func(T)) {
	var batch []T
	for {
		var record T
		if conn.Receive(P(&record)) != nil {
			return
		}
		if batch = append(batch, record); !conn.Ready() {
			r.do(func() {
				for _, record := range batch {
					take(record)
				}
			})
			clear(batch)
			batch = batch[:0]
		}
	}
}

func (r *Replica) servePeer(conn *peer.Conn, name string, preferred bool) {
	slot := 1
	if preferred {
		slot = 0
	}
	r.do(func() {
		if r.links[name] == nil {
			r.links[name] = new(link)
		} else if old := r.links[name][slot]; old != nil {
			old.Close()
		}
		r.links[name][slot] = conn
	})
	receive(r, conn, func(m paxos.Message) {
		if m.From != name {
			r.complain(name, fmt.Errorf("%s answers at its address", m.From))
		} else if err := r.core.Step(r.now(), m); err != nil {
			r.complain(name, err)
		}
	})
	r.do(func() {
		if l := r.links[name]; l != nil && l[slot] == conn {
			if l[slot] = nil; l.conn() == nil {
				delete(r.links, name)
				r.core.Lost(name)
			}
		}
	})
}

func (r *Replica) serveClient(conn *peer.Conn) {
	var number uint64
	r.do(func() {
		r.numbered++
		number = r.numbered
		r.clients[number] = conn
		_, reply := r.view()
		conn.Queue(reply)
		conn.Flush()
	})
	receive(r, conn, func(request core.Request) { r.core.Serve(number, request) })
	r.do(func() { delete(r.clients, number) })
}
