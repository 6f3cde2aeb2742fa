package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Seat is one of a job's hosts.
type Seat struct {
	Name  string // as the launcher is told it
	Ranks int
	Host  string // as the job knows it
	Slots int    // that the job holds there
	Busy  int    // ranks of the job's other launches
}

// Plan says where the ranks of a job go.
type Plan struct {
	Seats []Seat
	// Here is the address by which the other hosts reach the launcher's.
	Here string
	// Configured is the administrator's mpiexec, if any.
	Configured string
	// Plain is set when no host has a fast network or an accelerator.
	Plain bool
}

// Ranks returns how many ranks the plan seats.
func (p *Plan) Ranks() (sum int) {
	for _, seat := range p.Seats {
		sum += seat.Ranks
	}
	return sum
}

// HostFile returns the plan's hosts in the launcher's dialect.
func (l Launcher) HostFile(plan *Plan) []byte {
	format := map[Family]string{MPICH: "%s:%d\n", OpenMPI: "%s slots=%d\n"}[l.Family]
	var file []byte
	for _, seat := range plan.Seats {
		file = fmt.Appendf(file, format, seat.Name, seat.Ranks)
	}
	return file
}

// Args returns the launcher's command line, up to the program. Ranks are not
// bound to cores: Open MPI would pin every job's first rank to the same one.
func (l Launcher) Args(plan *Plan, hostFile, dir string) []string {
	args := []string{l.Path, "-n", strconv.Itoa(plan.Ranks()), "-wdir", dir, "--bind-to", "none"}
	if l.Family == OpenMPI {
		return append(args, "--hostfile", hostFile)
	}
	if plan.Here != "" {
		args = append(args, "-localhost", plan.Here)
	}
	return append(args, "-f", hostFile, "-genvnone")
}

// Tripwire returns a variable under which the other family's MPI_Init fails,
// where it would make each of this family's ranks rank 0 of 1.
func (f Family) Tripwire() string {
	if f == OpenMPI {
		return "PMI_FD=999999"
	}
	return "OMPI_MCA_pml=an-Open-MPI-program-under-the-launcher-of-MPICH"
}

// Env returns the variables that make any launcher start its remote parts
// through rsh, bind no rank, and look for no other batch system.
func Env(rsh string) []string {
	rshName := rsh
	if strings.ContainsAny(rsh, " \t:") { // Open MPI would split it, and must find it in PATH
		rshName = filepath.Base(rsh)
	}
	env := []string{"HYDRA_RMK=user", "HYDRA_LAUNCHER=ssh", "HYDRA_LAUNCHER_EXEC=" + rsh,
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		"OMPI_MCA_plm_rsh_agent=" + rshName, "OMPI_MCA_plm_rsh_no_tree_spawn=1", "OMPI_MCA_orte_keep_fqdn_hostnames=1",
		"OMPI_MCA_orte_leave_session_attached=1", // or an orted could die unseen, and leave mpiexec waiting
		"OMPI_MCA_hwloc_base_binding_policy=none", "PRTE_MCA_hwloc_default_binding_policy=none",
		"OMPI_MCA_orte_set_default_slots=1", "PRTE_MCA_prte_set_default_slots=1", // for a host that a node file names once
		"PRTE_MCA_plm_ssh_agent=" + rshName, "PRTE_MCA_plm_ssh_no_tree_spawn=1", "PRTE_MCA_prte_keep_fqdn_hostnames=1"}
	for _, prefix := range []string{"OMPI_MCA_", "PRTE_MCA_"} {
		env = append(env, prefix+"ras=^slurm,tm,pbs", prefix+"plm=^slurm,tm",
			prefix+"odls_base_sigkill_timeout=0") // the supervisor gives the grace
	}
	return env
}

// SiteEnv returns the MPI settings in this process's environment.
func SiteEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return !HasPrefix(variable, "OMPI_MCA_", "PRTE_MCA_", "PMIX_MCA_", "MPIR_CVAR_", "I_MPI_", "UCX_", "FI_", "HWLOC_", "HYDRA_IFACE=")
	})
}

// HasPrefix reports whether s starts with any of the prefixes.
func HasPrefix(s string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}

// Merge joins environments. Of two values for one name, the later stands.
func Merge(environments ...[]string) []string {
	var merged []string
	index := map[string]int{}
	for _, variable := range slices.Concat(environments...) {
		name, _, _ := strings.Cut(variable, "=")
		if i, seen := index[name]; seen {
			merged[i] = variable
		} else {
			index[name], merged = len(merged), append(merged, variable)
		}
	}
	return merged
}
