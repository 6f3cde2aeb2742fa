// Castd copies files to many hosts in about the time of one copy.
// See castd(1) and castd(8).
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"spoolkit/castd/internal/cast"
	"spoolkit/internal/clusterkey"
	"spoolkit/internal/service"
)

func main() {
	root := newSendCommand()
	root.AddCommand(newServeCommand(), newCheckCommand(), clusterkey.KeygenCommand("castd"), newAgentCommand())
	service.Main(root)
}

// newAgentCommand returns what the sender runs on a host over ssh.
func newAgentCommand() *cobra.Command {
	return &cobra.Command{
		Use:    cast.AgentCommand + " PORT",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := untilSignal(cmd.Context(), syscall.SIGHUP)
			defer stop()
			return cast.Agent(ctx, args[0], os.Stdin, os.Stdout)
		},
	}
}

// untilSignal returns a context that ends at the first INT, TERM or other
// given signal. A second one ends the process at once.
func untilSignal(parent context.Context, others ...os.Signal) (context.Context, context.CancelFunc) {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	for _, other := range others {
		if !signal.Ignored(other) { // as HUP is under nohup
			signals = append(signals, other)
		}
	}
	ctx, stop := signal.NotifyContext(parent, signals...)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
