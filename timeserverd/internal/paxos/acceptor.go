package paxos

import "time"

// Headroom is how far ahead of the clock an acceptor puts its ceiling. Half of
// it is the time that a disk has to sync before stamps wait for it. All of it
// is the longest that stamps can wait after a majority restarts.
const Headroom = time.Second

// acceptor holds the promises that bind a node.
type acceptor struct {
	promised  Ballot
	ceiling   int64
	seen      int64 // the highest stamp
	restarted bool  // seen is only the old ceiling

	synced, syncing diskState
	writing         bool
	asked           Message // the latest Prepare or Beat, answered again after each write
	owes            bool    // an answer to it
}

// diskState is what a node may vouch for once a Write is synced.
type diskState struct {
	Vows
	voted    Ballot
	instance uint64 // of that vote
}

func (n *Node) state() diskState {
	return diskState{Vows{n.promised, n.ceiling, n.chosen()}, n.open.Ballot, n.chosen() + 1}
}

// Unwritten returns the next write, unless none is needed or one is under
// way. That an instance is chosen is worth no sync of its own: it goes along
// with the next vote.
func (n *Node) Unwritten() (Write, bool) {
	if n.writing || !n.newBase && n.newFrom == 0 && n.promised == n.synced.Promised && n.ceiling == n.synced.Ceiling {
		return Write{}, false
	}
	n.writing, n.syncing = true, n.state()
	w := Write{Vows: n.syncing.Vows}
	w.Checkpoint, w.First, w.Records = n.changes()
	return w, true
}

// Written reports that the last write is synced. Answers that waited for it
// go out with the next Flush.
func (n *Node) Written() {
	n.writing, n.synced, n.owes = false, n.syncing, true
}

// witness raises the promise and the highest stamp to those in m.
func (n *Node) witness(m Message) {
	if n.promised.Less(m.Ballot) {
		n.promised = m.Ballot
	}
	if m.Stamp > n.seen {
		n.seen = m.Stamp
	}
	// The headroom is measured from the clock. Measured from the stamps, a
	// series of restarts would carry them ever further ahead.
	if m.Stamping && m.Clock+int64(Headroom/2) > n.ceiling {
		n.ceiling = m.Clock + int64(Headroom)
	}
	if n.seen > n.ceiling {
		n.ceiling = n.seen + int64(time.Millisecond)
	}
}

// obey makes m's sender the leader, unless a later ballot has our promise.
func (n *Node) obey(m Message) bool {
	if m.Ballot.Less(n.promised) {
		n.send(m.From, Message{Kind: Refuse, Ballot: n.promised})
		return false
	}
	if n.lead != nil && n.lead.ballot.Less(m.Ballot) {
		n.lead = nil
	}
	if m.From != n.config.Name {
		n.election.Follow(n.now.Mono, m.From, m.Heirs)
	}
	if m.Ballot != n.asked.Ballot || m.Round >= n.asked.Round {
		n.asked = Message{Kind: m.Kind, From: m.From, Ballot: m.Ballot, Chosen: m.Chosen, Round: m.Round, Sent: m.Sent}
	}
	n.witness(m)
	return true
}

// onPrepare is phase 1b (§2.2). The promise covers every instance.
func (n *Node) onPrepare(m Message) {
	if m.Chosen < n.chosen() {
		n.teach(m) // which ends its campaign
	} else if n.obey(m) {
		n.owes = true
	}
}

// onBeat learns that the last vote has won, and casts the next: phase 2b (§2.2).
func (n *Node) onBeat(m Message) {
	if !n.obey(m) {
		return
	}
	// One ballot proposes one value in an instance, so ours is the chosen one.
	if n.open.Ballot == m.Ballot && n.chosen() < m.Chosen {
		n.choose()
	}
	if !n.check(m) {
		return
	}
	if m.Value != nil && m.Chosen < n.chosen() {
		n.teach(m) // the leader asks about an instance that has closed
	}
	n.cut(m.Lagging)
	voting := m.Value != nil && m.Chosen == n.chosen() && n.open.Ballot != m.Ballot
	if voting {
		n.vote(m.Ballot, m.Value)
	}
	// A leader that has heard from this run of the process knows of every
	// stamp that the run before it vouched for.
	if n.restarted && m.Nonce == n.config.Boot && m.Round == n.asked.Round {
		n.seen, n.restarted = m.Stamp, false
	}
	if m.Clock != 0 && m.From != n.config.Name {
		n.agreed.Follow(n.now, m.Clock)
	}
	n.owes = n.owes || !voting // a vote is answered once it is on disk
	if m.HandOver && m.Chosen == n.chosen() && n.Votes() {
		n.campaign()
	}
}

// answer tells the leader what is on this node's disk.
func (n *Node) answer() {
	owed := n.owes && n.asked.From != "" && n.asked.Ballot == n.promised
	if n.owes = false; !owed {
		return
	}
	m := Message{Kind: Ack, Ballot: n.promised, Chosen: n.chosen(), Round: n.asked.Round, Sent: n.asked.Sent,
		Clock: n.now.Wall, Nonce: n.config.Boot, Lagging: n.chosen() < n.asked.Chosen}
	switch {
	case n.synced.Promised != n.promised:
		m.Round = 0 // a sign of life, and no more
	case n.asked.Kind == Prepare:
		m.Kind, m.Value, m.Voted, m.Stamp, m.Restarted = Promise, n.open.Value, n.open.Ballot, n.seen, n.restarted
	default:
		m.Stamp = n.synced.Ceiling
		if n.synced.voted == n.promised {
			m.Accepted = n.synced.instance
		}
	}
	n.send(n.asked.From, m)
}
