package launch

import (
	"fmt"
	"os"
	"os/exec"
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
	plan := twoSeats()
	err = call.Fit(plan)
	return fmt.Sprint(strings.Fields(string(Launcher{Family: MPICH}.HostFile(plan))), call.Argv, call.Env), err
}

func twoSeats() *Plan {
	return &Plan{Seats: []Seat{{Name: "a", Host: "a", Ranks: 2, Slots: 4}, {Name: "b", Host: "b", Ranks: 2, Slots: 4}}}
}

func TestCalls(t *testing.T) {
	for line, want := range map[string]string{
		"srun ./a -n 9": "[a:2 b:2] [./a -n 9] []",
		"mpirun -np 3 -machinefile nodes --oversubscribe a": "[a:2 b:1] [a] []",
		"srun --mpi=pmix -N1 --cpu-bind=cores a":            "[a:2] [a] []",
		"mpiexec -ppn 1 -genv K V -x L=W --mca btl tcp a":   "[a:1 b:1] [a] [K=V L=W OMPI_MCA_btl=tcp]",
		"mpirun --map-by ppr:3:node a":                      "[a:3 b:3] [a] []",
		"mpiexec -n 8 a":                                    "[a:4 b:4] [a] []",
		"srun -w b -n 1 a":                                  "[b:1] [a] []",
		"mpirun -H b:2,elsewhere a":                         "[a:2 b:2] [a] []",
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
			plan := twoSeats()
			if err := call.Fit(plan); len(call.Argv) == 0 || err == nil && (plan.Ranks() < 1 || plan.Ranks() > 8) {
				t.Fatalf("%+v gets %v", call, plan.Seats)
			}
		}
	})
}

func TestAnArgumentCannotBringALauncher(t *testing.T) {
	dir := t.TempDir()
	build := exec.Command("sh", "-ec", `mkdir bin lib; touch bin/mpiexec; echo 'int main(void) { return 0; }' >a.c
		$0 -shared -Wl,-soname,libmpi.so.40 -o lib/libmpi.so.40 a.c
		$0 -o own a.c -Wl,--no-as-needed,-rpath,$PWD/lib lib/libmpi.so.40`, lab.NeedProgram(t, "gcc"))
	build.Dir = dir
	lab.Must(t, build.Run())
	if got := Inspect(dir + "/own"); got != (Need{OpenMPI, dir + "/bin/mpiexec"}) {
		t.Errorf("as the program: %v", got)
	}
	if got := Inspect("/bin/cat", dir+"/own"); got != (Need{Family: OpenMPI}) {
		t.Errorf("as an argument: %v", got)
	}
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
