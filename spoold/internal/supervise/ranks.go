package supervise

import (
	"cmp"
	"fmt"
	"os"
	"syscall"
	"time"

	"spoolkit/spoold/internal/launch"
	"spoolkit/spoold/internal/node"
	"spoolkit/spoold/internal/outbox"
)

const (
	// lastWords is how long the other ranks may go on after one has failed.
	lastWords = time.Second
	// flushLimit is how long a launcher may go on, printing nothing, after its
	// last rank.
	flushLimit = 2 * time.Second
)

// ranks is what a run knows of its launchers and their ranks.
type ranks struct {
	launches []*program            // a script may make many
	plans    map[peer]*launch.Plan // of the launchers that are running
	living   map[peer]rank
	held     []peer       // shims of ranks that ended while the job was stopping
	remotes  map[int]peer // command → the shim that waits for it
	commands int
	exited   int // ranks that reported their end
	flushing bool
}

// peer is a shim on one of the job's hosts.
type peer struct {
	seat   *seat
	number int
}

// program is what the ranks of one launch run.
type program struct {
	argv, env []string
	failed    bool
}

type rank struct {
	program *program
	number  int
}

// launched reports whether the job's first command is a launcher.
func (r *run) launched() bool { return r.tools != "" && r.Spec.Script == "" }

func (r *run) tell(to peer, m node.Message) {
	m.Peer = to.number
	r.send(to.seat, m)
}

// hearShim takes nothing on trust: the job can say whatever its shims can.
func (r *run) hearShim(from peer, m node.Message) {
	if r.living == nil {
		r.living, r.remotes, r.plans = map[peer]rank{}, map[int]peer{}, map[peer]*launch.Plan{}
	}
	switch m.Kind {
	case node.Launch:
		r.launch(from, cmp.Or(m.Call, &launch.Call{}))
	case node.Remote:
		if to := r.byName[m.Host]; to == nil || len(m.Argv) == 0 {
			r.tell(from, node.Message{Error: m.Host + " is not one of this job's hosts"})
		} else {
			r.commands++
			r.remotes[mainCommand+r.commands] = from
			r.send(to, node.Message{Kind: node.Run, ID: mainCommand + r.commands, Argv: m.Argv, Env: r.launcherEnv(), Dir: r.Site.Path(outbox.Dir)})
		}
	case node.Rank:
		r.rankStarts(from, m)
	case node.Exited:
		r.rankExited(from, m)
	case node.Hangup:
		delete(r.plans, from)
		delete(r.living, from)
		r.windDown()
	}
}

func (r *run) launch(from peer, call *launch.Call) {
	p, plan := &program{argv: call.Argv, env: call.Env}, r.plan(from.seat)
	if r.launched() {
		p.argv, p.env = r.argv(), r.ownEnv()
	}
	if len(p.argv) == 0 {
		r.tell(from, node.Message{Error: "no program to run"})
	} else if err := call.Fit(plan); err != nil {
		r.tell(from, node.Message{Error: err.Error()})
	} else {
		r.launches, r.plans[from] = append(r.launches, p), plan
		r.tell(from, node.Message{Kind: node.Launch, ID: len(r.launches), Argv: p.argv, Env: p.env, Plan: plan})
	}
}

func (r *run) rankStarts(from peer, m node.Message) {
	if r.stopping || m.ID < 1 || m.ID > len(r.launches) {
		r.tell(from, node.Message{Error: "the job is ending"})
		return
	}
	p := r.launches[m.ID-1]
	r.living[from] = rank{p, m.Number}
	stdin := os.DevNull
	if m.Number == 0 && !r.launched() {
		stdin = "" // what the script gave its launcher
	} else if m.Number == 0 {
		stdin = cmp.Or(r.stdin(), os.DevNull)
	}
	r.tell(from, node.Message{Kind: node.Rank, Argv: p.argv, Env: p.env, Stdin: stdin})
}

func (r *run) rankExited(from peer, m node.Message) {
	gone, known := r.living[from]
	if !known {
		return
	}
	delete(r.living, from)
	r.exited++
	if m.Status != 0 && !gone.program.failed {
		gone.program.failed = true
		if r.launched() {
			r.verdict = cmp.Or(r.verdict, failure(fmt.Sprintf("rank %d on %s", gone.number, from.seat.Name), m))
			r.after(lastWords, func() { r.stop(r.verdict) })
		} else { // Hydra would wait for the others for ever
			r.after(lastWords, func() { r.signalRanks(gone.program, syscall.SIGTERM) })
		}
	}
	r.held = append(r.held, from)
	if !r.stopping {
		r.release()
	}
	r.windDown()
}

func failure(who string, m node.Message) outbox.Verdict {
	if m.Error != "" {
		return outbox.Verdict{State: outbox.Failed, Reason: m.Error}
	}
	return outbox.Verdict{State: outbox.Failed, Reason: who + " " + m.Status.String(), Exit: outbox.Exited(m.Status.Code())}
}

func (r *run) release() {
	for _, shim := range r.held {
		r.tell(shim, node.Message{Kind: node.Release})
	}
	r.held = nil
}

// windDown lets the launcher finish once the last rank has ended. It is not
// waited for longer than it has output to pass on: a rank's detached child can
// keep it for ever.
func (r *run) windDown() {
	if len(r.living) > 0 || !r.stopping && (!r.launched() || r.exited < r.Record.Ranks) {
		return
	}
	r.release()
	if r.flushing || !r.launched() {
		return
	}
	if r.flushing = true; !r.stopping { // the ranks were in time
		r.deadline.Reset(max(r.Spec.Timeout-time.Since(r.began), 2*flushLimit))
	}
	written := int64(-1)
	var look func()
	look = func() {
		if now := r.output[0].written(); now != written || r.output[0].waiting() {
			written = now
			r.after(flushLimit, look)
		} else {
			r.verdict, r.over = cmp.Or(r.verdict, done), true
		}
	}
	look()
}

var done = outbox.Verdict{State: outbox.Done, Exit: outbox.Exited(0)}

// mainExited gives the verdict, unless one stands. A launcher's status alone
// proves nothing: every rank must have reported that it succeeded.
func (r *run) mainExited(m node.Message) {
	verdict := done
	switch who := cmp.Or(r.Spec.Program, "the script"); {
	case !r.launched() && m.Status != 0:
		verdict = failure(who, m)
	case !r.launched():
	case m.Status != 0:
		verdict = failure("mpiexec", m)
	case r.exited < r.Record.Ranks:
		verdict = outbox.Verdict{State: outbox.Failed, Reason: fmt.Sprintf("only %d of %d ranks ran to their end", r.exited, r.Record.Ranks)}
	}
	r.verdict = cmp.Or(r.verdict, verdict)
	r.over = !r.stopping || r.Spec.Script == "" || len(r.living) == 0
}

// signal signals every rank, or the program or script that runs without a launcher.
func (r *run) signal(signal syscall.Signal) {
	r.signalRanks(nil, signal)
	if r.started && !r.launched() {
		r.send(r.main, node.Message{Kind: node.Signal, ID: mainCommand, Signal: signal})
	}
}

func (r *run) signalRanks(only *program, signal syscall.Signal) {
	for shim, rank := range r.living {
		if only == nil || only == rank.program {
			r.tell(shim, node.Message{Kind: node.Signal, Signal: signal})
		}
	}
}
