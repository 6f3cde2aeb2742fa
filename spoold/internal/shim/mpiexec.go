package shim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"spoolkit/spoold/internal/launch"
	"spoolkit/spoold/internal/node"
)

// families gives the MPI that a launcher's name asks for.
var families = map[string]launch.Family{".mpich": launch.MPICH, ".hydra": launch.MPICH, ".openmpi": launch.OpenMPI}

// mpiexec becomes the real launcher. A supervisor calls it with no arguments,
// and a job script with those of its own launcher.
func mpiexec(name string, args []string) error {
	if len(args) == 1 && slices.Contains([]string{"--version", "-V", "--help", "-h"}, args[0]) {
		launcher, err := launch.Choose(launch.Need{}, name, os.Getenv("PATH"))
		if err != nil {
			return err
		}
		return syscall.Exec(launcher.Path, []string{launcher.Path, args[0]}, os.Environ())
	}
	question := node.Message{Kind: node.Launch}
	if len(args) > 0 {
		call, err := readCall(name, args)
		if err != nil {
			return err
		}
		call.Env, question.Call = launch.Merge(os.Environ(), call.Env), &call
	}
	_, job, err := ask(question, true)
	if err != nil {
		return err
	}
	need := launch.Inspect(job.Argv...)
	need.Family = cmp.Or(need.Family, families[filepath.Ext(name)])
	launcher, err := launch.Choose(need, job.Plan.Configured, os.Getenv("PATH"))
	if err != nil {
		return err
	}
	hostFile, err := memoryFile(launcher.HostFile(job.Plan))
	dir, noDir := os.Getwd()
	self, noSelf := os.Executable()
	if err := cmp.Or(err, noDir, noSelf); err != nil {
		return err
	}
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return launch.HasPrefix(variable, "SLURM_", "PBS_", "HYDRA_HOST_FILE=", "OMPI_MCA_orte_default_hostfile=", "PRTE_MCA_prte_default_hostfile=")
	})
	if job.Plan.Plain {
		env = launch.Merge(env, launcher.Tuning(launch.Merge(env, job.Env)))
	}
	argv := append(launcher.Args(job.Plan, hostFile, dir), filepath.Dir(self)+"/"+rankName, strconv.Itoa(job.ID))
	return fmt.Errorf("%s: %w", launcher.Path, syscall.Exec(launcher.Path, argv, env))
}

// readCall enters the call's folder, and finds the program as launchers do: in
// PATH, then there.
func readCall(name string, args []string) (launch.Call, error) {
	call, err := launch.ParseCall(name, args)
	if err == nil && call.Dir != "" {
		err = os.Chdir(call.Dir)
	}
	if err != nil {
		return call, err
	}
	path, err := exec.LookPath(call.Argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		if path, _ = exec.LookPath("./" + filepath.Join(call.Argv[0])); path == "" {
			return call, fmt.Errorf("%w; if that is an option's value, join the two with =", err)
		}
	}
	call.Argv[0], err = filepath.Abs(path)
	return call, err
}

// memoryFile returns a path that holds data for as long as this process lives.
func memoryFile(data []byte) (string, error) {
	fd, err := unix.MemfdCreate("hosts", 0)
	if err == nil {
		_, err = unix.Write(fd, data)
	}
	return "/proc/self/fd/" + strconv.Itoa(fd), err
}
