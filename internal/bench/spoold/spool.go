package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"spoolkit/internal/lab"
)

// spool is a running spoold, which the benchmark knows only as its users do.
type spool struct {
	queue
	setUp
	dir     string
	out     string // where user's results appear
	program string
	where   []string // the options that name the spool
	daemon  *lab.Cmd
}

// setUp is what differs from "spoold -d DIR", run by user on a new host.
type setUp struct {
	lab      *lab.Lab // spoold runs on the first host, and has a slot on each
	shared   bool     // run by root, with an IN for everyone, as the package has it
	settings string
	prepare  func() error // see lab.Cmd
}

func (u setUp) start(t lab.T, dir string) *spool {
	s := &spool{setUp: u, dir: dir, out: dir + "/out", program: lab.Build(t, "spoolkit/spoold"), where: []string{"-d", dir}}
	if s.lab == nil {
		s.lab = lab.New(t, lab.Options{})
	}
	s.host = s.lab.Hosts[0]
	if len(s.lab.Hosts) > 1 || runtime.NumCPU() != slots {
		hosts := fmt.Sprint("localhost:", slots)
		if len(s.lab.Hosts) > 1 {
			hosts = strings.Join(s.lab.Names(), ":1\n") + ":1"
		}
		write(t, dir+"/hosts", hosts+"\n")
		s.settings = "hosts = 'hosts'\n" + s.settings
	}
	if s.shared {
		s.host.Run("root", "sh", "-ec", `cd "$1"; chown root: .; mkdir out exe; mkdir -m 1777 in; mkdir -m 711 state`, "sh", dir)
		s.settings = "in = 'in'\nout = 'out'\nexe = 'exe'\nstate = 'state'\n" + s.settings
		s.where, s.out = []string{"-c", dir + "/spoold.toml"}, filepath.Join(s.out, user)
	}
	if s.settings != "" {
		write(t, dir+"/spoold.toml", s.settings)
	}
	s.launch(t)
	s.install(t, "/bin/echo")
	if s.shared { // the first job makes the user's folder
		s.cli(t, "submit", "--wait", "-n", "1", "--", "echo")
	}
	s.results = watch(t, unix.IN_CREATE|unix.IN_MOVED_TO, ".log", s.out)
	s.output, s.submit = result, s.dropper(echoJob)
	return s
}

func echoJob(i int) string { return fmt.Sprintf("program = 'echo'\nargs = ['%d']\nranks = 1\n", i) }

// launch starts the daemon, and returns when it answers.
func (s *spool) launch(t lab.T) {
	s.daemon = s.host.Command(s.owner(), s.program, s.where...)
	s.daemon.Prepare = s.prepare
	s.daemon.Background()
	lab.WaitFor(t, "spoold to answer", func() bool { return s.command(s.owner(), "nodes").Run() == nil })
}

func (s *spool) owner() string {
	if s.shared {
		return "root"
	}
	return user
}

func (s *spool) command(as string, args ...string) *lab.Cmd {
	return s.host.Command(as, s.program, slices.Concat(s.where, args)...)
}

// cli runs a subcommand as user, and returns what it prints.
func (s *spool) cli(t lab.T, args ...string) string {
	return s.host.Run(user, s.program, slices.Concat(s.where, args)...)
}

// install puts a program in EXE.
func (s *spool) install(t lab.T, program string) {
	s.host.Run(s.owner(), "install", program, s.dir+"/exe/")
}

// drop writes a job file into IN as user.
func (s *spool) drop(name, content string) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	become := func(id int) error { return errors.Join(unix.Setfsgid(id), unix.Setfsuid(id)) }
	if err := become(lab.Users[user]); err != nil {
		return err
	}
	err := os.WriteFile(s.dir+"/in/"+name+".job", []byte(content), 0o644)
	return errors.Join(err, become(0))
}

// dropper submits job i as the file ji.job.
func (s *spool) dropper(content func(i int) string) func(int) error {
	return func(i int) error { return s.drop("j"+strconv.Itoa(i), content(i)) }
}

// hold submits n jobs to a drained queue, and returns when it has them all.
func (s *spool) hold(t lab.T, n int) {
	s.cli(t, "drain")
	s.send(t, n)
	for i := s.jobs - n; i < s.jobs; i += 5000 { // no one wait is long enough for all
		lab.WaitFor(t, "files to leave IN", func() bool { return unix.Access(fmt.Sprint(s.dir, "/in/j", i, ".job"), unix.F_OK) != nil })
	}
	lab.WaitFor(t, "an empty IN", func() bool {
		in, err := os.Open(s.dir + "/in")
		lab.Must(t, err)
		defer in.Close()
		names, _ := in.Readdirnames(10)
		return !slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, ".job") })
	})
}

// result returns the .res beside the log of a job that went well.
func result(t lab.T, log string) string {
	requireState(t, log, "done")
	return read(t, strings.TrimSuffix(log, "log")+"res")
}

func requireState(t lab.T, log, state string) {
	if content := read(t, log); !strings.Contains(content, "\nstate: "+state+"\n") {
		t.Fatalf("%s:\n%s", log, content)
	}
}

// dropping is spoold as a queue that takes files.
func (u setUp) dropping(t lab.T, dir string) *queue { return &u.start(t, dir).queue }

// submitting is spoold as a queue that takes a command for each job.
func (u setUp) submitting(t lab.T, dir string) *queue {
	s := u.start(t, dir)
	s.submit = func(i int) error {
		return client(s.host, nil, "", s.program, slices.Concat(s.where, []string{"submit", "-n", "1", "--", "echo", strconv.Itoa(i)})...)
	}
	return &s.queue
}
