package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"spoolkit/internal/clusterkey"
	"spoolkit/internal/service"
	"spoolkit/timeserverd/internal/client"
	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/core"
	"spoolkit/timeserverd/internal/paxos"
	"spoolkit/timeserverd/internal/serve"
)

// patience is how long a command waits for its change to take effect.
const patience = 15 * time.Second

// admin is one command's connection to the replicas, made with the cluster key.
type admin struct {
	*client.Client
	ctx context.Context
	cmd *cobra.Command
}

// connected returns a RunE that calls run with the first state that shows a
// leader, or with the last if none does.
func (o *options) connected(run func(admin, client.State, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := o.load()
		if err != nil {
			return err
		}
		network, err := s.network()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), patience)
		defer cancel()
		a := admin{client.New(network, s.Node), ctx, cmd}
		defer a.Close()
		state, _ := a.within(serve.Hold, func(s client.State) bool { return s.Leader != "" })
		return run(a, state, args)
	}
}

// led is connected for a command that needs a leader.
func (o *options) led(run func(admin, []string) error) func(*cobra.Command, []string) error {
	return o.connected(func(a admin, state client.State, args []string) error {
		if state.Leader == "" {
			return leaderless(state)
		}
		return run(a, args)
	})
}

func (a admin) within(limit time.Duration, passes func(client.State) bool) (client.State, bool) {
	ctx, cancel := context.WithTimeout(a.ctx, limit)
	defer cancel()
	return a.Await(ctx, passes)
}

// leaderless explains a state that has no leader.
func leaderless(state client.State) error {
	status, faults := service.Unavailable, []error{state.Trouble()}
	for _, name := range slices.Sorted(maps.Keys(state.Failures)) {
		if errors.Is(state.Failures[name], clusterkey.ErrWrongKey) {
			status = service.Denied
		}
		faults = append(faults, fmt.Errorf("%s: %w", name, state.Failures[name]))
	}
	return service.WithStatus(status, errors.Join(faults...))
}

// call makes a request of the leader.
func (a admin) call(kind core.Kind, body, result codec.Coder) error {
	err := a.Call(a.ctx, kind, body, result)
	if _, refused := errors.AsType[client.Refusal](err); refused {
		return service.WithStatus(service.BadInput, err)
	} else if err != nil && body != nil {
		return failf(service.TryAgain, "%w; the change may yet take effect", err)
	}
	return service.WithStatus(service.Unavailable, err)
}

// members reads names and ranges, all of which must be members.
func (a admin) members(words ...string) ([]string, error) {
	named, err := parseMembers(words...)
	if err != nil {
		return nil, service.WithStatus(service.Usage, err)
	}
	state, _ := a.State()
	for _, member := range named {
		if !has(state.Members, member.Name) {
			return nil, failf(service.BadInput, "%s is not a member; try %s", member.Name, strings.Join(paxos.Names(state.Members), ", "))
		}
	}
	return paxos.Names(named), nil
}

// member reads the name of one member.
func (a admin) member(word string) (string, error) {
	if _, err := parseMember(word); err != nil {
		return "", service.WithStatus(service.Usage, err)
	}
	names, err := a.members(word)
	return strings.Join(names, ""), err
}

// liveMember is member for one that must be up.
func (a admin) liveMember(word string) (string, error) {
	name, err := a.member(word)
	if err != nil {
		return "", err
	} else if _, up := a.within(serve.Hold, func(s client.State) bool { return s.Views[name].Votes }); !up {
		return "", failf(service.Unavailable, "%s is down, or has yet to catch up", name)
	}
	return name, nil
}
