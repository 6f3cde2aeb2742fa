// Package service is what every daemon owes its surroundings: exit statuses,
// logs, and word to systemd.
package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"spoolkit/internal/text"
)

// Version names the build. The Makefile sets it.
var Version = "devel"

// Exit statuses, from sysexits(3).
const (
	Usage       = 64
	BadInput    = 65
	NoInput     = 66
	Unavailable = 69
	IOError     = 74
	TryAgain    = 75
	Denied      = 77
	BadConfig   = 78
)

type exitError struct {
	error
	status int
}

func (e exitError) Unwrap() error { return e.error }

// WithStatus marks err with the status that the program should exit with.
// It returns nil for nil, and an earlier mark stands.
func WithStatus(status int, err error) error {
	if _, marked := errors.AsType[exitError](err); marked || err == nil {
		return err
	}
	return exitError{err, status}
}

// Status returns the exit status for err: its mark, else 1, or 0 for nil.
func Status(err error) int {
	if marked, ok := errors.AsType[exitError](err); ok {
		return marked.status
	} else if err != nil {
		return 1
	}
	return 0
}

// Main runs a program's root command, prints any error that has a message,
// and exits. An error that comes before a command starts is one of usage.
func Main(root *cobra.Command) {
	started := false
	root.Version = Version
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(context.Background())
	if err != nil && !started {
		err = WithStatus(Usage, fmt.Errorf("%w; try %s --help", err, cmd.CommandPath()))
	}
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			fmt.Fprintf(os.Stderr, "%s: %s\n", root.Name(), text.Printable(strings.TrimSuffix(line, "\n")))
		}
	}
	os.Exit(Status(err))
}
