// This program measures spoold, with two slots, beside task-spooler, nq, at,
// Slurm and bare mpiexec. Each runs as a private instance on a host of a lab,
// with its files under TMPDIR. Every result is checked.
//
// The contender "spoold" is an ordinary user's spoold -d. "shared" is run by
// root for all users, as the package has it.
package main

import "spoolkit/internal/bench"

func main() {
	bench.Main([]bench.Row{
		{Name: "burst", Title: "1,000 trivial one-rank jobs, first drop to last result", Run: burst},
		{Name: "peers", Title: "the same beside the slower queues (Slurm, with no delays, runs 10)", Run: otherPeers},
		{Name: "submit", Title: "the same through spoold submit, a process per job", Run: submit},
		{Name: "latency", Title: "an idle queue, from drop to result", Run: latency},
		{Name: "syncs", Title: "a burst on this disk, and with 5 ms added to each sync call by a seccomp filter", Run: syncs},
		{Name: "database", Title: "a burst from one login, until MariaDB on the same cores has every row", Run: database},
		{Name: "openmpi-local", Title: "a short Open MPI job, 2 local ranks, drop to result", Run: launchRow("openmpi", 1)},
		{Name: "openmpi-hosts", Title: "a short Open MPI job on 3 hosts over ssh", Run: launchRow("openmpi", 3)},
		{Name: "mpich-hosts", Title: "a short MPICH job on 3 hosts over ssh", Run: launchRow("mpich", 3)},
		{Name: "deep-queue", Title: "100,000 jobs waiting", Run: deepQueue},
		{Name: "full-out", Title: "a burst with 100,000 results already in OUT", Run: fullOut},
		{Name: "big-result", Title: "a result of 2 GiB", Run: bigResult},
		{Name: "idle", Title: "the daemon with nothing to do, for 20 s", Run: idleCost},
		{Name: "forms", Title: "bursts of each form of job file, at the usual size and ten times that", Run: forms},
		{Name: "sweeps", Title: "sweeps, arrays and scaling studies, likewise", Run: sweeps},
		{Name: "subcommands", Title: "each subcommand, with so many jobs ended and as many waiting", Run: subcommands},
	}...)
}
