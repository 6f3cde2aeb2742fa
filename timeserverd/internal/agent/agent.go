// Package agent runs the kept commands that the leader gives to a node.
//
//	agent ─ guard ─ init ─ command
//
// The agent reports to the leader, and passes each lease on to a guard. The
// guard sets a kernel timer to kill itself when the lease ends. The init is
// process 1 of a pid namespace and dies with the guard, and the kernel then
// kills everything in the namespace. So a command ends on time even if every
// process above it is stopped, and whatever user or session it has taken.
package agent

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"spoolkit/timeserverd/internal/client"
	"spoolkit/timeserverd/internal/core"
	"spoolkit/timeserverd/internal/keep"
	"spoolkit/timeserverd/internal/paxos"
)

const (
	// Grace is the time from SIGTERM to SIGKILL, while the lease lasts.
	Grace = 5 * time.Second
	// farewell is how long a stopping node that runs nothing waits to say so.
	farewell = 200 * time.Millisecond
	// turn is how long a slow start holds up the next.
	turn = 500 * time.Millisecond
)

// starting holds a token for each command that is starting. Hundreds at once
// would starve the renewals, and all lose their leases.
var starting = make(chan struct{}, 2)

type agent struct {
	node string
	runs map[uint64]*run // by epoch, until the leader has heard of their end
	wake chan struct{}
}

// Run keeps a node's commands until ctx ends. It then stops them, and tells
// the leader, so that they start elsewhere at once.
func Run(ctx context.Context, cluster *client.Client, node string) {
	a := agent{node: node, runs: map[uint64]*run{}, wake: make(chan struct{}, 1)}
	session := rand.Uint64() | 1
	for {
		if len(a.runs) == 0 { // the many nodes that are not members have nothing to say
			cluster.Await(ctx, func(s client.State) bool { return slices.Contains(paxos.Names(s.Members), node) })
		}
		_, news := cluster.State()
		report := keep.Report{Node: node, Session: session, Draining: ctx.Err() != nil}
		live := false
		for _, r := range a.runs {
			if report.Draining {
				r.stop(keep.Asked, "")
			}
			state := r.report()
			report.Runs, live = append(report.Runs, state), live || !state.Ended
		}
		parent, patience := ctx, keep.Lease
		if report.Draining {
			if parent = context.Background(); !live {
				patience = farewell
			}
		}
		call, cancel := context.WithTimeout(parent, patience)
		var grants keep.Grants
		leaseEnds := bootTime() + keep.Lease
		err := cluster.Call(call, core.Renew, &report, &grants)
		cancel()
		if err == nil {
			a.obey(report, grants, leaseEnds)
		}
		pause, stopping := keep.Renewal, ctx.Done()
		if report.Draining {
			if !live && (err != nil || len(a.runs) == 0) {
				return
			}
			pause, stopping = 10*time.Millisecond, nil
		}
		select {
		case <-time.After(pause):
		case <-a.wake:
		case <-news:
		case <-stopping:
		}
	}
}

func (a *agent) obey(report keep.Report, grants keep.Grants, leaseEnds time.Duration) {
	granted := map[uint64]bool{}
	for _, grant := range grants {
		granted[grant.Epoch] = true
		r := a.runs[grant.Epoch]
		if r == nil {
			r = &run{state: keep.Run{Epoch: grant.Epoch}, wake: a.wake, log: slog.With("node", a.node, "epoch", grant.Epoch)}
			a.runs[grant.Epoch] = r
		}
		r.renew(leaseEnds)
		if grant.Ending || report.Draining {
			r.stop(keep.Asked, "")
		}
		if !r.started {
			r.started = true
			go r.keep(grant.Commands, []string{"TIMESERVERD_NODE=" + a.node, fmt.Sprint("TIMESERVERD_EPOCH=", grant.Epoch)})
		}
	}
	// A run that is refused a lease has lost its last one, or is about to.
	for _, reported := range report.Runs {
		if reported.Ended && !granted[reported.Epoch] {
			delete(a.runs, reported.Epoch)
		}
	}
}

// run is one start of a group.
type run struct {
	log     *slog.Logger
	wake    chan struct{}
	started bool

	mu        sync.Mutex // guards the rest
	state     keep.Run
	leaseEnds time.Duration
	stopping  bool
	fences    []*fence
}

// keep starts the commands, stops them all when one ends, and marks the run
// as ended when every process is gone.
func (r *run) keep(commands []keep.Command, env []string) {
	var all sync.WaitGroup
	began := time.Now()
	for _, command := range commands {
		all.Go(func() {
			exit, cause := r.one(command, env), keep.Failed
			r.mu.Lock()
			expired, asked := bootTime() >= r.leaseEnds, r.stopping
			r.mu.Unlock()
			if expired {
				exit, cause = "lease ran out", keep.Lost
			} else if time.Since(began) >= keep.Healthy {
				cause = keep.Died
			}
			level := slog.LevelWarn
			if asked {
				level = slog.LevelInfo
			}
			r.log.Log(context.Background(), level, "ended", "name", command.Name, "exit", exit)
			if len(commands) > 1 {
				exit = command.Name + ": " + exit
			}
			r.stop(cause, exit)
		})
	}
	all.Wait()
	r.mu.Lock()
	r.state.Ended = true
	r.mu.Unlock()
	r.nudge()
}

// one runs a command to its end, and says how it ended.
func (r *run) one(command keep.Command, env []string) string {
	starting <- struct{}{}
	next := sync.OnceFunc(func() { <-starting })
	defer next()
	defer time.AfterFunc(turn, next).Stop()
	if r.over() {
		return neverStarted
	}
	order, err := newOrder(command, env)
	if err != nil {
		return cannotStart(err)
	}
	f, err := startFence()
	if err != nil {
		return cannotStart(err)
	}
	f.name = command.Name
	r.mu.Lock()
	r.fences = append(r.fences, f)
	f.renew(r.leaseEnds)
	if r.stopping {
		f.stop()
	}
	r.mu.Unlock()
	return f.run(order, func() {
		next()
		r.log.Info("started", "name", command.Name, "pid", f.pid())
		r.nudge()
	})
}

func (r *run) over() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.stopping || bootTime() >= r.leaseEnds
}

func (r *run) nudge() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// renew extends the lease, unless it has run out: its guards are then dying.
// A small gain is not worth waking them for, as every start brings a renewal.
func (r *run) renew(leaseEnds time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leaseEnds != 0 && (leaseEnds < r.leaseEnds+keep.Renewal/2 || bootTime() >= r.leaseEnds) {
		return
	}
	r.leaseEnds = leaseEnds
	for _, f := range r.fences {
		f.renew(leaseEnds)
	}
}

// stop asks every command to end. The first cause and the first exit stand.
func (r *run) stop(cause keep.Cause, exit string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state.Exit == "" {
		r.state.Exit = exit
	}
	if !r.stopping {
		r.stopping, r.state.Cause = true, cause
		for _, f := range r.fences {
			f.stop()
		}
	}
}

func (r *run) report() keep.Run {
	r.mu.Lock()
	state, fences := r.state, slices.Clone(r.fences)
	r.mu.Unlock()
	for _, f := range fences {
		state.Processes = append(state.Processes, keep.Process{Name: f.name, PID: f.pid()})
	}
	return state
}
