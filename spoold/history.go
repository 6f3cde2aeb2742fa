package main

import (
	"encoding/csv"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"spoolkit/internal/config"
	"spoolkit/internal/service"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/control"
	"spoolkit/spoold/internal/outbox"
)

func (s *spool) historyCommand() *cobra.Command {
	var filter control.Filter
	var state, since string
	var asJSON, asCSV bool
	request := control.Request{Op: "history", Filter: &filter}
	cmd := &cobra.Command{
		Use:   "history [JOB]",
		Short: "List jobs that have ended",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, jobs []string) (err error) {
			if filter.State = outbox.State(strings.ToLower(state)); state != "" && !slices.Contains(outbox.Endings, filter.State) {
				return service.WithStatus(service.Usage, fmt.Errorf("--state must be one of %v", outbox.Endings))
			} else if filter.Since, err = parseSince(since); err != nil {
				return service.WithStatus(service.Usage, err)
			}
			if (asJSON || asCSV) && !cmd.Flags().Changed("limit") {
				request.Limit = 0
			}
			response, err := s.call(request, jobs...)
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(append([]outbox.Record{}, response.Records...))
			case asCSV:
				return printCSV(response.Records)
			}
			rows := [][]string{{"ID", "NAME", "USER", "STATE", "RANKS", "TIME", "LIMIT", "ENDED", "REASON"}}
			for _, record := range response.Records {
				rows = append(rows, append(control.Cells(&record), control.Clock(record.Ended), record.Reason))
			}
			return printText(control.Table(rows))
		},
	}
	cmd.Flags().StringVar(&filter.User, "user", "", "only the jobs of this `user` or login")
	cmd.Flags().StringVar(&filter.Name, "name", "", "only jobs whose names match this `pattern`, such as 'lab1*'")
	cmd.Flags().StringVar(&state, "state", "", "only jobs that ended in this `state`")
	cmd.Flags().StringVar(&since, "since", "", "only jobs that ended since this `time`, such as 2027-03-01 or 7d")
	cmd.Flags().IntVarP(&request.Limit, "limit", "n", 50, "only the last `count` jobs; 0, as with --csv and --json, for all")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	cmd.MarkFlagsMutuallyExclusive("json", "csv")
	return cmd
}

func parseSince(word string) (time.Time, error) {
	if word == "" {
		return time.Time{}, nil
	} else if ago, err := config.ParseDuration(word); err == nil {
		return time.Now().Add(-ago), nil
	}
	for _, layout := range []string{time.DateOnly, "2006-01-02 15:04", time.DateTime, time.RFC3339} {
		if since, err := time.ParseInLocation(layout, word, time.Local); err == nil {
			return since, nil
		}
	}
	return time.Time{}, fmt.Errorf("--since %s is neither a date nor a length of time; try 2027-03-01 or 7d", word)
}

func printCSV(records []outbox.Record) error {
	rows := [][]string{append(slices.Clone(outbox.Keys), "login")}
	for _, record := range records {
		row := append(record.Values(), record.Login)
		for i, value := range row {
			row[i] = text.Cell(value)
		}
		rows = append(rows, row)
	}
	return service.WithStatus(service.IOError, csv.NewWriter(os.Stdout).WriteAll(rows))
}
