package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"spoolkit/internal/service"
	"spoolkit/internal/text"
	"spoolkit/timeserverd/internal/agent"
	"spoolkit/timeserverd/internal/core"
	"spoolkit/timeserverd/internal/keep"
)

func newKeepCommand(o *options) *cobra.Command {
	verb := func(use, short string, verb keep.Verb) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(strings.Count(use, " ")),
			RunE: o.led(func(a admin, args []string) error { return a.steer(verb, args) })}
	}
	return parentOf("keep", "Keep a command alive on one node", newKeepAddCommand(o), newKeepListCommand(o),
		verb("move NAME NODE", "End a command, and start it on another node", keep.Move),
		verb("stop NAME", "End a command, and remember it", keep.Stop),
		verb("start NAME", "Start a command that was stopped", keep.Start),
		verb("remove NAME", "End a command, and forget it", keep.Remove))
}

func newKeepAddCommand(o *options) *cobra.Command {
	var (
		op      keep.Op
		on      []string
		replace bool
	)
	cmd := &cobra.Command{
		Use:   "add NAME [flags] -- COMMAND...",
		Short: "Register a command, and start it",
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); len(args) < 2 || dash != 1 && dash != -1 {
				return errors.New("give a name, then --, then the command")
			} else if op.Limit < 1 && cmd.Flags().Changed("restarts") {
				return errors.New("--restarts must be 1 or more")
			}
			op.Command.Name, op.Command.Args, op.Name = args[0], args[1:], cmp.Or(op.Name, args[0])
			return op.Check()
		},
		RunE: o.led(func(a admin, _ []string) (err error) {
			if op.On, err = a.members(on...); err != nil {
				return err
			}
			// What the caller named from here must be found from the daemon's folder.
			if program := &op.Command.Args[0]; op.Command.Dir != "" {
				op.Command.Dir, err = filepath.Abs(op.Command.Dir)
			} else if strings.Contains(*program, "/") {
				*program, err = filepath.Abs(*program)
			}
			if replace {
				op.Verb = keep.Replace
			}
			if err != nil {
				return err
			}
			return a.change(op)
		}),
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&on, "on", nil, "run only on these `NODES`, best first")
	flags.StringVar(&op.Name, "group", "", "share a node, and every restart, with the other commands of `GROUP`")
	flags.StringVar(&op.Command.User, "user", "", "run as `USER`, and not as the daemon's")
	flags.StringVar(&op.Command.Dir, "chdir", "", "run in `DIR` (default /)")
	flags.StringArrayVar(&op.Command.Env, "env", nil, "set `NAME=VALUE`; give it once for each")
	flags.IntVar(&op.Limit, "restarts", 0, fmt.Sprintf("move on after `N` failures in a row (default %d)", keep.DefaultRestarts))
	flags.BoolVar(&replace, "replace", false, "replace a command of the same name")
	return cmd
}

func (a admin) list() (*keep.Listing, error) {
	listing := new(keep.Listing)
	return listing, a.call(core.List, nil, listing)
}

func (a admin) steer(verb keep.Verb, args []string) (err error) {
	op := keep.Op{Verb: verb, Name: args[0]}
	if verb == keep.Move {
		if op.Node, err = a.liveMember(args[1]); err != nil {
			return err
		}
	}
	return a.change(op)
}

// change puts an op in the log, and waits until the processes have obeyed it.
func (a admin) change(op keep.Op) error {
	op.ID = rand.Uint64() | 1
	listing, err := a.list()
	if err != nil {
		return err
	} else if op.Verb > keep.Replace && listing.Find(op.Name) == nil {
		return failf(service.BadInput, "nothing named %q is kept", op.Name)
	} else if err := a.call(core.Keep, &op, nil); err != nil {
		return err
	}
	before := listing.Epoch
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if listing, err = a.list(); err != nil {
			return failf(service.TryAgain, "the change is recorded, but %s has yet to follow it; see keep list", op.Name)
		}
		g := listing.Find(op.Name)
		switch {
		case g == nil:
			return nil
		case g.Stopped && !g.Running():
			if op.Verb != keep.Stop && op.Verb != keep.Remove {
				a.cmd.PrintErrf("timeserverd: %s is stopped; to run it, use keep start %[1]s\n", op.Name)
			}
			return nil
		case g.Ending:
		case op.Verb == keep.Remove, op.Verb == keep.Stop:
			return nil
		case g.Goal == "" && g.Running() && !slices.ContainsFunc(g.Commands, func(k keep.Command) bool { return listing.PID(k.Name) == 0 }):
			return nil
		case g.Epoch > before && g.Failures > 0 && strings.Contains(g.LastExit, agent.CannotStart):
			return fmt.Errorf("%s: %s\nit is kept, and will be tried again; to forget it, run keep remove %[1]s", op.Name, g.LastExit)
		case g.Epoch > before && g.Failures > 0:
			a.cmd.PrintErrf("timeserverd: %s ended at once (%s), and will be started again\n", op.Name, text.Printable(g.LastExit))
			return nil
		}
		time.Sleep(pause)
	}
}

// kept is a line of keep list.
type kept struct {
	Name     string   `json:"name"`
	Group    string   `json:"group"`
	State    string   `json:"state"`
	Node     string   `json:"node"`
	PID      int      `json:"pid"`
	Epoch    uint64   `json:"epoch"`
	Restarts int      `json:"restarts"`
	LastExit string   `json:"last_exit"`
	Command  []string `json:"command"`
	User     string   `json:"user"`
	On       []string `json:"on"`
}

func newKeepListCommand(o *options) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Show each command's node, pid, restarts and last exit",
		Args:  cobra.NoArgs,
		RunE: o.led(func(a admin, _ []string) error {
			listing, err := a.list()
			if err != nil {
				return err
			} else if asJSON {
				return printJSON(a.cmd, describeKept(listing))
			}
			out := tabwriter.NewWriter(a.cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(out, "NAME\tGROUP\tSTATE\tNODE\tPID\tEPOCH\tRESTARTS\tLAST EXIT\tCOMMAND")
			for _, k := range describeKept(listing) {
				fmt.Fprintf(out, "%s\t%s\t%s\t%s\t%s\t%s\t%d\t%s\t%s\n", k.Name, k.Group, k.State, orDash(k.Node), orDash(k.PID),
					orDash(k.Epoch), k.Restarts, orDash(k.LastExit), orDash(text.Quote(k.Command...)))
			}
			return out.Flush()
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func describeKept(listing *keep.Listing) []kept {
	all := []kept{}
	for _, g := range listing.Groups {
		for _, command := range g.Commands {
			k := kept{Name: command.Name, Group: g.Name, State: "running", Node: g.Node, PID: listing.PID(command.Name), Epoch: g.Epoch,
				Restarts: g.Restarts, LastExit: g.LastExit, Command: command.Args, User: command.User, On: append([]string{}, g.On...)}
			switch {
			case !g.Running() && g.Stopped:
				k.State, k.Node = "stopped", ""
			case !g.Running():
				k.State, k.Node = "waiting", ""
			case g.Ending || g.Revoked:
				k.State = "stopping"
			case k.PID == 0:
				k.State = "starting"
			}
			all = append(all, k)
		}
	}
	return all
}
