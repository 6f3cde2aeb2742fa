// Package supervise runs jobs in processes that outlive the daemon.
//
// A supervisor runs one job at a time and is reused. It enforces the timeout,
// ends all that the job started, and collects the result. It listens on
// STATE/run/NAME.sock, where a new daemon finds it again.
//
// When it has no daemon and no job, it writes its will, NAME.will, and exits.
// The will holds the outcome of its last job. So for a run that the queue has
// given to a supervisor, exactly one of these is true:
//
//	the socket answers          it is running, or about to write its will
//	the will names the run      the run ended, and that is its outcome
//	the will names another      the order never arrived: it has not run
//	there is neither            the supervisor died: it is interrupted
package supervise

import (
	"time"

	"spoolkit/internal/config"
	"spoolkit/spoold/internal/cluster"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/outbox"
)

// Grace is the time from SIGTERM to SIGKILL.
const Grace = 5 * time.Second

// Share is a job's part of one host.
type Share struct {
	cluster.Host
	Ranks int
	Held  int // slots
}

// Order is all that a supervisor needs to run a job.
type Order struct {
	Site      outbox.Site
	Record    outbox.Record // the parts that are known before the start
	Spec      job.Spec      // of a single job, with its timeout
	Exe       string
	Hosts     []Share
	Mpiexec   string
	MaxOutput config.Size
	// LastTry makes a host that cannot be reached a failure of the job.
	LastTry bool
}

// Amendment changes a running job. Repeating one does no harm.
type Amendment struct {
	Timeout time.Duration
	Stop    *outbox.Verdict
}

// Outcome is what became of an order.
type Outcome struct {
	Stem   string
	Result outbox.Result
	// Unstarted is set if nothing ran, and the job should wait again.
	Unstarted bool
	// Host is one that could not be reached, or was lost.
	Host string
}

// message is what a daemon and a supervisor say to each other.
type message struct {
	Order   *Order
	Amend   *Amendment
	Retire  bool
	Outcome *Outcome
}

// will is the stored form of a supervisor's last outcome.
type will struct {
	Version int
	Last    Outcome
}

const willVersion = 1
