package shim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/launch"
	"spoolkit/spoold/internal/node"
)

// rank runs one rank of the launch that its argument numbers. It stays until
// released, since a launcher that sees one rank end kills the rest at once.
func rank(args []string) (int, error) {
	name := cmp.Or(os.Getenv("OMPI_COMM_WORLD_RANK"), os.Getenv("PMI_RANK"), os.Getenv("PMIX_RANK"))
	number, noNumber := strconv.Atoi(name)
	id, noID := strconv.Atoi(cmp.Or(args...))
	if noNumber != nil || noID != nil {
		return 0, errors.New("not started by a launcher")
	}
	conn, job, err := ask(node.Message{Kind: node.Rank, ID: id, Number: number}, false)
	if err != nil {
		return 0, err
	}
	family, size := launch.OpenMPI, os.Getenv("OMPI_COMM_WORLD_SIZE")
	if size == "" {
		family, size = launch.MPICH, os.Getenv("PMI_SIZE")
	}
	env := launch.Merge(os.Environ(),
		slices.DeleteFunc(job.Env, func(variable string) bool {
			return launch.HasPrefix(variable, node.AddressVariable+"=", "PMI_", "PMIX_RANK=", "OMPI_COMM_WORLD_")
		}),
		[]string{"SPOOLD_RANK=" + name, "SPOOLD_RANKS=" + size})
	if size != "1" {
		env = launch.Merge(env, []string{family.Tripwire()})
	}
	if slices.ContainsFunc(env, func(variable string) bool { return launch.HasPrefix(variable, "SLURM_NTASKS=") }) {
		env = launch.Merge(env, []string{"SLURM_PROCID=" + name})
	}

	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2)
	runtime.LockOSThread() // the rank dies with the thread that started it
	process, err := startRank(job, env)
	report := node.Message{Kind: node.Exited, Status: node.NotStarted}
	released := make(chan struct{})
	go func() {
		defer close(released)
		for m, err := conn.Receive(); err == nil && m.Kind != node.Release; m, err = conn.Receive() {
			signals <- m.Signal
		}
	}()
	if err != nil {
		report.Error = err.Error()
		fmt.Fprintf(os.Stderr, "rank %d: %v\n", number, err)
	} else {
		report.Status = await(process, signals)
	}
	conn.Send(report)
	for {
		select {
		case <-released:
			return report.Status.Code(), nil
		case <-signals:
		}
	}
}

// startRank leaves the rank every descriptor that the launcher left to us.
func startRank(job node.Message, env []string) (*os.Process, error) {
	stdin := os.Stdin
	var err error
	if job.Stdin == os.DevNull {
		stdin, err = os.Open(job.Stdin)
	} else if job.Stdin != "" {
		stdin, _, err = folder.OpenPlain(job.Stdin)
	}
	if err != nil {
		return nil, fmt.Errorf("stdin: %w", err)
	}
	return os.StartProcess(job.Argv[0], job.Argv, &os.ProcAttr{
		Env: env, Files: []*os.File{stdin, os.Stdout, os.Stderr},
		Sys: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	})
}

// await passes signals on until the rank ends.
func await(process *os.Process, signals <-chan os.Signal) node.Status {
	ended := make(chan node.Status)
	go func() {
		state, err := process.Wait()
		if err != nil {
			ended <- node.NotStarted
			return
		}
		status, _ := state.Sys().(syscall.WaitStatus)
		ended <- node.Status(status)
	}()
	for {
		select {
		case status := <-ended:
			return status
		case received := <-signals:
			number, _ := received.(syscall.Signal)
			node.Kill(process.Pid, number)
		}
	}
}
