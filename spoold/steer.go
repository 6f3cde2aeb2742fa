package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"spoolkit/internal/config"
	"spoolkit/internal/hostlist"
	"spoolkit/internal/service"
	"spoolkit/spoold/internal/control"
)

// steeringCommands returns the commands that change jobs and hosts.
func (s *spool) steeringCommands() []*cobra.Command {
	send := func(cmd *cobra.Command, words []string) error {
		_, err := s.call(control.Request{Op: cmd.Name()}, words...)
		return err
	}
	sendHosts := func(cmd *cobra.Command, words []string) error {
		var names []string
		if len(words) > 0 {
			hosts, err := hostlist.Parse("hosts", strings.Join(words, "\n"))
			if err != nil {
				return service.WithStatus(service.Usage, err)
			}
			for _, host := range hosts {
				names = append(names, host.Name)
			}
		}
		return send(cmd, names)
	}
	return []*cobra.Command{
		{Use: "cancel JOB...", Short: "End jobs, running or not", Args: cobra.MinimumNArgs(1), RunE: send},
		{Use: "hold JOB...", Short: "Keep jobs from starting", Args: cobra.MinimumNArgs(1), RunE: send},
		{Use: "release JOB...", Short: "Let held jobs start", Args: cobra.MinimumNArgs(1), RunE: send},
		{Use: "extend JOB... TIME", Short: "Add to the timeout of jobs, running or not", Args: cobra.MinimumNArgs(2), RunE: s.extend},
		s.retryCommand(),
		{Use: "drain [HOST...]", Short: "Start no more jobs on these hosts, or on any", RunE: sendHosts},
		{Use: "resume [HOST...]", Short: "Undo drain", RunE: sendHosts},
	}
}

func (s *spool) extend(_ *cobra.Command, args []string) error {
	jobs, word := args[:len(args)-1], args[len(args)-1]
	by, err := config.ParseDuration(strings.TrimPrefix(word, "+"))
	if err != nil {
		return service.WithStatus(service.Usage, fmt.Errorf("%s: %w", word, err))
	}
	_, err = s.call(control.Request{Op: "extend", By: by}, jobs...)
	return err
}

func (s *spool) retryCommand() *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "retry JOB",
		Short: "Run a job again, or the points of a sweep that are not done",
		Args:  cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, jobs []string) error {
			id, err := idOf(s.call(control.Request{Op: "retry"}, jobs...))
			if err != nil {
				return err
			}
			return s.announce([]string{id}, wait, nil)
		},
	}
	cmd.Flags().BoolVarP(&wait, "wait", "w", false, "wait for the job, and exit with its status")
	return cmd
}
