package main

import (
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"spoolkit/spoold/internal/control"
)

const (
	tableLimit  = 200
	clearScreen = "\x1b[H\x1b[2J"
)

func (s *spool) statusCommand() *cobra.Command {
	var asJSON, watch, all bool
	cmd := &cobra.Command{
		Use:   "status [JOB...]",
		Short: "Show the queue, and why each job waits",
		RunE: func(_ *cobra.Command, jobs []string) error {
			for call := s.call; ; call = s.callAgain {
				request, prefix := control.Request{Op: "status", Limit: tableLimit, Commands: asJSON}, ""
				if _, height, err := term.GetSize(1); err == nil && watch && !asJSON {
					request.Limit, prefix = max(1, height-7), clearScreen
				}
				if all || asJSON {
					request.Limit = 0
				}
				response, err := call(request, jobs...)
				if err == nil && asJSON {
					err = printJSON(response.Queue)
				} else if err == nil {
					err = printText(prefix + response.Queue.String())
				}
				if err != nil || !watch {
					return err
				}
				time.Sleep(time.Second)
			}
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print every job as JSON")
	cmd.Flags().BoolVar(&watch, "watch", false, "show it anew each second")
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list every job, not only the first 200")
	return cmd
}

func (s *spool) nodesCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "nodes",
		Short: "Show the hosts, and what runs on each",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			response, err := s.call(control.Request{Op: "nodes"})
			if err != nil {
				return err
			} else if asJSON {
				return printJSON(response.Nodes)
			}
			rows := [][]string{{"HOST", "STATE", "SLOTS", "USED", "JOBS", "NOTE"}}
			for _, node := range response.Nodes {
				var jobs []string
				for _, id := range node.Jobs {
					jobs = append(jobs, strconv.FormatUint(id, 10))
				}
				rows = append(rows, []string{node.Name, node.State, strconv.Itoa(node.Slots), strconv.Itoa(node.Used), strings.Join(jobs, ","), node.Reason})
			}
			return printText(control.Table(rows))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
