package edition

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"spoolkit/internal/lab"
)

func commands(s *site) {
	s.write("class.csv", "\ufeffParallel computing\r\n\r\nName;Login;Password\r\nGrace H.;grace;\"a;b\"\r\nAlan T.;alan;alan-"+secret+"\r\n;;\r\n", 0o600)
	s.write("twice.csv", "login,password\nedsger,a\nedsger,b\n", 0o600)
	for _, step := range []struct {
		user, input, line string
		status            int
		prints            string
	}{
		{"root", "", "user list", 69, "run spoold db init"},
		{"root", "", "db init", 0, "is ready"},
		{"root", "", "user list --json", 0, "[]\n"},
		{"root", "", "user add --csv @/class.csv", 0, "logins added: 2"},
		{"root", "", "user add --csv @/class.csv", 65, "the login grace exists"},
		{"root", "", "user add --csv @/twice.csv", 65, "twice.csv: line 3"},
		{"root", "", "user add --csv @/none.csv", 66, "none.csv"},
		{"root", "", "user add @/class.csv", 64, "put --csv before"},
		{"root", "", "user add edsger password", 64, "no password"},
		{"root", "", "user add edsger", 65, "the password is empty"},
		{"root", "a\nb\n", "user add edsger", 65, "several lines"},
		{"root", "a\n", "user add ../edsger", 65, "a login is up to"},
		{"root", "a\n", "user passwd Grace", 65, "there is no login Grace"},
		{"root", "grace-" + secret + "\r\n", "user passwd grace", 0, ""},
		{"root", "", "db init", 0, "is ready"},
		{"root", "", "user list", 0, "alan\ngrace\n"},
		{"root", "", "user lsit", 64, "unknown command"},
		{"root", "", "program add say /bin/sh", 65, "not a name in EXE"},
		{"root", "", "program add say later", 0, "later is allowed, but is not in"},
		{"root", "", "program remove later SAY", 65, "nothing is removed"},
		{"root", "", "program list --json", 0, `["later","say"]`},
		{"ada", "", "program add forbidden", 77, "only the spool's administrator"},
	} {
		status, out := s.try(step.user, step.input, strings.Fields(strings.ReplaceAll(step.line, "@", s.dir))...)
		if status != step.status || !strings.Contains(out, step.prints) {
			s.Fatalf("%s: status %d, %q; want %d, %q", step.line, status, out, step.status, step.prints)
		}
	}

	// A running daemon heeds each change at once, and history outlasts it.
	s.start()
	s.drop("ada", "a", loginJob("say", "grace"))
	s.drop("ada", "b", loginJob("say", "alan"))
	s.ends("ada/grace/a", "done")
	s.ends("ada/alan/b", "done")
	s.admin("", "user", "remove", "grace")
	s.drop("ada", "c", loginJob("say", "grace"))
	s.ends("ada/c", "rejected")
	s.admin("", "program", "remove", "say")
	s.drop("ada", "d", loginJob("say", "alan"))
	s.ends("ada/alan/d", "rejected")
	s.shows("SELECT JOB_LOGIN, JOB_PR_NAME FROM JOB WHERE JOB_STATE = 'done' ORDER BY 1", "alan say", "grace say")
}

// prompt types at a terminal, each time once it has stopped echoing.
func prompt(s *site) {
	s.open()
	typeTwice := func(first, second string) (status int, screen string) {
		keyboard, terminal := openTerminal(s)
		cmd := s.command("root", "user", "passwd", "grace")
		cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
		lab.Must(s, cmd.Start())
		lab.WaitFor(s, "the prompt", func() bool {
			modes, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
			return err == nil && modes.Lflag&unix.ECHO == 0
		})
		fmt.Fprintf(keyboard, "%s\n%s\n", first, second)
		_ = cmd.Wait() // the status says it
		terminal.Close()
		shown, _ := io.ReadAll(keyboard) // a closed terminal ends in an error
		return cmd.ProcessState.ExitCode(), string(shown)
	}
	if status, screen := typeTwice("one", "two"); status != 65 || !strings.Contains(screen, "differ") {
		s.Fatalf("two passwords gave status %d: %s", status, screen)
	}
	if status, screen := typeTwice("new-"+secret, "new-"+secret); status != 0 || strings.Contains(screen, secret) {
		s.Fatalf("status %d: %s", status, screen)
	}
	s.drop("ada", "old", loginJob("say", "grace"))
	s.drop("ada", "new", "say\ngrace\nnew-"+secret+"\n300\n")
	s.ends("ada/old", "rejected")
	s.ends("ada/grace/new", "done")
}

func openTerminal(s *site) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	lab.Must(s, err)
	s.Cleanup(func() { keyboard.Close() })
	lab.Must(s, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	lab.Must(s, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	lab.Must(s, err)
	return keyboard, terminal
}
