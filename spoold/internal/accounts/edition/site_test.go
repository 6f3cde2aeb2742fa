package edition

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"spoolkit/internal/lab"
)

// Every password holds this word, so that one search finds any leak.
const secret = "s3cret"

const databasePassword = "db-" + secret

// programs are in every site's EXE. All but forbidden are allowed.
var programs = map[string]string{
	"say":       `echo "$(id -un) $*"`,
	"linger":    `touch /tmp/$1.began; until [ -e /tmp/$1.go ]; do sleep 0.02; done; echo lingered`,
	"show":      `cat "$@"`,
	"forbidden": `touch /tmp/forbidden.ran`,
}

// site is a shared spool with one slot, and a database of its own.
type site struct {
	*testing.T
	host     *lab.Host
	server   *lab.MySQL
	database string
	dir      string
	config   string
	program  string
	daemons  []*lab.Cmd // the last may be running
}

func TestEdition(t *testing.T) {
	t.Parallel()
	server := lab.StartMySQL(t)
	for name, test := range map[string]func(*site){
		"commands": commands, "prompt": prompt, "door": door, "guessing": guessing, "apart": apart,
		"secrets": secrets, "clear": clearText, "queue": queue, "original": original,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newSite(t, server, "of_"+name))
		})
	}
}

func newSite(t *testing.T, server *lab.MySQL, database string) *site {
	s := &site{T: t, host: lab.New(t, lab.Options{}).Hosts[0], server: server, database: database, dir: lab.TempDir(t)}
	s.program, s.config = lab.Build(t, "spoolkit/spoold"), s.dir+"/spoold.toml"
	server.SQL(t, "", fmt.Sprintf("CREATE USER %s@localhost IDENTIFIED BY '%s'; GRANT ALL ON %[1]s.* TO %[1]s@localhost", database, databasePassword))
	s.host.Run("root", "sh", "-ec", `cd "$1"; mkdir out exe; mkdir -m 1777 in; mkdir -m 711 state; echo localhost:1 >hosts`, "sh", s.dir)
	for name, script := range programs {
		s.write("exe/"+name, "#!/bin/sh\n"+script+"\n", 0o755)
	}
	s.write("spoold.toml", fmt.Sprintf("hosts = 'hosts'\nscripts = true\n[database]\nhost = %q\nname = %q\nuser = %[2]q\npassword = %q\n",
		server.Socket, database, databasePassword), 0o600)
	return s
}

// open makes the logins grace and alan, allows the programs, and starts the daemon.
func (s *site) open() {
	s.admin("", "db", "init")
	s.admin("grace-"+secret, "user", "add", "grace")
	s.admin("alan-"+secret, "user", "add", "alan")
	s.admin("", "program", "add", "say", "linger", "show")
	s.start()
}

func (s *site) start() {
	s.Helper()
	s.daemons = append(s.daemons, s.host.Start("root", s.program, "-c", s.config))
	lab.WaitFor(s, "spoold to answer", func() bool { return s.command("root", "nodes").Run() == nil })
}

func (s *site) stop(signal syscall.Signal) {
	daemon := s.daemons[len(s.daemons)-1]
	lab.Must(s, daemon.Process.Signal(signal))
	_ = daemon.Wait() // the signal may be its status
}

func (s *site) command(user string, args ...string) *lab.Cmd {
	return s.host.Command(user, s.program, append([]string{"-c", s.config}, args...)...)
}

// try runs a subcommand, and returns its exit status and all that it prints.
func (s *site) try(user, input string, args ...string) (int, string) {
	cmd := s.command(user, args...)
	cmd.Stdin = strings.NewReader(input)
	out, _ := cmd.CombinedOutput() // the status says it
	return cmd.ProcessState.ExitCode(), string(out)
}

func (s *site) admin(input string, args ...string) string {
	s.Helper()
	status, out := s.try("root", input, args...)
	if status != 0 {
		s.Fatalf("spoold %q exited with %d: %s", args, status, out)
	}
	return out
}

func (s *site) write(path, content string, mode os.FileMode) {
	lab.Must(s, os.WriteFile(filepath.Join(s.dir, path), []byte(content), mode))
}

func (s *site) read(path string) string {
	s.Helper()
	content, err := os.ReadFile(filepath.Join(s.dir, path))
	lab.Must(s, err)
	return string(content)
}

func (s *site) has(path string) bool {
	_, err := os.Lstat(filepath.Join(s.dir, path))
	return err == nil
}

// loginJob returns a job file in the login form, with the login's right password.
func loginJob(program, login string, args ...string) string {
	return strings.Join(append([]string{program, login, login + "-" + secret, "300"}, args...), "\n") + "\n"
}

func (s *site) drop(user, name, content string) {
	s.Helper()
	s.host.Run(user, "sh", "-ec", `umask 077; printf %s "$2" >"$1"`, "sh", s.dir+"/in/"+name+".job", content)
}

// ends waits for the result at a path below OUT, which must have that state, and returns its reason.
func (s *site) ends(result, state string) string {
	s.Helper()
	lab.WaitFor(s, result+".log", func() bool { return s.has("out/" + result + ".log") })
	log := s.read("out/" + result + ".log")
	if !strings.Contains(log, "\nstate: "+state+"\n") {
		s.Fatalf("%s should be %s:\n%s", result, state, log)
	}
	return strings.TrimPrefix(regexp.MustCompile(`(?m)^reason: .*`).FindString(log), "reason: ")
}

// linger starts a job of grace's, which runs until the returned function is called.
func (s *site) linger(name string) (release func()) {
	s.Helper()
	s.drop("ada", name, loginJob("linger", "grace", name))
	lab.WaitFor(s, name+" to start", func() bool { return s.host.Command("root", "test", "-e", "/tmp/"+name+".began").Run() == nil })
	return func() { s.host.Run("root", "touch", "/tmp/"+name+".go") }
}

func (s *site) sql(statements string) string {
	s.Helper()
	return s.server.SQL(s, s.database, statements)
}

// shows waits until a query gives these rows.
func (s *site) shows(query string, rows ...string) {
	s.Helper()
	if want := strings.Join(rows, "\n"); !lab.Poll(lab.Patience, func() bool { return s.sql(query) == want }) {
		s.Fatalf("%s:\n%s\nwant:\n%s", query, s.sql(query), want)
	}
}

func (s *site) equal(got, want string) {
	s.Helper()
	if got != want {
		s.Fatalf("got %q, want %q", got, want)
	}
}
