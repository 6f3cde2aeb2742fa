package paxos

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"spoolkit/timeserverd/internal/bully"
)

// stamps is a leader's state for the time service.
type stamps struct {
	last    int64     // the highest stamp drawn, by this leader or any before it
	started bool      // this leader has drawn one
	drawn   bool      // since the last beat
	waiting []request // for a round to start
	inRound []request // for a majority, oldest first
}

type request struct {
	Answer
	count int64
	round uint64
}

// Stamp asks the leader for count consecutive stamps. The answer also proves
// that it still led at some moment after the call; a count of 0 asks for only
// that.
func (n *Node) Stamp(ticket uint64, count int64) {
	n.lead.waiting = append(n.lead.waiting, request{Answer: Answer{Ticket: ticket}, count: count})
}

// findFloor picks, from a majority of promises that includes our own, the
// stamp above which a new leader starts. A ceiling may lie in the future, so
// it reports false while a better promise may still come.
func (n *Node) findFloor() bool {
	p := n.lead
	promises := slices.SortedFunc(maps.Values(p.promises), func(a, b Message) int { return cmp.Compare(a.Stamp, b.Stamp) })
	floor := promises[n.majority()-1]
	if own := p.promises[n.config.Name]; own.Stamp > floor.Stamp {
		floor = own
	}
	// A node that has just started knows no time, and wants every clock's vote.
	unsure := floor.Restarted || !n.agreed.Known()
	if unsure && len(promises) < len(n.voters) && n.now.Mono-p.began < bully.Timeout {
		return false
	}
	p.last = floor.Stamp
	return true
}

// drawStamps starts a round for the requests that have arrived.
func (n *Node) drawStamps() {
	p := n.lead
	if len(p.waiting) == 0 {
		return
	}
	ready := n.agreed.Vote(n.now, n.voters)
	// Rather than jump to an old ceiling, wait for the clock to reach it.
	if ahead := time.Duration(p.last - n.agreed.At(n.now)); !p.started && ahead > bully.Heartbeat && ahead < 2*Headroom {
		ready = false
	}
	p.waiting = slices.DeleteFunc(p.waiting, func(r request) bool {
		if r.count > 0 && !ready {
			return false
		} else if r.count > 0 {
			r.Clock = n.agreed.At(n.now)
			r.Stamp = max(p.last+1, r.Clock)
			p.last, p.started, p.drawn = r.Stamp+r.count-1, true, true
		}
		r.round, p.due = p.round+1, true
		p.inRound = append(p.inRound, r)
		return true
	})
}

// answerStamps answers the requests whose round a majority has seen.
func (n *Node) answerStamps() {
	p := n.lead
	for len(p.inRound) > 0 {
		r := p.inRound[0]
		if n.count(func(ack Message) bool { return ack.Round >= r.round && ack.Stamp >= r.Stamp+r.count-1 }) < n.majority() {
			return
		}
		n.out.Answers, p.inRound = append(n.out.Answers, r.Answer), p.inRound[1:]
	}
}
