package paxos

import (
	"fmt"
	"slices"
	"time"

	"spoolkit/timeserverd/internal/bully"
	"spoolkit/timeserverd/internal/clock"
)

// The pauses between the calls of nodes that have no vote.
const (
	joinerCall   = 100 * time.Millisecond
	strangerCall = time.Second
)

// Machine is the state that the log's operations change.
type Machine interface {
	// Apply carries out an operation. An error is its result, not a failure.
	Apply(op []byte) error
	Snapshot() []byte
	Restore(snapshot []byte) error
}

// Config is what a node knows before it reads its disk.
type Config struct {
	Name    string
	Disk    uint64   // random, and as old as the disk
	Boot    uint64   // random, and new at each start
	Peers   []Member // who founds the cluster, if there is none
	Machine Machine
	// The log is cut at MinLog bytes, or at MaxLog while some member needs it.
	MinLog, MaxLog int
}

// Answer ends a request. If leadership is lost first, none comes.
type Answer struct {
	Ticket       uint64
	Stamp, Clock int64 // the first of the stamps asked for, and the agreed time
	Err          error
}

// Output is the work that a node hands to its caller.
type Output struct {
	Messages []Message
	Answers  []Answer
	Fault    error // the node cannot go on
}

// Node is one replica: acceptor, learner and, while it leads, proposer.
type Node struct {
	config   Config
	now      clock.Now
	out      Output
	loopback []Message

	log
	acceptor
	lead *proposer // nil unless campaigning or leading

	election *bully.Election
	agreed   clock.Agreed
	nextCall time.Duration
	highest  uint64               // round of any ballot heard of
	blanks   map[string]blankPeer // before the founding
}

// New returns a node that starts from what its disk holds.
func New(config Config, disk Write) (*Node, error) {
	n := &Node{config: config, election: bully.New(config.Name), blanks: map[string]blankPeer{}}
	if err := n.recover(disk); err != nil {
		return nil, err
	}
	n.promised, n.ceiling, n.seen, n.restarted = disk.Promised, disk.Ceiling, disk.Ceiling, disk.Ceiling > 0
	n.synced = n.state()
	n.syncing = n.synced
	return n, nil
}

// Step takes in a message. It refuses one from another cluster.
func (n *Node) Step(now clock.Now, m Message) error {
	n.now = now
	switch {
	case m.Cluster != 0 && n.base.Cluster != 0 && m.Cluster != n.base.Cluster:
		return fmt.Errorf("%s belongs to another cluster; to make it join this one, stop it and empty its state folder", m.From)
	case n.base.Cluster == 0 && m.Kind != Teach:
		return n.stepBlank(m)
	}
	n.highest = max(n.highest, m.Ballot.Round)
	switch m.Kind {
	case Call:
		n.onCall(m)
	case Prepare:
		n.onPrepare(m)
	case Promise:
		n.onPromise(m)
	case Beat:
		n.onBeat(m)
	case Ack:
		n.onAck(m)
	case Teach:
		n.onTeach(m)
	case Refuse:
		if n.lead != nil && n.lead.ballot.Less(m.Ballot) {
			n.resign()
		}
	}
	return nil
}

// Lost reports that the connection to a node has closed.
func (n *Node) Lost(name string) {
	n.election.Lost(name)
	if n.lead != nil {
		delete(n.lead.followers, name)
	}
}

// Flush does what is due, and returns the work that has gathered.
func (n *Node) Flush(now clock.Now) Output {
	n.now = now
	for {
		if n.lead == nil {
			n.elect()
		}
		if n.lead != nil {
			n.drive()
		}
		if n.answer(); len(n.loopback) == 0 {
			break
		}
		for len(n.loopback) > 0 {
			m := n.loopback[0]
			n.loopback = n.loopback[1:]
			_ = n.Step(now, m) // only strangers are refused
		}
	}
	out := n.out
	n.out = Output{Fault: out.Fault}
	return out
}

// Deadline returns the monotonic time at which Flush is next due.
func (n *Node) Deadline() time.Duration {
	switch {
	case n.lead != nil:
		return n.lead.nextBeat
	case n.election.Leader(n.now.Mono) != "":
		return n.election.Expiry()
	}
	return n.nextCall
}

// elect calls for a leader while there is none, and campaigns if bully says so.
func (n *Node) elect() {
	if n.election.Leader(n.now.Mono) != "" {
		n.nextCall = 0
		return
	}
	// A node whose disk has stalled on a promise would make a poor leader.
	able := n.synced.Promised == n.promised
	if n.now.Mono >= n.nextCall {
		switch {
		case n.Votes():
			n.nextCall = n.now.Mono + bully.Heartbeat
		case n.base.Cluster == 0 || n.member(n.config.Name) >= 0:
			n.nextCall = n.now.Mono + joinerCall
		default:
			n.nextCall = n.now.Mono + strangerCall
		}
		for _, member := range n.Members() {
			if member.Name != n.config.Name && able {
				n.call(member.Name)
			}
		}
	}
	if n.base.Cluster == 0 {
		n.found()
	}
	if able && n.Votes() && n.election.Wins(n.now.Mono, n.voters) {
		n.campaign()
	}
}

func (n *Node) onCall(m Message) {
	if m.Cluster == 0 || m.Chosen < n.chosen() {
		// A leader teaches its members at the pace of their acknowledgements.
		if n.lead == nil || n.member(m.From) < 0 || m.Cluster == 0 {
			n.teach(m)
		}
	}
	if n.counts(m) {
		n.election.Called(n.now.Mono, m.From)
	} else {
		n.election.Lost(m.From)
	}
}

func (n *Node) send(to string, m Message) {
	m.From, m.To, m.Cluster, m.Disk = n.config.Name, to, n.base.Cluster, n.config.Disk
	if to == n.config.Name {
		n.loopback = append(n.loopback, m)
	} else {
		n.out.Messages = append(n.out.Messages, m)
	}
}

// member returns a node's rank, or -1.
func (n *Node) member(name string) int {
	return slices.IndexFunc(n.members, func(m Member) bool { return m.Name == name })
}

// counts reports whether m's sender has a vote.
func (n *Node) counts(m Message) bool {
	i := n.member(m.From)
	return i >= 0 && n.members[i].Disk == m.Disk
}

func (n *Node) majority() int { return len(n.voters)/2 + 1 }

// Votes reports whether this node has a vote.
func (n *Node) Votes() bool { return n.counts(Message{From: n.config.Name, Disk: n.config.Disk}) }

// Members returns the members, or before the founding the peers. The list is
// never changed in place.
func (n *Node) Members() []Member {
	if n.base.Cluster == 0 {
		return n.config.Peers
	}
	return n.members
}

// Leader returns the node that this one takes to lead, or "".
func (n *Node) Leader() string {
	if n.Ballot() != (Ballot{}) {
		return n.config.Name
	} else if n.lead != nil {
		return ""
	}
	return n.election.Leader(n.now.Mono)
}

// Ballot returns this node's ballot while it leads, and otherwise zero. A
// leader's Machine reflects every value chosen under an earlier ballot.
func (n *Node) Ballot() Ballot {
	if n.lead == nil || n.lead.phase != leading {
		return Ballot{}
	}
	return n.lead.ballot
}

// Log returns the cluster's id, which is 0 before the founding, how many
// instances are known to be chosen, and their checksum.
func (n *Node) Log() (cluster, chosen, sum uint64) { return n.base.Cluster, n.chosen(), n.sum() }

// Skew returns how far this node's wall clock is ahead of the agreed one. It
// means something only while there is a Leader.
func (n *Node) Skew() time.Duration { return time.Duration(n.now.Wall - n.agreed.At(n.now)) }
