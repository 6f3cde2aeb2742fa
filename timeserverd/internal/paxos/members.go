package paxos

import (
	"fmt"
	"hash/fnv"
	"slices"

	"spoolkit/timeserverd/internal/codec"
)

// MaxMembers bounds a cluster. The leader beats to every member.
const MaxMembers = 31

// Verb says what a Change does.
type Verb uint8

// The changes. Each may be repeated without harm.
const (
	Add     Verb = iota // at the lowest rank, or give a member a new address
	Remove              // for good
	Promote             // to the highest rank, so that it leads
	Demote              // to the lowest rank, so that it does not
)

// Change amends the list of members.
type Change struct {
	Verb       Verb
	Name, Addr string
}

// Code implements codec.Coder.
func (ch *Change) Code(c *codec.Codec) {
	codec.Int(c, &ch.Verb)
	codec.Bytes(c, &ch.Name, &ch.Addr)
}

// Change asks the leader to amend the list of members.
func (n *Node) Change(ticket uint64, change Change) {
	n.lead.queue = append(n.lead.queue, proposal{ticket: ticket, change: &change})
}

// amended returns the members as a change would leave them.
func (n *Node) amended(change Change) ([]Member, error) {
	members, i := slices.Clone(n.members), n.member(change.Name)
	switch {
	case change.Verb == Add && i >= 0:
		members[i].Addr = change.Addr
		return members, nil
	case change.Verb == Add && len(members) < MaxMembers:
		return slices.Insert(members, 0, Member{Name: change.Name, Addr: change.Addr}), nil
	case change.Verb == Add:
		return nil, fmt.Errorf("a cluster has at most %d members", MaxMembers)
	case change.Verb == Remove && i < 0:
		return members, nil
	case i < 0:
		return nil, fmt.Errorf("%s is not a member", change.Name)
	}
	member := members[i]
	members = slices.Delete(members, i, i+1)
	switch change.Verb {
	case Promote:
		return append(members, member), nil
	case Demote:
		return slices.Insert(members, 0, member), nil
	}
	if member.Disk != 0 && n.alive(members, isolation) <= (len(n.voters)-1)/2 {
		return nil, fmt.Errorf("without %s no majority would be alive; start or remove the members that are down first", change.Name)
	}
	return members, nil
}

// admission returns the members with a vote given to a new disk that has
// caught up, or nil if there is none.
func (n *Node) admission() []Member {
	for i, member := range n.members {
		if f := n.lead.followers[member.Name]; n.keepsUp(f, 0) && f.ack.Disk != member.Disk {
			members := slices.Clone(n.members)
			members[i].Disk = f.ack.Disk
			return members
		}
	}
	return nil
}

// blankPeer is what a blank node knows of another.
type blankPeer struct {
	disk  uint64
	fresh bool // it was blank after our own disk was made
}

// call tells a node that this one has no leader.
func (n *Node) call(to string) {
	m := Message{Kind: Call, Chosen: n.chosen()}
	if n.base.Cluster == 0 {
		m.Sum, m.Nonce = n.peersSum(), n.blanks[to].disk
	}
	n.send(to, m)
}

func (n *Node) peersSum() (sum uint64) {
	for _, peer := range n.config.Peers {
		sum = chain(sum, []byte(peer.Name+"\n"))
	}
	return sum
}

// stepBlank is Step for a node that belongs to no cluster yet.
func (n *Node) stepBlank(m Message) error {
	if m.Cluster != 0 {
		n.call(m.From) // to be taught
		return nil
	}
	if m.Sum != n.peersSum() {
		return fmt.Errorf("%s lists other peers, or lists them in another order", m.From)
	}
	known := n.blanks[m.From]
	if peer := (blankPeer{m.Disk, m.Nonce == n.config.Disk}); peer.disk != known.disk || peer.fresh && !known.fresh {
		n.blanks[m.From] = peer
		n.call(m.From)
	}
	return nil
}

// Awaited returns the peers that a blank node has not met.
func (n *Node) Awaited() (names []string) {
	for _, peer := range n.config.Peers {
		if n.base.Cluster == 0 && peer.Name != n.config.Name && !n.blanks[peer.Name].fresh {
			names = append(names, peer.Name)
		}
	}
	return names
}

// found starts a cluster, if this is the last peer and has met all the others.
func (n *Node) found() {
	members := slices.Clone(n.config.Peers)
	if members[len(members)-1].Name != n.config.Name || n.Awaited() != nil {
		return
	}
	id := fnv.New64a()
	for i := range members {
		if members[i].Disk = n.blanks[members[i].Name].disk; i == len(members)-1 {
			members[i].Disk = n.config.Disk
		}
		id.Write(codec.Append(nil, &members[i]))
	}
	n.install(Checkpoint{Cluster: id.Sum64() | 1, Members: members, Machine: n.config.Machine.Snapshot()})
	for _, member := range members[:len(members)-1] {
		n.teach(Message{From: member.Name})
	}
	n.nextCall = 0
}
