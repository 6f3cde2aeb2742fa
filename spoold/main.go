// Spoold runs the job files that are dropped into a folder under mpiexec, and
// puts their results into another. See spoold(8).
package main

import (
	"encoding/json"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"spoolkit/internal/service"
	"spoolkit/spoold/internal/control"
	"spoolkit/spoold/internal/daemon"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/settings"
	"spoolkit/spoold/internal/shim"
	"spoolkit/spoold/internal/supervise"
)

func main() {
	supervise.Main()
	shim.Main()

	var s spool
	root := &cobra.Command{
		Use:   "spoold",
		Short: "Run the job files dropped into a folder under mpiexec",
		Long:  "Run the job files dropped into a folder under mpiexec.\nWith no command, spoold is the daemon; the commands speak to it.",
		Example: `  spoold -d ~/spool &
  echo 'pi 1000000 10' >~/spool/in/pi.job
  spoold -d ~/spool wait pi`,
		Args: cobra.NoArgs,
		RunE: s.serve,
	}
	root.PersistentFlags().StringVarP(&s.File, "config", "c", "", "read this configuration `file` (default /etc/spoolkit/spoold.toml)")
	root.PersistentFlags().StringVarP(&s.Dir, "dir", "d", "", "use the spool in this `folder`, which needs no set-up")
	root.MarkFlagsMutuallyExclusive("config", "dir")
	root.AddCommand(s.submitCommand(), s.statusCommand(), s.waitCommand(), s.tailCommand(), s.historyCommand(), s.nodesCommand(), s.checkCommand())
	root.AddCommand(s.steeringCommands()...)
	root.AddCommand(accountCommands(&s.Source)...)
	service.Main(root)
}

// spool is the spool that the command line names.
type spool struct{ settings.Source }

func (s *spool) serve(cmd *cobra.Command, _ []string) error {
	service.StartLog()
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // the loss of its log must not end it
	return daemon.Run(ctx, s.Source, reload)
}

// call sends the daemon a request about some jobs or hosts.
func (s *spool) call(request control.Request, words ...string) (control.Response, error) {
	for _, word := range words {
		request.Words = append(request.Words, folder.Name(word))
	}
	return control.Call(s.StateDir(), request)
}

func printJSON[T any](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return service.WithStatus(service.IOError, encoder.Encode(value))
}

func printText(text string) error {
	_, err := os.Stdout.WriteString(text)
	return service.WithStatus(service.IOError, err)
}
