package main

import (
	"github.com/spf13/cobra"

	"spoolkit/internal/clusterkey"
	"spoolkit/internal/service"
)

// newKeygenCommand makes the key where the settings will look for it.
func newKeygenCommand(o *options) *cobra.Command {
	cmd := clusterkey.KeygenCommand("timeserverd")
	create := cmd.RunE
	cmd.Short = "Make a cluster key, by default where the settings name it"
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return create(cmd, args)
		} else if o.dir != "" {
			return failf(service.Usage, "with -d the daemon makes its own key")
		}
		s, err := o.load()
		if err != nil {
			return err
		}
		return create(cmd, []string{s.Key})
	}
	return cmd
}
