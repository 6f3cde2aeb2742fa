// Package client asks things of whichever replica leads. It keeps a
// connection to every member, so that it hears of a new leader from that
// leader itself, and then repeats every request that is still open.
package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/core"
	"spoolkit/timeserverd/internal/paxos"
	"spoolkit/timeserverd/internal/peer"
)

// Client is safe for concurrent use.
type Client struct {
	network *peer.Network
	home    string
	ctx     context.Context
	stop    context.CancelFunc

	mu       sync.Mutex // guards the rest
	mesh     peer.Mesh
	state    State
	chosen   uint64 // in the view that state.Members came from
	conns    map[string]*peer.Conn
	leader   *peer.Conn
	ballot   paxos.Ballot
	calls    map[uint64]*call
	numbered uint64
	crowded  bool // the last reply came with others
	flushing bool // a caller is about to send what is queued
	changed  chan struct{}
}

type call struct {
	request core.Request
	reply   chan core.Reply
}

// State is what a client knows of the cluster.
type State struct {
	Cluster  uint64
	Leader   string
	Members  []paxos.Member
	Views    map[string]core.View // of the replicas that it is connected to
	Failures map[string]error     // why it is not connected to the others, once known
}

// New starts a client. Home, if not "", names the replica whose word counts
// on which cluster this is.
func New(network *peer.Network, home string) *Client {
	c := &Client{network: network, home: home, conns: map[string]*peer.Conn{}, calls: map[uint64]*call{}, changed: make(chan struct{}),
		state: State{Members: network.Peers, Views: map[string]core.View{}, Failures: map[string]error{}}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.update(func() {})
	return c
}

// Close ends the client's connections.
func (c *Client) Close() {
	c.update(c.stop)
	c.mesh.Wait()
}

// State returns what is known now, and a channel that closes at the next news.
func (c *Client) State() (State, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	state := c.state
	state.Views, state.Failures = maps.Clone(state.Views), maps.Clone(state.Failures)
	return state, c.changed
}

// Await returns the first state that passes a test, or the last when ctx ends.
func (c *Client) Await(ctx context.Context, passes func(State) bool) (State, bool) {
	for {
		state, changed := c.State()
		if passes(state) {
			return state, true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return state, false
		}
	}
}

// Refusal is the leader's reason for not doing what was asked.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Do returns the leader's reply to a request. The error is a Refusal, or says
// why no reply came before ctx ended; the request may then yet take effect.
func (c *Client) Do(ctx context.Context, request core.Request) (core.Reply, error) {
	call := &call{request, make(chan core.Reply, 1)}
	c.mu.Lock()
	c.numbered++
	id := c.numbered
	call.request.ID, c.calls[id] = id, call
	c.queue(call)
	if !c.flushing {
		if c.flushing = true; c.crowded { // callers that were answered together ask again together
			c.mu.Unlock()
			runtime.Gosched()
			c.mu.Lock()
		}
		c.flushing = false
		c.flush()
	}
	c.mu.Unlock()
	select {
	case reply := <-call.reply:
		if reply.Refusal != "" {
			return reply, Refusal(reply.Refusal)
		}
		return reply, nil
	case <-ctx.Done():
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.calls, id)
		return core.Reply{}, c.state.Trouble()
	}
}

// Call is Do for a request with a body, or a reply with one. Either may be nil.
func (c *Client) Call(ctx context.Context, kind core.Kind, body, result codec.Coder) error {
	request := core.Request{Kind: kind}
	if body != nil {
		request.Body = codec.Append(nil, body)
	}
	reply, err := c.Do(ctx, request)
	if err != nil || result == nil {
		return err
	}
	return codec.Decode(reply.Body, result)
}

// Missing returns the members to which the client has no connection.
func (s State) Missing() []string {
	return slices.DeleteFunc(paxos.Names(s.Members), func(name string) bool { return s.Views[name].Node != "" })
}

// Trouble says why a cluster in this state does not answer.
func (s State) Trouble() error {
	missing := s.Missing()
	if s.Cluster == 0 && len(s.Views) > 0 {
		if founder, up := s.Views[s.Members[len(s.Members)-1].Name]; up && founder.Awaited != nil {
			missing = founder.Awaited
		}
		return fmt.Errorf("a new cluster starts once all its peers have met; waiting for %s", strings.Join(missing, ", "))
	} else if len(missing) > 0 {
		return fmt.Errorf("no majority; cannot reach %s", strings.Join(missing, ", "))
	}
	return errors.New("no majority answers")
}

func (c *Client) queue(call *call) {
	if c.leader != nil {
		call.request.Ballot = c.ballot
		c.leader.Queue(&call.request)
	}
}

func (c *Client) flush() {
	if c.leader != nil {
		c.leader.Flush()
	}
}

// update changes the state, then follows the members and the leader it shows.
func (c *Client) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	var leader core.View
	for _, view := range c.state.Views {
		if view.Cluster != c.state.Cluster || view.Cluster == 0 {
			continue
		}
		if view.Chosen >= c.chosen {
			c.state.Members, c.chosen = view.Members, view.Chosen
		}
		if leader.Ballot.Less(view.Ballot) {
			leader = view
		}
	}
	if conn := c.conns[leader.Node]; conn != c.leader || leader.Ballot != c.ballot {
		c.state.Leader, c.leader, c.ballot = leader.Node, conn, leader.Ballot
		for _, id := range slices.Sorted(maps.Keys(c.calls)) {
			c.queue(c.calls[id])
		}
		c.flush()
	}
	// The peers stay in reach, in case the members that we know of are gone.
	targets := slices.Clone(c.network.Peers)
	for _, member := range c.state.Members {
		if !slices.Contains(paxos.Names(targets), member.Name) {
			targets = append(targets, member)
		}
	}
	c.mesh.Set(c.ctx, targets, c.maintain)
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *Client) maintain(ctx context.Context, to paxos.Member) {
	var last string
	failed := func(err error) {
		if err.Error() != last {
			last = err.Error()
			c.update(func() { c.state.Failures[to.Name] = err })
		}
	}
	c.network.Maintain(ctx, "", to, func(conn *peer.Conn) {
		err := c.listen(conn, to.Name)
		c.update(func() {
			if c.conns[to.Name] == conn {
				delete(c.conns, to.Name)
				delete(c.state.Views, to.Name)
			}
		})
		last = ""
		failed(err)
	}, failed)
}

func (c *Client) listen(conn *peer.Conn, name string) error {
	for {
		var reply core.Reply
		crowded := conn.Ready()
		if err := conn.Receive(&reply); err != nil {
			return err
		}
		if reply.ID != 0 {
			c.mu.Lock()
			c.crowded = crowded
			if call := c.calls[reply.ID]; call != nil {
				delete(c.calls, reply.ID)
				call.reply <- reply
			}
			c.mu.Unlock()
			continue
		}
		var view core.View
		if err := codec.Decode(reply.Body, &view); err != nil {
			return err
		} else if view.Node != name {
			return fmt.Errorf("%s answers at its address", view.Node)
		}
		c.update(func() {
			c.conns[name], c.state.Views[name] = conn, view
			delete(c.state.Failures, name)
			if view.Cluster != 0 && view.Cluster != c.state.Cluster && (c.state.Cluster == 0 || name == c.home) {
				c.state.Cluster, c.chosen = view.Cluster, 0
			}
		})
	}
}
