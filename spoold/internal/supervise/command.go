package supervise

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"spoolkit/spoold/internal/launch"
	"spoolkit/spoold/internal/node"
	"spoolkit/spoold/internal/outbox"
)

// interpreter returns what the kernel would make of a script's first line.
// Reading it here spares the work folder from having to allow execution.
func (r *run) interpreter() []string {
	if r.Spec.Script == "" {
		return nil
	}
	first, _, _ := strings.Cut(r.Spec.Script, "\n")
	if line, ok := strings.CutPrefix(first, "#!"); ok && strings.TrimSpace(line) != "" {
		path := strings.Fields(line)[0]
		if option := strings.TrimSpace(strings.TrimSpace(line)[len(path):]); option != "" {
			return []string{path, option}
		}
		return []string{path}
	}
	if _, err := os.Stat("/bin/bash"); err == nil {
		return []string{"/bin/bash"}
	}
	return []string{"/bin/sh"}
}

func (r *run) argv() []string {
	if r.Spec.Script != "" {
		return slices.Concat(r.interpreter(), []string{r.Site.Path(outbox.Shell)}, r.Spec.Args)
	}
	return append([]string{filepath.Join(r.Exe, r.Spec.Program)}, r.Spec.Args...)
}

// baseEnv is what every process of the job gets, the launcher's included.
func (r *run) baseEnv() []string {
	return slices.Concat(r.Site.RunAs.Env(), r.siteEnv,
		[]string{"SPOOLD_JOB_ID=" + strconv.FormatUint(r.Record.ID, 10), node.MarkVariable + "=" + r.Site.Stem})
}

// ownEnv is what the ranks, or the script, get besides.
func (r *run) ownEnv() []string {
	env := []string{r.Site.RunAs.Env()[0], "OMP_NUM_THREADS=" + strconv.Itoa(max(1, r.Spec.Threads))}
	for name, value := range r.Spec.Env {
		env = append(env, name+"="+value)
	}
	return env
}

// launcherEnv is for a launcher, and for its parts on other hosts.
func (r *run) launcherEnv() []string { return launch.Merge(r.baseEnv(), r.toolsEnv()) }

func (r *run) toolsEnv() []string {
	return r.tools.Env(strings.TrimPrefix(r.Site.RunAs.Env()[0], "PATH="))
}

// command returns the job's first command: its program, its script or mpiexec.
func (r *run) command() node.Message {
	m := node.Message{Kind: node.Run, ID: mainCommand, Argv: r.argv(), Dir: r.Site.Path(outbox.Dir)}
	base, size := r.baseEnv(), []string{"SPOOLD_RANK=0", "SPOOLD_RANKS=" + strconv.Itoa(r.Record.Ranks)}
	switch {
	case r.launched():
		m.Argv, m.Env = []string{r.tools.Mpiexec()}, r.launcherEnv()
	case r.Spec.Script != "":
		m.Dir = cmp.Or(r.Spec.Dir, m.Dir)
		m.Env = launch.Merge(base, r.ownEnv(), size, r.toolsEnv(), r.tools.Functions(), r.scriptEnv(m.Dir))
	default:
		m.Stdin, m.Env = r.stdin(), launch.Merge(base, r.ownEnv(), size)
		m.Env = launch.Merge(m.Env, r.aloneEnv(m.Argv[0], m.Env))
	}
	return m
}

// aloneEnv tunes the MPI of a program that starts without its launcher.
func (r *run) aloneEnv(program string, env []string) (tuning []string) {
	known, seen := r.needs[r.Record.Hash]
	if !seen {
		_ = r.Site.RunAs.Do(func() error { known = launch.Inspect(program); return nil })
		if len(r.needs) >= maxHashes {
			clear(r.needs)
		}
		r.needs[r.Record.Hash] = known
	}
	if known.Family == "" || !r.plain {
		return nil
	}
	if launcher, err := launch.Choose(known, r.Mpiexec, os.Getenv("PATH")); err == nil {
		_ = r.Site.RunAs.Do(func() error { tuning = launcher.Tuning(env); return nil })
	}
	return tuning
}

// scriptEnv gives the variables that scripts for Slurm and PBS read. It leaves
// out SLURM_JOBID, SLURM_NODELIST and PBS_ENVIRONMENT, which launchers look for.
func (r *run) scriptEnv(dir string) []string {
	var hosts []string
	for _, host := range r.Hosts {
		hosts = append(hosts, host.Name)
	}
	var env []string
	for _, setting := range [][]string{
		{strconv.FormatUint(r.Record.ID, 10), "SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "PBS_JOBID"},
		{cmp.Or(r.Spec.Title, r.Record.Name), "SLURM_JOB_NAME", "PBS_JOBNAME"},
		{strconv.Itoa(r.Record.Ranks), "SLURM_NTASKS", "SLURM_NPROCS", "PBS_NP"},
		{strconv.Itoa(len(r.Hosts)), "SLURM_JOB_NUM_NODES", "SLURM_NNODES", "PBS_NUM_NODES"},
		{strconv.Itoa(r.Hosts[0].Ranks), "SLURM_NTASKS_PER_NODE", "PBS_NUM_PPN"},
		{strconv.Itoa(max(1, r.Spec.Threads)), "SLURM_CPUS_PER_TASK"},
		{strings.Join(hosts, ","), "SLURM_JOB_NODELIST"},
		{dir, "SLURM_SUBMIT_DIR", "PBS_O_WORKDIR", "PWD"},
		{r.Site.Path(outbox.Nodes), "PBS_NODEFILE", "HYDRA_HOST_FILE", "OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"},
	} {
		for _, name := range setting[1:] {
			env = append(env, name+"="+setting[0])
		}
	}
	return env
}
