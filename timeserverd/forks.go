package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"spoolkit/internal/service"
	"spoolkit/timeserverd/internal/agent"
	"spoolkit/timeserverd/internal/client"
	"spoolkit/timeserverd/internal/paxos"
	"spoolkit/timeserverd/internal/peer"
	"spoolkit/timeserverd/internal/replica"
)

const (
	replicaCommand = "replica"

	// A replica tells its parent each pulse that it is well, and is replaced
	// after a coma without one.
	pulse = time.Second
	coma  = 30 * time.Second
	// The pause before a respawn leaves the processor to the election.
	minRespawn = 25 * time.Millisecond
	maxRespawn = 2 * time.Second
	// settled is the length of a life after which the pause is short again.
	settled = 500 * time.Millisecond
)

// forks are the replicas on this machine, each with the agent that runs its
// kept commands. A node has its own; under -d, there is one for each member.
type forks struct {
	setup
	network *peer.Network
	cluster *client.Client
	mesh    peer.Mesh
	ending  context.Context // the daemon's
	working sync.RWMutex    // each agent holds it for reading
}

func (f *forks) muster(context.Context, *setup) error { return nil }

// start returns once each replica has opened its log and its port.
func (f *forks) start(ctx context.Context, s setup, network *peer.Network, cluster *client.Client) error {
	f.setup, f.network, f.cluster, f.ending = s, network, cluster, ctx
	members := s.peers
	if s.Node != "" {
		members = []paxos.Member{{Name: s.Node}}
	}
	started := make(chan error, len(members))
	f.mesh.Set(ctx, members, func(ctx context.Context, m paxos.Member) { f.run(ctx, m.Name, started) })
	for range members {
		select {
		case <-ctx.Done():
		case err := <-started:
			if err != nil {
				return service.WithStatus(service.Unavailable, err)
			}
		}
	}
	return nil
}

func (f *forks) follow(ctx context.Context, members []paxos.Member) {
	if f.Node == "" {
		f.mesh.Set(ctx, members, func(ctx context.Context, m paxos.Member) { f.run(ctx, m.Name, nil) })
	}
}

func (f *forks) wait() { f.mesh.Wait() }

// run keeps one replica alive until ctx has ended and the agents that are
// stopping, who need its vote to end their commands in order, have finished.
// The outcome of the first start goes to started, unless that is nil.
func (f *forks) run(ctx context.Context, name string, started chan<- error) {
	needed, dismiss := context.WithCancel(context.Background())
	defer func() { <-needed.Done() }()
	go func() {
		defer dismiss()
		f.working.RLock()
		agent.Run(ctx, f.cluster, name)
		if f.working.RUnlock(); f.ending.Err() != nil {
			f.working.Lock()
			defer f.working.Unlock()
		}
	}()
	settings := replica.Settings{Name: name, State: f.State, Network: f.network.Settings}
	if f.Node == "" {
		settings.State = filepath.Join(f.State, name)
	}
	respawn(needed, slog.With("node", name), func() error {
		err := forkReplica(needed, settings, func() {
			if started != nil {
				started <- nil
				started = nil
			}
		})
		if started != nil {
			started <- err
			<-needed.Done()
		}
		return err
	})
}

// respawn calls live again whenever it returns, until ctx ends. The pause
// grows while lives are short, and one cause of death is logged once a minute.
func respawn(ctx context.Context, log *slog.Logger, live func() error) {
	var pause time.Duration
	var logged time.Time
	for last := ""; ctx.Err() == nil; {
		began := time.Now()
		err := live()
		if time.Since(began) > settled {
			pause = 0
		}
		if ctx.Err() == nil && (err.Error() != last || time.Since(logged) > time.Minute) {
			last, logged = err.Error(), time.Now()
			log.Warn("a replica is down, and will be started again", "cause", err)
		}
		pause = min(max(2*pause, minRespawn), maxRespawn)
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// forkReplica runs one replica process, and returns why it ended. The process
// reads its settings, and lives until its input ends.
func forkReplica(ctx context.Context, settings replica.Settings, well func()) error {
	cmd := agent.Self(replicaCommand, settings.Name)
	in, out, err := startPiped(cmd)
	if err != nil {
		return err
	}
	kill := func() { _ = cmd.Process.Kill() } // it has vouched for nothing that is not on its disk
	defer context.AfterFunc(ctx, kill)()
	silence := time.AfterFunc(coma, kill)
	_ = json.NewEncoder(in).Encode(settings) // its death shows below
	said := hear(out, func() {
		silence.Reset(coma)
		well()
	})
	if !silence.Stop() {
		said = fmt.Errorf("it or its disk hung for %v", coma)
	}
	return cmp.Or(said, cmd.Wait(), errStopped)
}

var errStopped = errors.New("it was told to stop")

func startPiped(cmd *exec.Cmd) (io.Writer, io.Reader, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the parent
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, nil, err
	}
	return in, out, cmd.Start()
}

// hear reads a child's output to its end. An empty line says that the child is
// well, and any other why it ends.
func hear(out io.Reader, well func()) (said error) {
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if lines.Text() == "" {
			well()
		} else {
			said = errors.Join(said, errors.New(lines.Text()))
		}
	}
	return said
}

// telling returns run with its error sent to the parent, who hears it.
func telling(run func() error) func() error {
	return func() error {
		if err := run(); err != nil {
			fmt.Println(err)
		}
		return nil
	}
}

// runReplica is the other end of forkReplica.
func runReplica() error {
	service.StartLog()
	outliveReader()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	var settings replica.Settings
	if err := json.NewDecoder(os.Stdin).Decode(&settings); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	r, err := replica.Start(ctx, settings)
	if err != nil {
		return err
	}
	go func() {
		for ticks := time.Tick(pulse); ; {
			if r.Stalled() < pulse {
				fmt.Println()
			}
			select {
			case <-ticks:
			case <-hangups:
				r.Yield()
			}
		}
	}()
	return r.Wait()
}
