package main

import (
	"strings"

	"github.com/spf13/cobra"

	"spoolkit/internal/service"
	"spoolkit/timeserverd/internal/client"
	"spoolkit/timeserverd/internal/core"
	"spoolkit/timeserverd/internal/paxos"
	"spoolkit/timeserverd/internal/serve"
)

func newMigrateCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "migrate NODE",
		Short: "Hand the lead to a node, and rank it highest",
		Args:  cobra.ExactArgs(1),
		RunE: o.led(func(a admin, args []string) error {
			node, err := a.liveMember(args[0])
			if err != nil {
				return err
			} else if err := a.call(core.Amend, &paxos.Change{Verb: paxos.Promote, Name: node}, nil); err != nil {
				return err
			} else if _, leads := a.Await(a.ctx, func(s client.State) bool { return s.Leader == node }); !leads {
				return failf(service.TryAgain, "%s ranks highest, and will lead once it keeps up", node)
			}
			return nil
		}),
	}
}

func newMemberCommand(o *options) *cobra.Command {
	return parentOf("member", "Add or remove a voting node",
		&cobra.Command{Use: "add NODE [ifhn=ADDR]", Short: "Add a node, at the lowest rank", Args: cobra.RangeArgs(1, 2), RunE: o.led(addMember)},
		&cobra.Command{Use: "remove NODE", Short: "Remove a node", Args: cobra.ExactArgs(1), RunE: o.led(removeMember)})
}

func addMember(a admin, args []string) error {
	m, err := parseMember(strings.Join(args, " "))
	if err != nil {
		return service.WithStatus(service.Usage, err)
	} else if err := a.call(core.Amend, &paxos.Change{Verb: paxos.Add, Name: m.Name, Addr: m.Addr}, nil); err != nil {
		return err
	}
	if _, votes := a.within(serve.Hold, func(s client.State) bool { return s.Views[m.Name].Votes && s.Leader != "" }); !votes {
		a.cmd.PrintErrf("timeserverd: %s is a member, and will vote once it runs and has caught up\n", m.Name)
	}
	return nil
}

func removeMember(a admin, args []string) error {
	node, err := a.member(args[0])
	if err != nil {
		return err
	}
	return a.call(core.Amend, &paxos.Change{Verb: paxos.Remove, Name: node}, nil)
}
