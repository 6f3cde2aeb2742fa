package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"spoolkit/internal/service"
	"spoolkit/spoold/internal/check"
	"spoolkit/spoold/internal/control"
)

func (s *spool) checkCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Test the configuration, the folders, each host and the database",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := s.Load()
			if err != nil {
				return service.WithStatus(service.BadConfig, err)
			}
			findings := check.Run(cmd.Context(), s.Source, c)
			var rows [][]string
			for _, f := range findings {
				rows = append(rows, []string{string(f.Level), f.Subject, f.Message})
			}
			if asJSON {
				err = printJSON(findings)
			} else {
				err = printText(control.Table(rows))
			}
			if faults := slices.DeleteFunc(findings, func(f check.Finding) bool { return f.Level != check.Fault }); len(faults) > 0 {
				return service.WithStatus(service.BadConfig, errors.Join(err, fmt.Errorf("faults found: %d", len(faults))))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
