package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"spoolkit/internal/text"
	"spoolkit/timeserverd/internal/client"
	"spoolkit/timeserverd/internal/paxos"
)

// rollCall is how long status waits for a member that is silent.
const rollCall = time.Second

type clusterStatus struct {
	Leader   string          `json:"leader"`
	Replicas []replicaStatus `json:"replicas"`
}

type replicaStatus struct {
	Node   string  `json:"node"`
	Role   string  `json:"role"`
	PID    int     `json:"pid"`
	Chosen uint64  `json:"chosen"`
	Skew   float64 `json:"skew"`
	Error  string  `json:"error,omitempty"`
}

func newStatusCommand(o *options) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the leader and each replica",
		Args:  cobra.NoArgs,
		RunE: o.connected(func(a admin, first client.State, _ []string) (err error) {
			state, _ := a.within(rollCall, func(s client.State) bool {
				return (s.Leader != "" || first.Leader == "") && !slices.ContainsFunc(s.Missing(), func(name string) bool { return s.Failures[name] == nil })
			})
			status := clusterStatus{Leader: state.Leader}
			for _, member := range state.Members {
				status.Replicas = append(status.Replicas, describeReplica(state, member))
			}
			if asJSON {
				err = printJSON(a.cmd, status)
			} else {
				err = status.print(a.cmd)
			}
			if state.Leader == "" {
				return leaderless(state)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func describeReplica(state client.State, member paxos.Member) replicaStatus {
	view, up := state.Views[member.Name]
	r := replicaStatus{Node: member.Name, Role: "follower", PID: view.PID, Chosen: view.Chosen, Skew: view.Skew.Round(time.Microsecond).Seconds()}
	switch {
	case !up && state.Failures[member.Name] != nil:
		r.Role, r.Error = "down", state.Failures[member.Name].Error()
	case !up:
		r.Role, r.Error = "down", "no answer"
	case view.Cluster != 0 && view.Cluster != state.Cluster:
		r.Role, r.Error = "down", "it belongs to another cluster; stop it and empty its state folder"
	case member.Name == state.Leader:
		r.Role = "leader"
	case !view.Votes:
		r.Role = "learner"
	}
	return r
}

func (s clusterStatus) print(cmd *cobra.Command) error {
	out := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "NODE\tROLE\tPID\tCHOSEN\tCLOCK")
	for _, r := range s.Replicas {
		chosen := "-"
		if r.Error == "" {
			chosen = strconv.FormatUint(r.Chosen, 10)
		}
		fmt.Fprintf(out, "%s\t%s\t%s\t%s\t%s\n", text.Printable(r.Node), r.Role, orDash(r.PID), chosen,
			cmp.Or(text.Printable(r.Error), fmt.Sprintf("%+.6fs", r.Skew)))
	}
	return out.Flush()
}

// orDash returns a table's cell for a value that may be absent.
func orDash[T comparable](value T) string {
	if value == *new(T) {
		return "-"
	}
	return text.Printable(fmt.Sprint(value))
}
