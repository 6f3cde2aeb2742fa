package main

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"spoolkit/internal/lab"
)

// A peer's job has its result when its output file is closed.

func startTaskSpooler(t lab.T, dir string) *queue {
	tsp, h := lab.NeedProgram(t, "tsp"), lab.New(t, lab.Options{}).Hosts[0]
	env := []string{"TS_SOCKET=/tmp/tsp", "TMPDIR=" + dir, fmt.Sprint("TS_SLOTS=", slots)}
	return &queue{
		host: h, output: read, results: watch(t, unix.IN_CLOSE_WRITE, "", dir),
		submit: func(i int) error { return client(h, env, "", tsp, "/bin/echo", strconv.Itoa(i)) },
	}
}

// startNQ has a folder for each slot, since nq runs one job at a time. Its own
// output files double as locks, so their closing says nothing.
func startNQ(t lab.T, dir string) *queue {
	nq, h := lab.NeedProgram(t, "nq"), lab.New(t, lab.Options{}).Hosts[0]
	return &queue{
		host: h, output: read, results: watch(t, unix.IN_CLOSE_WRITE, "", dir),
		submit: func(i int) error {
			return client(h, []string{fmt.Sprint("NQDIR=", dir, "/slot", i%slots)}, "", nq, "/bin/sh", "-c", echoInto(dir, i))
		},
	}
}

func echoInto(dir string, i int) string { return fmt.Sprintf("echo %d >%s/%[1]d\n", i, dir) }

// startAt has no limit on how many jobs run at once, since at knows none.
func startAt(t lab.T, dir string) *queue {
	at, atd, h := lab.NeedProgram(t, "at"), lab.NeedProgram(t, "atd"), lab.New(t, lab.Options{}).Hosts[0]
	h.Run("root", "sh", "-ec", `
		echo daemon:x:1:1::/:/bin/false >>/etc/passwd
		echo daemon:x:1: >>/etc/group
		install -d -o daemon -g daemon -m 1770 "$1/atjobs" "$1/atspool"
		install -o daemon -g daemon -m 600 /dev/null "$1/atjobs/.SEQ"
		mount --bind "$1" /var/spool/cron`, "sh", lab.TempDir(t))
	h.Start("root", atd, "-f")
	lab.WaitFor(t, "atd", func() bool { pid, _ := os.ReadFile(h.Path("/run/atd.pid")); return len(pid) > 0 })
	return &queue{
		host: h, output: read, results: watch(t, unix.IN_CLOSE_WRITE, "", dir),
		submit: func(i int) error { return client(h, nil, echoInto(dir, i), at, "now") },
	}
}

// slurmConf has Slurm's scheduling delays turned off.
const slurmConf = `ClusterName=bench
SlurmctldHost=node0
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=%[1]s/controller
SlurmdSpoolDir=%[1]s/node
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
NodeName=node0 CPUs=%[2]d
PartitionName=all Nodes=node0 Default=YES
`

func startSlurm(t lab.T, dir string) *queue {
	sbatch, l := lab.NeedProgram(t, "sbatch"), lab.New(t, lab.Options{})
	h := l.Hosts[0]
	h.Run("root", lab.NeedProgram(t, "mungekey"), "-c", "-k", "/run/munge.key")
	h.Run("root", lab.NeedProgram(t, "munged"), "--key-file=/run/munge.key", "--socket=/run/munge.socket",
		"--pid-file=/run/munge.pid", "--log-file=/run/munge.log", "--seed-file=/run/munge.seed")
	write(t, h.Path("/etc/slurm/slurm.conf"), fmt.Sprintf(slurmConf, l.Disk, slots))
	h.Start("root", lab.NeedProgram(t, "slurmctld"), "-D")
	h.WaitForPort(6817)
	h.Start("root", lab.NeedProgram(t, "slurmd"), "-D")
	lab.WaitFor(t, "Slurm's node", func() bool { return h.Run(user, "sinfo", "-h", "-o", "%t") == "idle" })
	return &queue{
		host: h, output: read, results: watch(t, unix.IN_CLOSE_WRITE, "", dir),
		submit: func(i int) error {
			return client(h, nil, fmt.Sprintf("#!/bin/sh\n/bin/echo %d\n", i), sbatch, "-o", dir+"/%j")
		},
	}
}
