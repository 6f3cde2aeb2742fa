package daemon_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"spoolkit/internal/lab"
	"spoolkit/spoold/internal/control"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "5") // they mostly wait; the command line may still say otherwise
	m.Run()
}

// spool is a real spoold on the first host of a lab.
type spool struct {
	*testing.T
	lab     *lab.Lab
	head    *lab.Host
	program string
	dir     string
	owner   string // runs the daemon
	notes   string // a folder in which jobs may leave word
	env     []string
	daemon  *lab.Cmd
}

// newSpool prepares a spool of two slots with sh in EXE, and does not start it.
func newSpool(t *testing.T, owner string, options lab.Options) *spool {
	s := &spool{T: t, lab: lab.New(t, options), program: lab.Build(t, "spoolkit/spoold"), owner: owner}
	s.head, s.dir, s.notes = s.lab.Hosts[0], s.lab.Dir+"/spool", s.lab.Dir+"/notes"
	s.sh("root", `mkdir -m 1777 "$1"; install -d -o $2 $S`, s.notes, owner)
	s.furnish()
	return s
}

func (s *spool) furnish() {
	s.sh(s.owner, `mkdir -p in out exe; cp /bin/sh exe; echo localhost:2 >hosts; echo 'hosts = "hosts"' >spoold.toml`)
}

// shell prepares a script that runs in the spool's folder, with $S that
// folder, $N the notes, and the function spoold.
func (s *spool) shell(user, script string, args ...string) *lab.Cmd {
	prelude := fmt.Sprintf(`S=%s N=%s; spoold() { %s -d $S "$@"; }; cd $S 2>/dev/null || true; set -e; `, s.dir, s.notes, s.program)
	return s.head.Command(user, "timeout", append([]string{"100", "sh", "-c", prelude + script, "sh"}, args...)...)
}

// sh runs a script that must succeed, and returns what it prints.
func (s *spool) sh(user, script string, args ...string) string {
	s.Helper()
	out, err := s.shell(user, script, args...).CombinedOutput()
	if err != nil {
		s.Fatalf("%s: %s: %v\n%s", user, script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// refuses runs a script that must fail with a message.
func (s *spool) refuses(user, script, message string) {
	s.Helper()
	if out, err := s.shell(user, script).CombinedOutput(); err == nil || !strings.Contains(string(out), message) {
		s.Fatalf("%s: %s: got %v and %q, want a failure with %q", user, script, err, out, message)
	}
}

func (s *spool) until(user, script string) {
	s.Helper()
	lab.WaitFor(s, script, func() bool { return s.shell(user, script).Run() == nil })
}

func (s *spool) launch() {
	s.daemon = s.head.Command(s.owner, s.program, "-d", s.dir)
	s.daemon.Env = append(s.daemon.Env, s.env...)
	s.daemon.Background()
}

func (s *spool) start() {
	s.Helper()
	s.launch()
	lab.WaitFor(s, "the daemon", func() bool { return strings.Contains(s.daemon.Log(), "ready") })
}

func (s *spool) signal(signal syscall.Signal) {
	lab.Must(s, s.daemon.Process.Signal(signal))
	_ = s.daemon.Wait() // what it leaves is checked
}

// job returns a one-rank job file that runs a shell script.
func job(script string, more ...string) string {
	return fmt.Sprintf("program = 'sh'\nranks = 1\nargs = ['-c', '''%s''']\n%s", script, strings.Join(more, "\n"))
}

func (s *spool) drop(user, name, content string) {
	s.Helper()
	s.sh(user, `printf '%s\n' "$2" >"in/$1"`, name, content)
}

// read returns a file of the spool's, or "" if there is none.
func (s *spool) read(path string) string {
	if !filepath.IsAbs(path) {
		path = s.dir + "/" + path
	}
	data, _ := os.ReadFile(s.head.Path(path))
	return string(data)
}

// ends waits for a result's log, which must give one of these states.
func (s *spool) ends(name string, states ...string) (log string) {
	s.Helper()
	lab.WaitFor(s, name+".log", func() bool { log = s.read("out/" + name + ".log"); return log != "" })
	if !slices.ContainsFunc(states, func(state string) bool { return strings.Contains(log, "\nstate: "+state+"\n") }) {
		s.Fatalf("%s is not %v:\n%s", name, states, log)
	}
	return log
}

func (s *spool) status(user string) (listing control.Listing) {
	s.Helper()
	lab.Must(s, json.Unmarshal([]byte(s.sh(user, "spoold status --json")), &listing))
	return listing
}

func (s *spool) equal(got, want string) {
	s.Helper()
	if got != want {
		s.Fatalf("got %.500q, want %.500q", got, want)
	}
}

func (s *spool) contains(got string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			s.Fatalf("%q is not in:\n%s", part, got)
		}
	}
}
