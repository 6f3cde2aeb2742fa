package launch

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"spoolkit/internal/lab"
)

func fit(line string) (string, error) {
	words := strings.Fields(line)
	call, err := ParseCall(words[0], words[1:])
	if err != nil {
		return "", err
	}
	plan := &Plan{Seats: []Seat{{"a", 2}, {"b", 2}}}
	ranks, err := call.Fit(plan, []int{4, 4})
	return fmt.Sprint(ranks, plan.Seats, call.Argv, call.Env), err
}

func TestCalls(t *testing.T) {
	for line, want := range map[string]string{
		"srun ./a -n 9": "4 [{a 2} {b 2}] [./a -n 9] []",
		"mpirun -np 3 -machinefile nodes --oversubscribe a": "3 [{a 2} {b 2}] [a] []",
		"srun --mpi=pmix -N1 --cpu-bind=cores a":            "2 [{a 2}] [a] []",
		"mpiexec -ppn 1 -genv K V -x L=W --mca btl tcp a":   "2 [{a 1} {b 1}] [a] [K=V L=W OMPI_MCA_btl=tcp]",
		"mpirun --map-by ppr:3:node a":                      "6 [{a 3} {b 3}] [a] []",
		"mpiexec -n 8 a":                                    "8 [{a 4} {b 4}] [a] []",
		"mpiexec -n 9 a":                                    "has room for 8",
		"srun -N 3 a":                                       "the job has 2",
		"mpiexec -n 1 a : b":                                "several programs",
		"mpiexec -n":                                        "lacks its value",
	} {
		if got, err := fit(line); got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %s, %v; want %s", line, got, err, want)
		}
	}
}

func FuzzParseCall(f *testing.F) {
	f.Add("-np 3 --map-by ppr:3:node -genv K=V W -N2 -- a : b")
	f.Fuzz(func(t *testing.T, line string) {
		for _, name := range []string{"srun", "mpirun"} {
			call, err := ParseCall(name, strings.Split(line, " "))
			if err != nil {
				continue
			}
			plan := &Plan{Seats: []Seat{{"a", 2}, {"b", 2}}}
			if ranks, err := call.Fit(plan, []int{4, 4}); len(call.Argv) == 0 || err == nil && (ranks < 1 || ranks > plan.Ranks() || plan.Ranks() > 8) {
				t.Fatalf("%+v gets %d ranks on %v", call, ranks, plan.Seats)
			}
		}
	})
}

func TestTuningYieldsToTheSite(t *testing.T) {
	launcher, home := Launcher{lab.NeedProgram(t, "mpiexec.openmpi"), OpenMPI}, t.TempDir()
	tuning := func(env ...string) string { return strings.Join(launcher.Tuning(append(env, "HOME="+home)), " ") }
	if got := tuning("OMPI_MCA_btl=^tcp"); !strings.Contains(got, "OMPI_MCA_pml=ob1") || !strings.Contains(got, "OMPI_MCA_btl=^tcp,") {
		t.Error(got)
	}
	lab.Must(t, os.Mkdir(home+"/.openmpi", 0o700))
	lab.Must(t, os.WriteFile(home+"/.openmpi/mca-params.conf", []byte("pml = ucx # ours\n"), 0o600))
	got := tuning("OMPI_MCA_btl=self,tcp", "HWLOC_XMLFILE=x")
	if slices.ContainsFunc([]string{"_pml=", "_btl=", "HWLOC"}, func(name string) bool { return strings.Contains(got, name) }) {
		t.Error(got)
	}
}
