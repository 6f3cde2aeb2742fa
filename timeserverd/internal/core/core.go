// Package core is a replica without its I/O: a Paxos node, the table of kept
// commands that its log holds, and the requests that it serves. The daemon
// and the simulator drive the same code.
package core

import (
	"errors"
	"slices"
	"time"

	"spoolkit/timeserverd/internal/bully"
	"spoolkit/timeserverd/internal/clock"
	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/keep"
	"spoolkit/timeserverd/internal/paxos"
)

// maxPending bounds the requests that a leader holds.
const maxPending = 1 << 16

// Core is one replica. Its Node's Step, Lost, Deadline, Unwritten and Written
// are the caller's to use.
type Core struct {
	*paxos.Node
	name  string
	table keep.Table

	// The state of the current leadership.
	ballot   paxos.Ballot
	planner  *keep.Planner
	tickets  uint64
	pending  map[uint64]pending
	planning int // of the planner's operations, those not yet chosen
	nextPlan time.Duration

	replies []Reply
	told    headline
}

// pending is a request that waits for the node's answer.
type pending struct {
	client uint64 // 0 for the planner
	Request
}

// headline is the part of a View whose change is announced.
type headline struct {
	ballot  paxos.Ballot
	leader  string
	members *paxos.Member
	awaited int
	news    uint64
}

// Output is the work that a Core hands to its caller.
type Output struct {
	Messages []paxos.Message
	Replies  []Reply
	Planned  []keep.Op // for the daemon's log
	Announce bool      // every client needs a new View
	Fault    error
}

// New returns a replica that starts from what its disk holds.
func New(config paxos.Config, disk paxos.Write) (*Core, error) {
	c := &Core{name: config.Name, pending: map[uint64]pending{}}
	config.Machine = &c.table
	var err error
	c.Node, err = paxos.New(config, disk)
	return c, err
}

// Serve takes in a request from a client, whose number is not 0. A request for
// another leadership is dropped: the client repeats it when it hears of the next.
func (c *Core) Serve(client uint64, r Request) {
	if r.Ballot != c.ballot || r.Ballot != c.Ballot() || c.planner == nil {
		return
	}
	if err := c.submit(client, r); err != nil {
		c.replies = append(c.replies, Reply{To: client, ID: r.ID, Refusal: err.Error()})
	}
}

func (c *Core) submit(client uint64, r Request) error {
	if len(c.pending) >= maxPending {
		return errors.New("the leader has too many requests; try again")
	}
	c.tickets++
	switch r.Kind {
	case Stamps, Renew, List:
		if r.Count < 0 || r.Count > MaxStamps {
			return errors.New("too many stamps at once")
		}
		c.Stamp(c.tickets, r.Count)
	case Keep:
		var op keep.Op
		if err := errors.Join(codec.Decode(r.Body, &op), op.Check()); err != nil {
			return err
		}
		c.Propose(c.tickets, r.Body)
	case Amend:
		var change paxos.Change
		if err := codec.Decode(r.Body, &change); err != nil {
			return err
		}
		c.Change(c.tickets, change)
	default:
		return codec.ErrMalformed
	}
	c.pending[c.tickets] = pending{client, r}
	return nil
}

// Flush does what is due, and returns the work that has gathered.
func (c *Core) Flush(now clock.Now) (out Output) {
	for again := true; again; {
		done := c.Node.Flush(now)
		out.Messages, out.Fault = append(out.Messages, done.Messages...), done.Fault
		for _, answer := range done.Answers {
			c.answer(now.Mono, answer)
		}
		if ballot := c.Ballot(); ballot != c.ballot {
			clear(c.pending)
			c.ballot, c.planner, c.planning, c.nextPlan = ballot, nil, 0, 0
			if ballot != (paxos.Ballot{}) {
				c.planner = keep.NewPlanner(&c.table, now.Mono)
			}
		}
		planned := c.plan(now.Mono)
		out.Planned, again = append(out.Planned, planned...), planned != nil
	}
	out.Replies, c.replies = c.replies, nil

	news := headline{ballot: c.ballot, leader: c.Leader(), members: &c.Members()[0], awaited: len(c.Awaited())}
	if c.planner != nil {
		news.news = c.table.News
	}
	out.Announce, c.told = news != c.told, news
	return out
}

func (c *Core) answer(now time.Duration, answer paxos.Answer) {
	r := c.pending[answer.Ticket]
	delete(c.pending, answer.Ticket)
	reply := Reply{To: r.client, ID: r.ID, Stamp: answer.Stamp, Clock: answer.Clock}
	switch {
	case r.client == 0:
		c.planning--
		c.nextPlan = 0
		return
	case r.Kind == Renew:
		var report keep.Report
		if answer.Err = codec.Decode(r.Body, &report); answer.Err == nil {
			grants := c.planner.Renew(now, report, slices.Contains(paxos.Names(c.Members()), report.Node))
			reply.Body, c.nextPlan = codec.Append(nil, &grants), 0
		}
	case r.Kind == List:
		reply.Body = codec.Append(nil, c.planner.List())
	}
	if answer.Err != nil {
		reply.Refusal = answer.Err.Error()
	}
	c.replies = append(c.replies, reply)
}

// plan proposes what the planner wants, once its last wishes are chosen.
func (c *Core) plan(now time.Duration) []keep.Op {
	if c.planner == nil || c.planning > 0 || now < c.nextPlan || len(c.table.Groups) == 0 {
		return nil
	}
	c.nextPlan = now + bully.Heartbeat/2
	ops := c.planner.Plan(now, paxos.Names(c.Members()))
	for i := range ops {
		c.tickets++
		c.planning++
		c.Propose(c.tickets, codec.Append(nil, &ops[i]))
	}
	return ops
}

// View returns the replica's state as of the last Flush.
func (c *Core) View() View {
	v := View{Node: c.name, Leader: c.Leader(), Ballot: c.ballot, Votes: c.Votes(), Members: c.Members(), Awaited: c.Awaited()}
	if v.Cluster, v.Chosen, _ = c.Log(); v.Leader != "" {
		v.Skew = c.Skew()
	}
	return v
}
