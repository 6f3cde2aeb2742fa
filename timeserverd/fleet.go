package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"time"

	"spoolkit/internal/hostlist"
	"spoolkit/internal/remote"
	"spoolkit/internal/service"
	"spoolkit/timeserverd/internal/agent"
	"spoolkit/timeserverd/internal/client"
	"spoolkit/timeserverd/internal/core"
	"spoolkit/timeserverd/internal/paxos"
	"spoolkit/timeserverd/internal/peer"
)

// leave is how long a node has to end its kept commands and itself.
const leave = agent.Grace + 2*time.Second

// fleet is the nodes that --hosts starts, each through an attendant on its host.
type fleet struct {
	hosts   []hostlist.Host
	program *remote.Program
	all     sync.WaitGroup
}

func newFleet(file string) (*fleet, error) {
	hosts, err := hostlist.Load(file)
	if errors.Is(err, os.ErrNotExist) {
		return nil, service.WithStatus(service.NoInput, err)
	} else if err != nil {
		return nil, service.WithStatus(service.BadInput, err)
	}
	f := &fleet{}
	listed := map[string]bool{}
	for _, host := range hosts {
		if addr, _ := netip.ParseAddr(host.Name); len(hosts) > 1 && (host.Name == "localhost" || addr.IsLoopback()) {
			host.Name = hostName() // the others must be able to dial it
		}
		if !listed[host.Name] {
			f.hosts, listed[host.Name] = append(f.hosts, host), true
		}
	}
	f.program, err = remote.Self("timeserverd")
	return f, err
}

// muster makes the live hosts the peers of a new cluster, since it cannot be
// founded while one of its peers is away.
func (f *fleet) muster(ctx context.Context, s *setup) error {
	if s.peers != nil {
		return nil
	}
	faults := make([]error, len(f.hosts))
	var all sync.WaitGroup
	for i, host := range f.hosts {
		all.Go(func() { faults[i] = f.visit(ctx, host, commission{Dir: s.State}, func() {}) })
	}
	all.Wait()
	for i, host := range f.hosts {
		if faults[i] != nil {
			faults[i] = fmt.Errorf("%s: %w", host.Name, faults[i])
		} else if len(s.peers) < paxos.MaxMembers {
			s.peers = append(s.peers, memberOn(host))
		}
	}
	if s.peers == nil {
		return failf(service.Unavailable, "no host is alive\n%w", errors.Join(faults...))
	}
	return ctx.Err()
}

func (f *fleet) start(ctx context.Context, s setup, network *peer.Network, cluster *client.Client) error {
	for _, member := range s.peers {
		s.Peers = append(s.Peers, memberLine(member))
	}
	for _, host := range f.hosts {
		c := commission{Dir: s.State, Settings: s.settings, Key: network.Key, Replace: true}
		c.Settings.Node, c.Settings.State = host.Name, filepath.Join(s.State, host.Name)
		log := slog.With("node", host.Name)
		f.all.Go(func() {
			respawn(ctx, log, func() error {
				return cmp.Or(f.visit(ctx, host, c, func() {
					if log.Info("running", "log", filepath.Join(c.Settings.State, "log")); c.Replace {
						f.all.Go(func() { enlist(ctx, cluster, memberOn(host)) })
					}
					c.Replace = false // after a lost connection, the node is still there
				}), errStopped)
			})
		})
	}
	return nil
}

// enlist makes a member of a host that was away at the founding, if there is room.
func enlist(ctx context.Context, cluster *client.Client, m paxos.Member) {
	state, led := cluster.Await(ctx, func(s client.State) bool { return s.Leader != "" })
	if led && !has(state.Members, m.Name) {
		if err := cluster.Call(ctx, core.Amend, &paxos.Change{Verb: paxos.Add, Name: m.Name, Addr: m.Addr}, nil); err != nil && ctx.Err() == nil {
			slog.Info("serving time without a vote", "node", m.Name, "cause", err)
		}
	}
}

func (f *fleet) follow(context.Context, []paxos.Member) {}

func (f *fleet) wait() { f.all.Wait() }

// visit gives a commission to an attendant on a host, and returns when that
// has ended. When ctx ends, the attendant is told to stop its node.
func (f *fleet) visit(ctx context.Context, host hostlist.Host, c commission, running func()) error {
	line, cut := context.WithCancel(context.Background())
	defer cut()
	dialling := context.AfterFunc(ctx, cut)
	in, out, wait, err := f.dial(line, host)
	if dialling(); err != nil {
		return err
	}
	orders := json.NewEncoder(in)
	_ = orders.Encode(c) // wait tells of a failure
	defer context.AfterFunc(ctx, func() {
		_ = orders.Encode(nil)
		time.AfterFunc(leave, cut)
	})()
	return cmp.Or(hear(out, running), wait())
}

// dial starts an attendant: over ssh, unless the host is this one.
func (f *fleet) dial(ctx context.Context, host hostlist.Host) (in io.Writer, out io.Reader, wait func() error, err error) {
	if host.User != "" || !isThisMachine(memberOn(host)) {
		process, err := f.program.Start(ctx, host, []string{attendCommand})
		if err != nil {
			return nil, nil, nil, err
		}
		return process.Stdin, process.Stdout, process.Wait, nil
	}
	cmd := agent.Self(attendCommand)
	in, out, err = startPiped(cmd)
	return in, out, cmd.Wait, err
}
