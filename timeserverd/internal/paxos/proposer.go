package paxos

import (
	"slices"
	"time"

	"spoolkit/timeserverd/internal/bully"
	"spoolkit/timeserverd/internal/codec"
)

const (
	maxBatch = 256 << 10 // bytes of operations in one value
	// isolation is how long a leader goes on without hearing from a majority.
	isolation = 250 * time.Millisecond
	// maxCampaign is how long a candidate waits for disks to sync.
	maxCampaign = 3 * time.Second
	// probation is how long a node must keep up before it is handed the lead.
	// In that time the clients of the log find it too.
	probation = 500 * time.Millisecond
	// reteach is how long a lesson may go unacknowledged.
	reteach = 250 * time.Millisecond
)

type phase uint8

const (
	preparing  phase = iota
	recovering       // phase 1 found a value, which is being proposed again
	leading
)

// proposer is the state of one campaign and the leadership that it wins.
type proposer struct {
	ballot    Ballot
	phase     phase
	began     time.Duration
	followers map[string]*follower
	promises  map[string]Message

	round    uint64
	nextBeat time.Duration
	due      bool // a beat, ahead of nextBeat

	queue     []proposal
	open      []byte     // the value in the open instance
	batch     []proposal // what it was made from
	changing  bool       // it is a list of members
	unsent    bool       // it has not been sent yet
	pauseEnds time.Duration
	stamps
}

type proposal struct {
	ticket uint64
	op     []byte
	change *Change
}

// follower is what a leader knows of a member, itself included.
type follower struct {
	ack     Message // the latest
	heard   time.Duration
	keptUp  time.Duration // since then it has been alive and caught up
	taught  uint64
	reteach time.Duration
}

// Propose asks the leader to put an operation in the log.
func (n *Node) Propose(ticket uint64, op []byte) {
	n.lead.queue = append(n.lead.queue, proposal{ticket: ticket, op: op})
}

// campaign starts phase 1a (§2.2) with a ballot above all that we know of.
func (n *Node) campaign() {
	n.highest = max(n.highest, n.promised.Round) + 1
	n.lead = &proposer{ballot: Ballot{n.highest, n.config.Disk}, began: n.now.Mono, due: true,
		followers: map[string]*follower{}, promises: map[string]Message{}}
	n.election = bully.New(n.config.Name)
}

// resign drops every request, and calls an election.
func (n *Node) resign() { n.lead, n.nextCall = nil, 0 }

// drive does whatever a candidate or leader can do next.
func (n *Node) drive() {
	p := n.lead
	age := n.now.Mono - p.began
	if age > isolation && n.alive(n.members, isolation) < n.majority() || age > maxCampaign && p.phase == preparing {
		n.resign()
		return
	}
	if p.phase == preparing {
		n.countPromises()
	}
	if p.open != nil && n.count(func(ack Message) bool { return ack.Accepted == n.chosen()+1 }) >= n.majority() {
		if n.commit(); n.lead != p {
			return
		}
	}
	tick, usurper := n.now.Mono >= p.nextBeat, ""
	if p.phase == leading && !p.changing {
		n.answerStamps()
		n.drawStamps()
		if p.open == nil && n.now.Mono >= p.pauseEnds {
			if usurper = bully.Usurper(n.config.Name, n.heirs(probation), n.voters); usurper != "" {
				n.handOver(usurper)
			} else {
				n.proposeNext()
			}
		}
	}
	if tick || p.due && p.open == nil { // any beat will do, unless a value must be sent again
		p.nextBeat = n.now.Mono + bully.Heartbeat
	}
	if tick || p.due {
		n.broadcast(tick || p.unsent, usurper)
	}
}

// handOver stops the log for a moment, so that the usurper can campaign from
// its end. Stamps flow until it does. If it fails to, its probation restarts.
func (n *Node) handOver(usurper string) {
	p := n.lead
	p.followers[usurper].keptUp, p.pauseEnds, p.due = n.now.Mono, n.now.Mono+bully.Timeout, true
}

func (n *Node) onPromise(m Message) {
	if n.hear(m) == nil || n.lead.phase != preparing || !n.counts(m) {
		return
	}
	if m.Chosen > n.chosen() {
		n.resign() // our calls will get us taught
		return
	}
	n.lead.promises[m.From] = m
}

// countPromises ends phase 1 if it can. Of the values already accepted in the
// open instance, the one with the highest ballot must be proposed again (P2c).
func (n *Node) countPromises() {
	p := n.lead
	if _, own := p.promises[n.config.Name]; !own || len(p.promises) < n.majority() || !n.findFloor() {
		return
	}
	var best Message
	for _, m := range p.promises {
		if m.Chosen == n.chosen() && best.Voted.Less(m.Voted) {
			best = m
		}
	}
	p.phase, p.promises, p.due = leading, nil, true
	if best.Value != nil {
		var v value
		_ = codec.Decode(best.Value, &v) // choose reports a malformed one
		p.phase, p.open, p.changing, p.unsent = recovering, best.Value, v.members != nil, true
	}
}

// proposeNext opens an instance, if there is anything to decide: phase 2a (§2.2).
func (n *Node) proposeNext() {
	p := n.lead
	v, size := value{members: n.admission()}, 0
	for len(p.queue) > 0 && v.members == nil && size < maxBatch {
		next := p.queue[0]
		if next.change != nil && v.ops != nil {
			break
		}
		if p.queue = p.queue[1:]; next.change == nil {
			v.ops, size = append(v.ops, next.op), size+len(next.op)
		} else if members, err := n.amended(*next.change); err != nil || slices.Equal(members, n.members) {
			n.out.Answers = append(n.out.Answers, Answer{Ticket: next.ticket, Err: err})
			continue
		} else {
			v.members = members
		}
		p.batch = append(p.batch, next)
	}
	if v.members != nil || v.ops != nil {
		p.open = codec.Append(make([]byte, 0, size+4*len(v.ops)), &v)
		p.changing, p.due, p.unsent = v.members != nil, true, true
	}
}

// commit closes the open instance, which a majority has accepted.
func (n *Node) commit() {
	p := n.lead
	if n.open.Ballot != p.ballot {
		n.vote(p.ballot, p.open)
	}
	results := n.choose()
	for i, done := range p.batch {
		answer := Answer{Ticket: done.ticket}
		if done.change == nil {
			answer.Err = results[i]
		}
		n.out.Answers = append(n.out.Answers, answer)
	}
	p.open, p.batch, p.phase = nil, p.batch[:0], leading
	if !p.changing {
		return
	}
	// The promises came from the old members. Say what was chosen, and ask anew.
	n.broadcast(false, "")
	if n.resign(); n.Votes() {
		n.campaign()
		n.lead.followers = p.survivors()
		n.drive()
	}
}

// survivors returns the followers with their votes forgotten.
func (p *proposer) survivors() map[string]*follower {
	for _, f := range p.followers {
		f.ack = Message{Disk: f.ack.Disk}
	}
	return p.followers
}

// broadcast sends every member a Prepare or a new round's Beat.
func (n *Node) broadcast(withValue bool, usurper string) {
	p := n.lead
	m := Message{Kind: Prepare, Ballot: p.ballot, Chosen: n.chosen(), Sent: n.now.Mono}
	if p.phase != preparing {
		p.round++
		m = n.beat()
	}
	for _, member := range n.members {
		f := p.followers[member.Name]
		m.Value, m.Nonce, m.HandOver = nil, 0, member.Name == usurper
		if withValue && (f == nil || !f.ack.Lagging && f.ack.Accepted != m.Chosen+1) {
			m.Value = p.open
		}
		if f != nil && p.phase == leading && !p.changing {
			m.Nonce = f.ack.Nonce
		}
		n.send(member.Name, m)
	}
	p.due, p.unsent, p.drawn = false, false, false
}

func (n *Node) beat() Message {
	p := n.lead
	m := Message{Kind: Beat, Ballot: p.ballot, Chosen: n.chosen(), Sum: n.sum(), Round: p.round, Sent: n.now.Mono,
		Stamp: p.last, Stamping: p.drawn, Heirs: n.heirs(0)}
	m.Lagging = len(m.Heirs) < len(n.members)-1
	if n.agreed.Vote(n.now, n.voters) {
		m.Clock = n.agreed.At(n.now)
	}
	return m
}

// hear records an answer to our ballot, and returns its sender's state.
func (n *Node) hear(m Message) *follower {
	if n.lead == nil || m.Ballot != n.lead.ballot || n.member(m.From) < 0 {
		return nil
	}
	f := n.lead.followers[m.From]
	if f == nil || f.ack.Disk != m.Disk {
		f = &follower{ack: Message{Disk: m.Disk}, keptUp: n.now.Mono}
		n.lead.followers[m.From] = f
	}
	if m.Lagging || n.now.Mono-f.heard > bully.Timeout {
		f.keptUp = n.now.Mono
	}
	f.heard = n.now.Mono
	if n.counts(m) && m.Sent <= n.now.Mono && m.Sent >= n.lead.began {
		n.agreed.Observe(n.now, m.From, m.Sent, m.Clock)
	}
	return f
}

func (n *Node) onAck(m Message) {
	f := n.hear(m)
	if f == nil || n.lead.phase == preparing || m.Round < f.ack.Round {
		return
	}
	f.ack = m
	if m.Lagging && m.Chosen < n.chosen() && (m.Chosen >= f.taught || n.now.Mono >= f.reteach) {
		f.taught, f.reteach = n.teach(m), n.now.Mono+reteach
		// The beat behind the lesson asks for the next, or lets the pupil vote.
		beat := n.beat()
		beat.Value = n.lead.open
		n.send(m.From, beat)
	}
}

// count returns how many voters' latest acknowledgements pass a test.
func (n *Node) count(passes func(ack Message) bool) (count int) {
	for _, member := range n.members {
		if f := n.lead.followers[member.Name]; f != nil && f.ack.Disk == member.Disk && passes(f.ack) {
			count++
		}
	}
	return count
}

// alive counts the voters among members that have been heard within limit.
func (n *Node) alive(members []Member, limit time.Duration) (count int) {
	for _, member := range members {
		f := n.lead.followers[member.Name]
		if f != nil && f.ack.Disk == member.Disk && (n.now.Mono-f.heard <= limit || member.Name == n.config.Name) {
			count++
		}
	}
	return count
}

// keepsUp reports whether a follower has been alive and caught up for so long.
func (n *Node) keepsUp(f *follower, period time.Duration) bool {
	return f != nil && f.ack.Round > 0 && !f.ack.Lagging && n.now.Mono-f.heard <= bully.Timeout && n.now.Mono-f.keptUp >= period
}

// heirs returns the other voters that have kept up for so long.
func (n *Node) heirs(period time.Duration) (names []string) {
	for _, member := range n.members {
		if f := n.lead.followers[member.Name]; member.Name != n.config.Name && n.keepsUp(f, period) && f.ack.Disk == member.Disk {
			names = append(names, member.Name)
		}
	}
	return names
}
