// Package remote runs commands on other hosts over ssh, without ever
// prompting or hanging on a dead host.
package remote

import (
	"context"
	"os/exec"
	"slices"
	"time"

	"spoolkit/internal/hostlist"
)

// Options are the ssh options that every connection needs: no prompt, no
// terminal, and a bound on the wait for a silent host.
func Options() []string {
	return []string{
		"-x", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=5",
		"-o", "ServerAliveInterval=2", "-o", "ServerAliveCountMax=3",
	}
}

// Command returns ssh set to run a shell line on host; text.Quote builds such
// lines. Of two values for one option ssh takes the first, so options
// override Options.
func Command(ctx context.Context, host hostlist.Host, line string, options ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "ssh", slices.Concat(options, Options(), []string{"--", host.Login(), line})...)
	cmd.WaitDelay = time.Second // a shared connection's master keeps the pipes open
	return cmd
}
