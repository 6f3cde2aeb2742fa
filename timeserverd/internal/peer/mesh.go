package peer

import (
	"context"
	"slices"
	"sync"

	"spoolkit/timeserverd/internal/paxos"
)

// Mesh runs a goroutine for each of a changing set of members. One goroutine
// at a time may use it.
type Mesh struct {
	running map[paxos.Member]context.CancelFunc
	all     sync.WaitGroup
}

// Set starts run for each member that is new or has a new address, and ends
// the context of each that is not listed.
func (m *Mesh) Set(ctx context.Context, members []paxos.Member, run func(context.Context, paxos.Member)) {
	if m.running == nil {
		m.running = map[paxos.Member]context.CancelFunc{}
	}
	members = slices.Clone(members)
	for i := range members {
		members[i].Disk = 0
	}
	for member, stop := range m.running {
		if !slices.Contains(members, member) {
			stop()
			delete(m.running, member)
		}
	}
	for _, member := range members {
		if m.running[member] == nil && ctx.Err() == nil {
			ctx, stop := context.WithCancel(ctx)
			m.running[member] = stop
			m.all.Go(func() { run(ctx, member) })
		}
	}
}

// Wait waits for the goroutines, whose contexts must have ended.
func (m *Mesh) Wait() { m.all.Wait() }
