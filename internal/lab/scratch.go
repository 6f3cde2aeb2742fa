package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
)

// janitor waits for the end of its input, which comes when this process ends
// in any way, then removes the cgroup $2 and the folder $1.
const janitor = `read -r _
for try in 1 2 3 4 5 6 7 8 9 10; do
	[ -d "$2" ] && echo 1 >"$2/cgroup.kill" && find "$2" -depth -type d -exec rmdir {} +
	rm -rf "$1" && [ ! -d "$2" ] && exit
	sleep 0.3
done`

// scratchSpace holds all that this process leaves on the machine.
type scratchSpace struct {
	dir      string
	cgroup   string   // "" if we may not make one
	lifeline *os.File // the janitor's input, open for as long as we live
}

var scratch = sync.OnceValues(func() (*scratchSpace, error) {
	dir, err := os.MkdirTemp("", "spoolkit")
	if err != nil {
		return nil, err
	}
	s := &scratchSpace{dir: dir}
	if own := ownCgroup(); own != "" && os.Mkdir(filepath.Join(own, filepath.Base(dir)), 0o755) == nil {
		s.cgroup = filepath.Join(own, filepath.Base(dir))
	}
	cmd := exec.Command("sh", "-c", janitor, "janitor", s.dir, s.cgroup)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	s.lifeline, err = startTethered(cmd)
	return s, errors.Join(err, os.Chmod(dir, 0o755))
})

// startTethered starts cmd with a pipe for input, and returns the other end.
func startTethered(cmd *exec.Cmd) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	cmd.Stdin = r
	return w, cmd.Start()
}

// ownCgroup returns the folder of this process's version 2 cgroup, or "".
func ownCgroup() string {
	groups, _ := os.ReadFile("/proc/self/cgroup")
	_, own, found := strings.Cut("\n"+string(groups), "\n0::")
	mounts, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(mounts)) {
		if f := strings.Fields(line); found && f[2] == "cgroup2" {
			return filepath.Join(f[1], strings.TrimSpace(own))
		}
	}
	return ""
}

func needScratch(t T) *scratchSpace {
	t.Helper()
	s, err := scratch()
	Must(t, err)
	return s
}

// TempDir returns a new folder with a short path, which every user on every
// host can reach and read. It is removed with the test, even a killed one.
func TempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp(needScratch(t).dir, "")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) }) // the janitor tries again
	Must(t, os.Chmod(dir, 0o755))
	return dir
}

// Source returns the path of a file in the source tree, given from its top.
// Other users, and hosts, may be unable to see it.
func Source(path string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "../../..", path)
}

// Build compiles a main package, such as "spoolkit/castd", once per process,
// and returns a path that every user on every host can run.
func Build(t T, pkg string) string {
	t.Helper()
	return buildOnce(t, filepath.Base(pkg), func(out string) *exec.Cmd {
		cmd := exec.Command("go", "build", "-buildvcs=false", "-o", out, pkg)
		cmd.Dir, cmd.Env = Source("."), append(os.Environ(), "CGO_ENABLED=0")
		return cmd
	})
}

// BuildMPI is Build for a C file, with the MPI "mpich" or "openmpi". The
// program for pi.c is named pi.mpich or pi.openmpi.
func BuildMPI(t T, mpi, source string) string {
	t.Helper()
	mpicc := NeedProgram(t, "mpicc."+mpi)
	return buildOnce(t, strings.TrimSuffix(filepath.Base(source), "c")+mpi, func(out string) *exec.Cmd {
		return exec.Command(mpicc, "-O2", "-o", out, source, "-lm")
	})
}

var builds sync.Map // a program's name → func() error

func buildOnce(t T, name string, command func(out string) *exec.Cmd) string {
	t.Helper()
	out := filepath.Join(needScratch(t).dir, name)
	build, _ := builds.LoadOrStore(name, sync.OnceValue(func() error {
		if err := quietly(command(out)); err != nil {
			return err
		}
		return os.Chmod(out, 0o755)
	}))
	Must(t, build.(func() error)())
	return out
}

// quietly runs cmd, whose output matters only if it fails.
func quietly(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
