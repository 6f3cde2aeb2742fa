package main

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/sys/unix"

	"spoolkit/internal/lab"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "5") // they mostly wait; the command line may still say otherwise
	m.Run()
}

// Each script is a user's session with a spool of four slots in $WORK. Beside
// testscript's own commands it has:
//
//	start [OPTION...]     start the daemon, with -d $WORK unless told otherwise
//	signal NAME           signal it, and unless that is HUP wait for its end
//	spoold ARG...         run a command on the spool
//	drop FILE LINE...     write a file into IN
//	await FILE [REGEXP]   wait for a file, and for text in it
//	ends NAME STATE       wait for NAME.log in OUT, which must give that state
//	until COMMAND         run a shell command until it succeeds
//
// EXE has sh, echo, cat and true. The daemon's log is the file messages.
func TestScripts(t *testing.T) {
	t.Parallel()
	runScripts(t, "testdata/script", nil)
}

// These scripts run under each MPI, with probe, pi and heat in EXE.
func TestMPI(t *testing.T) {
	t.Parallel()
	for _, mpi := range []string{"mpich", "openmpi"} {
		t.Run(mpi, func(t *testing.T) {
			t.Parallel()
			programs := map[string]string{"mpicc": lab.NeedProgram(t, "mpicc."+mpi)}
			for _, source := range []string{"spoold/testdata/probe", "etc/examples/pi", "etc/examples/heat"} {
				programs[filepath.Base(source)] = lab.BuildMPI(t, mpi, lab.Source(source+".c"))
			}
			runScripts(t, "testdata/mpi", programs)
		})
	}
}

func runScripts(t *testing.T, dir string, programs map[string]string) {
	program := lab.Build(t, "spoolkit/spoold")
	testscript.Run(t, testscript.Params{
		Dir: dir,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", env.WorkDir+"/bin:"+filepath.Dir(program)+":"+os.Getenv("PATH"))
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("EXAMPLES", lab.Source("etc/examples"))
			s := &session{program: program, where: []string{"-d", env.WorkDir}}
			env.Values[program] = s
			env.Defer(s.close)
			setUp := `mkdir -p in exe bin; cp /bin/sh /bin/echo /bin/cat /bin/true exe; [ -e hosts ] || echo localhost:4 >hosts
				echo "hosts = 'hosts'" >>spoold.toml; [ -z "$1" ] || { printf '#!/bin/sh\nexec %s "$@"\n' "$1" >bin/mpicc; chmod +x bin/mpicc; }`
			for name, path := range programs {
				if name != "mpicc" {
					setUp += "; cp " + path + " exe/" + name
				}
			}
			cmd := exec.Command("sh", "-ec", setUp, "sh", programs["mpicc"])
			cmd.Dir = env.WorkDir
			return cmd.Run()
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"start":  func(ts *testscript.TestScript, _ bool, args []string) { ts.Value(program).(*session).start(ts, args) },
			"signal": func(ts *testscript.TestScript, _ bool, args []string) { ts.Value(program).(*session).signal(args[0]) },
			"spoold": func(ts *testscript.TestScript, neg bool, args []string) {
				if err := ts.Exec(program, append(ts.Value(program).(*session).where[:2:2], args...)...); (err != nil) != neg {
					ts.Fatalf("unexpected outcome: %v", err)
				}
			},
			"drop": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(os.WriteFile(ts.MkAbs("in/"+args[0]), []byte(strings.Join(args[1:], "\n")+"\n"), 0o644))
			},
			"await": func(ts *testscript.TestScript, _ bool, args []string) { await(ts, args[0], strings.Join(args[1:], "")) },
			"ends": func(ts *testscript.TestScript, _ bool, args []string) {
				if log := await(ts, "out/"+args[0]+".log", ""); !strings.Contains(log, "\nstate: "+args[1]+"\n") {
					ts.Fatalf("%s", log)
				}
			},
			"until": func(ts *testscript.TestScript, _ bool, args []string) {
				if !lab.Poll(lab.Patience, func() bool { return ts.Exec("sh", "-c", args[0]) == nil }) {
					ts.Fatalf("it never succeeded; the daemon said:\n%s", ts.ReadFile("messages"))
				}
			},
		},
	})
}

func await(ts *testscript.TestScript, path, pattern string) string {
	var data []byte
	if !lab.Poll(lab.Patience, func() (found bool) {
		var err error
		data, err = os.ReadFile(ts.MkAbs(path))
		return err == nil && regexp.MustCompile("(?m)"+pattern).Match(data)
	}) {
		ts.Fatalf("%s holds %q; the daemon said:\n%s", path, data, ts.ReadFile("messages"))
	}
	return string(data)
}

type session struct {
	program string
	where   []string
	daemon  *exec.Cmd
}

func (s *session) start(ts *testscript.TestScript, where []string) {
	if len(where) > 0 {
		s.where = where
	}
	messages, err := os.Create(ts.MkAbs("messages"))
	ts.Check(err)
	defer messages.Close()
	s.daemon = exec.Command(s.program, s.where...)
	s.daemon.Dir, s.daemon.Stderr = ts.Getenv("WORK"), messages
	s.daemon.Env = []string{"PATH=" + ts.Getenv("PATH"), "HOME=" + ts.Getenv("HOME"), "SECRET=of the daemon"}
	s.daemon.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	ts.Check(s.daemon.Start())
	await(ts, "messages", "ready")
}

func (s *session) signal(name string) {
	if _ = s.daemon.Process.Signal(unix.SignalNum("SIG" + name)); name != "HUP" {
		_ = s.daemon.Wait() // a script checks what it left
		s.daemon = nil
	}
}

// close ends the jobs of a script that has failed, which would outlive the daemon.
func (s *session) close() {
	if s.daemon != nil {
		const script = `for id in $("$@" status | awk '$1 + 0 { print $1 }'); do "$@" cancel $id; "$@" wait $id; done`
		cancel := exec.Command("sh", append([]string{"-c", script, "sh", s.program}, s.where...)...)
		cancel.Dir = s.daemon.Dir
		_ = cancel.Run()
		s.signal("TERM")
	}
}
