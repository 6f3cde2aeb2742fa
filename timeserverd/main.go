// Timeserverd gives a cluster one clock and unique timestamps through the loss
// of any minority of its nodes, and keeps commands alive on one of them.
// See timeserverd(8).
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"spoolkit/internal/service"
	"spoolkit/timeserverd/internal/agent"
)

// options say which cluster a command is about.
type options struct{ file, dir string }

func main() {
	// Every process here mostly passes messages on. One thread does that with
	// fewer wake-ups than several, and leaves the other cores to the node's jobs.
	runtime.GOMAXPROCS(1)
	var o options
	root := newDaemonCommand(&o)
	flags := root.PersistentFlags()
	flags.StringVarP(&o.file, "config", "c", "", "read settings from `FILE` (default "+defaultFile+")")
	flags.StringVarP(&o.dir, "dir", "d", "", "keep a whole cluster in `DIR`, with no set-up")
	root.MarkFlagsMutuallyExclusive("config", "dir")
	root.AddCommand(newAskCommand(&o), newStatusCommand(&o), newMigrateCommand(&o), newMemberCommand(&o),
		newKeepCommand(&o), newCheckCommand(&o), newKeygenCommand(&o),
		hidden(replicaCommand, telling(runReplica)), hidden(attendCommand, telling(attend)),
		hidden(agent.GuardCommand, agent.Guard), hidden(agent.InitCommand, agent.Init))
	service.Main(root)
}

// hidden returns a subcommand with which timeserverd starts its own processes.
// Its arguments are for ps to show.
func hidden(name string, run func() error) *cobra.Command {
	return &cobra.Command{Use: name, Hidden: true, DisableFlagParsing: true, RunE: func(*cobra.Command, []string) error {
		_ = os.WriteFile("/proc/self/comm", []byte("timeserverd"), 0) // top would call it "exe"
		return run()
	}}
}

// parentOf returns a command that only holds others.
func parentOf(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		return failf(service.Usage, "%s needs a command; try %s --help", name, cmd.CommandPath())
	}}
	cmd.AddCommand(children...)
	return cmd
}

func printJSON[T any](cmd *cobra.Command, value T) error {
	out := json.NewEncoder(cmd.OutOrStdout())
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

func failf(status int, format string, args ...any) error {
	return service.WithStatus(status, fmt.Errorf(format, args...))
}
