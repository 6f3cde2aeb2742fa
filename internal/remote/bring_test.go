package remote

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"spoolkit/internal/hostlist"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "echo" {
		input, _ := io.ReadAll(os.Stdin)
		fmt.Printf("%q %s", os.Args[2:], input)
		return
	}
	m.Run()
}

// fakeSSH puts an ssh on PATH that runs script here, in a new home folder.
// The daemons' own tests go through a real sshd.
func fakeSSH(t *testing.T, script string) (home string, program *Program) {
	home = t.TempDir()
	if err := os.WriteFile(filepath.Join(home, "ssh"), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", home+":"+os.Getenv("PATH"))
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", "")
	program, err := Self("probe")
	if err != nil {
		t.Fatal(err)
	}
	return home, program
}

const chattyLogin = `printf 'Welcome'; for line; do :; done; exec sh -c "$line"`

func TestStartSendsTheExecutableOnce(t *testing.T) {
	home, program := fakeSSH(t, chattyLogin)
	for range 2 {
		process, err := program.Start(t.Context(), hostlist.Host{Name: "a"}, []string{"echo", "it's $HOME", ""})
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(process.Stdin, "input")
		_ = process.Stdin.Close()
		output, _ := io.ReadAll(process.Stdout)
		if err := process.Wait(); err != nil || string(output) != `["it's $HOME" ""] input` {
			t.Fatalf("got %q, %v", output, err)
		}
		program.packed = func() ([]byte, error) { return nil, os.ErrInvalid } // a second upload would fail
	}
	if cached, _ := filepath.Glob(home + "/.cache/spoolkit/*"); len(cached) != 1 {
		t.Errorf("the cache holds %v", cached)
	}
}

func TestStartKeepsNoDamagedCopy(t *testing.T) {
	home, program := fakeSSH(t, chattyLogin)
	program.packed = func() ([]byte, error) { return []byte("damaged"), nil }
	_, err := program.Start(t.Context(), hostlist.Host{Name: "a"}, nil)
	if cached, _ := filepath.Glob(home + "/.cache/spoolkit/*"); err == nil || len(cached) > 0 {
		t.Errorf("got %v, and the cache holds %v", err, cached)
	}
}

func TestStartNamesTheCause(t *testing.T) {
	_, program := fakeSSH(t, "echo banner >&2; echo 'No route to host' >&2; exit 255")
	if _, err := program.Start(t.Context(), hostlist.Host{Name: "a"}, nil); err == nil || err.Error() != "No route to host" {
		t.Errorf("a host that is off: %v", err)
	}
	_, program = fakeSSH(t, chattyLogin)
	program.machine = "vax"
	if _, err := program.Start(t.Context(), hostlist.Host{Name: "a"}, nil); err == nil || !strings.Contains(err.Error(), "not vax; install probe") {
		t.Errorf("another kind of machine: %v", err)
	}
}
