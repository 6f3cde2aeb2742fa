package replica

import (
	"log/slog"
	"slices"
	"strings"
	"time"

	"spoolkit/timeserverd/internal/core"
	"spoolkit/timeserverd/internal/keep"
	"spoolkit/timeserverd/internal/paxos"
)

const (
	// maxSkew is how wrong a clock may be before its node says so.
	maxSkew = time.Second
	// repeat is the pause before a complaint is made again.
	repeat = time.Minute
)

// journal tells the administrator what changes, without repeating itself.
type journal struct {
	log        *slog.Logger
	last       core.View
	complained map[string]time.Time
	nextClock  time.Duration
}

func newJournal(name string) journal {
	return journal{log: slog.With("node", name), complained: map[string]time.Time{}}
}

func (j *journal) announced(view core.View) {
	if view.Leads() && !j.last.Leads() {
		j.log.Info("leading", "ballot", view.Ballot.Round, "members", names(view.Members))
	}
	member := slices.Contains(paxos.Names(view.Members), view.Node)
	if view.Cluster != 0 && !view.Votes && (j.last.Votes || j.last.Cluster == 0) {
		if member {
			j.log.Info("this disk is new to the cluster; it will vote once it has caught up")
		} else {
			j.log.Info("not a member; serving time without a vote", "members", names(view.Members))
		}
	}
	j.last = view
}

func names(members []paxos.Member) string { return strings.Join(paxos.Names(members), ",") }

func (j *journal) planned(ops []keep.Op) {
	for _, op := range ops {
		if op.Verb == keep.End && op.Cause == keep.Lost {
			j.log.Warn("a lease has run out", "group", op.Name, "epoch", op.Epoch, "exit", op.Exit)
		}
	}
}

func (j *journal) due(subject string) bool {
	if time.Since(j.complained[subject]) < repeat {
		return false
	}
	j.complained[subject] = time.Now()
	return true
}

func (j *journal) complain(peer string, err error) {
	if j.due(peer) {
		j.log.Error("cannot work with a peer", "peer", peer, "error", err)
	}
}

func (j *journal) watchClock(now time.Duration, c *core.Core) {
	if now < j.nextClock {
		return
	}
	j.nextClock = now + time.Second
	if skew := c.View().Skew; skew.Abs() > maxSkew && j.due("") {
		j.log.Warn("this node's clock is outvoted", "ahead", skew.Round(time.Millisecond))
	}
}
