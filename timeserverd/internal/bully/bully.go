// Package bully decides when a node should try to lead, by Garcia-Molina's
// bully algorithm: the highest node that is alive wins. It does no I/O.
//
// A node without a leader calls an election, over and over. A call from a
// higher node is the answer that tells a lower one to wait. Two rules adapt
// the algorithm to a network that can split: a node wins only once a majority
// is calling, and it waits for a higher one only so long, as that one may not
// reach a majority. Winning is a nomination and no more. Authority comes from
// Paxos, so a false suspicion costs a moment and harms nothing.
package bully

import (
	"slices"
	"time"
)

const (
	// Heartbeat is the pause between a leader's beats, and between calls.
	Heartbeat = 15 * time.Millisecond
	// Timeout is the silence after which a node is thought dead.
	Timeout = 45 * time.Millisecond
	// deference is how long a node waits for each live node above it.
	deference = 20 * time.Millisecond
)

// Election is one node's view of who leads. Times are monotonic.
type Election struct {
	self    string
	leader  string
	heard   time.Duration // from the leader
	heirs   []string      // who the last leader said could follow it
	callers map[string]time.Duration
	backed  bool          // a majority is calling,
	since   time.Duration // and has been since then
}

// New returns the view of a node that knows no leader.
func New(self string) *Election {
	return &Election{self: self, callers: map[string]time.Duration{}}
}

// Leader returns the node that leads or is taking over, or "" if there is none.
func (e *Election) Leader(now time.Duration) string {
	if now >= e.Expiry() {
		e.leader = ""
	}
	return e.leader
}

// Expiry returns when the leader will be thought dead, if it stays silent.
func (e *Election) Expiry() time.Duration { return e.heard + Timeout }

// Follow records word from a leader. Its heirs are the live nodes that are
// caught up: if it dies they are deferred to, even before they call.
func (e *Election) Follow(now time.Duration, leader string, heirs []string) {
	e.leader, e.heard, e.heirs, e.backed = leader, now, heirs, false
	delete(e.callers, leader)
}

// Called records a node's call for an election. A leader's call resigns.
func (e *Election) Called(now time.Duration, caller string) {
	e.Lost(caller)
	e.callers[caller] = now
}

// Lost records that a node has gone, with no need to wait for its silence.
func (e *Election) Lost(node string) {
	if node == e.leader {
		e.leader = ""
	}
	delete(e.callers, node)
}

// Wins reports whether this node should now try to lead. Voters are listed
// from the lowest to the highest.
func (e *Election) Wins(now time.Duration, voters []string) bool {
	rank := slices.Index(voters, e.self)
	calling, higher := 0, 0
	for i, voter := range voters {
		at, called := e.callers[voter]
		called = i == rank || called && now-at < Timeout
		if called {
			calling++
		}
		if i > rank && (called || slices.Contains(e.heirs, voter)) {
			higher++
		}
	}
	if rank < 0 || e.Leader(now) != "" || calling <= len(voters)/2 {
		e.backed = false
		return false
	}
	if !e.backed {
		e.backed, e.since = true, now
	}
	return now-e.since >= time.Duration(higher)*deference
}

// Usurper returns the heir to whom the leader must hand over, or "" if none
// outranks it.
func Usurper(leader string, heirs, voters []string) string {
	for _, voter := range slices.Backward(voters) {
		if voter == leader {
			break
		} else if slices.Contains(heirs, voter) {
			return voter
		}
	}
	return ""
}
