package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"spoolkit/internal/lab"
)

// TestScripts runs testdata/*.txtar, which need no root. They have two more commands:
//
//	exits STATUS ARG...   runs castd, which must end so
//	listening LOG         waits for a daemon on loopback, and sets $PORT
func TestScripts(t *testing.T) {
	t.Parallel()
	bin := filepath.Dir(lab.Build(t, "spoolkit/castd"))
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+":"+env.Getenv("PATH"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "listening": listening},
	})
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	if exit, failed := errors.AsType[*exec.ExitError](ts.Exec("castd", args[1:]...)); failed {
		status = exit.ExitCode()
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the status is %d", status)
	}
}

func listening(ts *testscript.TestScript, _ bool, args []string) {
	if !lab.Poll(lab.Patience, func() bool {
		log, _ := os.ReadFile(ts.MkAbs(args[0]))
		port := regexp.MustCompile(`addr=127.0.0.1:(\d+) `).FindSubmatch(log)
		if port != nil {
			ts.Setenv("PORT", string(port[1]))
		}
		return port != nil
	}) {
		ts.Fatalf("no daemon listens")
	}
}
