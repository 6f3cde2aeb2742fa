package main

import (
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"spoolkit/internal/lab"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them than there are cores can run at once.
	if err := flag.Lookup("test.parallel").Value.Set("4"); err != nil {
		panic(err)
	}
	m.Run()
}

// TestScripts runs testdata/*.txtar, which need no privilege.
func TestScripts(t *testing.T) {
	t.Parallel()
	program := lab.Build(t, "spoolkit/timeserverd")
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", filepath.Dir(program)+":"+os.Getenv("PATH"))
			return os.Chmod(env.WorkDir, 0o700)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits STATUS ARG... runs timeserverd, which must end with that status.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				exit, failed := errors.AsType[*exec.ExitError](ts.Exec("timeserverd", args[1:]...))
				if !failed || strconv.Itoa(exit.ExitCode()) != args[0] {
					ts.Fatalf("got %v, want status %s", exit, args[0])
				}
			},
			// await ARG... runs timeserverd until it succeeds.
			"await": func(ts *testscript.TestScript, _ bool, args []string) {
				if !lab.Poll(lab.Patience, func() bool { return ts.Exec("timeserverd", args...) == nil }) {
					ts.Fatalf("it never succeeded")
				}
			},
		},
	})
}
