package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"spoolkit/internal/service"
	"spoolkit/spoold/internal/control"
	"spoolkit/spoold/internal/outbox"
)

const (
	// timedOut is the status that timeout(1) gives.
	timedOut = 124
	// askEvery is how often a command that keeps watch asks again.
	askEvery = 200 * time.Millisecond
)

func (s *spool) waitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "wait [JOB...]",
		Short: "Wait for jobs, or for all of yours, and exit with their status",
		RunE:  func(_ *cobra.Command, jobs []string) error { return s.wait(jobs) },
	}
}

// wait exits as the first of the jobs that is not done.
func (s *spool) wait(jobs []string) error {
	request := control.Request{Op: "wait"}
	response, err := s.call(request, jobs...)
	if errors.Is(err, control.ErrCutOff) {
		response, err = s.callAgain(request, jobs...)
	}
	if err != nil {
		return err
	}
	var lines []string
	status := 0
	for _, record := range response.Records {
		if record.State != outbox.Done {
			lines = append(lines, fmt.Sprintf("job %d, %s: %s: %s", record.ID, record.Name, record.State, record.Reason))
			status = cmp.Or(status, statusOf(record.Verdict))
		}
	}
	if status == 0 {
		return nil
	}
	return service.WithStatus(status, errors.New(strings.Join(lines, "\n")))
}

func statusOf(verdict outbox.Verdict) int {
	switch verdict.State {
	case outbox.Failed:
		return cmp.Or(verdict.Exit.Code, 1)
	case outbox.Timeout:
		return timedOut
	case outbox.Rejected:
		return service.BadInput
	}
	return 1
}

// callAgain is call for a command that outlasts a restart of the daemon.
func (s *spool) callAgain(request control.Request, words ...string) (control.Response, error) {
	for tries := 1; ; tries++ {
		response, err := s.call(request, words...)
		if !errors.Is(err, control.ErrNoDaemon) && !errors.Is(err, control.ErrCutOff) {
			return response, err
		} else if tries == 25 {
			fmt.Fprintln(os.Stderr, "spoold: the daemon has stopped; waiting for it to start again")
		}
		time.Sleep(askEvery)
	}
}
