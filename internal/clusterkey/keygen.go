package clusterkey

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"spoolkit/internal/service"
)

// KeygenCommand returns the subcommand that makes a daemon's key.
func KeygenCommand(daemon string) *cobra.Command {
	return &cobra.Command{
		Use:   "keygen [FILE]",
		Short: "Make a cluster key, by default " + Path(daemon),
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := Path(daemon)
			if len(args) == 1 {
				path = args[0]
			}
			_, err := Create(path)
			switch {
			case errors.Is(err, fs.ErrExist):
				return fmt.Errorf("%s exists; to replace the key, remove it first", path)
			case errors.Is(err, fs.ErrPermission):
				return service.WithStatus(service.Denied, fmt.Errorf("may not write %s; run as root, or name another file", path))
			case err != nil:
				return service.WithStatus(service.IOError, err)
			}
			cmd.PrintErrf("%s: made %s; copy it to every host, keeping its mode\n", daemon, path)
			return nil
		},
	}
}
