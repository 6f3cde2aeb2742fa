package edition

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"spoolkit/internal/lab"
)

const asGrace = "login = 'grace'\npassword = 'grace-" + secret + "'\n"

func door(s *site) {
	s.open()
	refused := map[string]string{ // by where the log goes
		"ada/password":    "say\ngrace\nwrong\n300\n",
		"ada/login":       "say\nnobody\nwrong\n300\n",
		"ada/capitals":    "say\nGRACE\ngrace-" + secret + "\n300\n",
		"ada/accent":      "say\ngràce\ngrace-" + secret + "\n300\n",
		"ada/quotes":      "say\n' OR ''='\n' OR ''='\n300\n",
		"ada/shouted":     "say\nalan\nALAN-" + strings.ToUpper(secret) + "\n300\n",
		"ada/classic":     "forbidden 300\n",
		"ada/anonymous":   "program = 'forbidden'\n",
		"ada/half":        "program = 'say'\nlogin = 'grace'\n",
		"ada/script":      "#!/bin/sh\ntouch /tmp/forbidden.ran\n",
		"ada/grace/other": loginJob("forbidden", "grace"),
		"ada/grace/upper": loginJob("SAY", "grace"),
		"ada/grace/path":  loginJob("say/../forbidden", "grace"),
		"ada/grace/env":   asGrace + "program = 'say'\nenv = { A = 'b' }\n",
		"ada/grace/stdin": asGrace + "program = 'show'\nstdin = '/etc/passwd'\n",
		"ada/grace/swept": asGrace + "program = '{p}'\nsweep = { p = ['say', 'forbidden'] }\n",
	}
	s.write("exe/SAY", s.read("exe/forbidden"), 0o755)
	for result, content := range refused {
		s.drop("ada", filepath.Base(result), content)
	}
	s.drop("ada", "lines", loginJob("say", "grace", "a b", "c"))
	s.drop("root", "toml", asGrace+"program = 'say'\n")
	s.ends("ada/grace/lines", "done")
	s.equal(s.read("out/ada/grace/lines.res"), "spoold-job a b c\n")
	s.ends("root/grace/toml", "done")
	for result := range refused {
		s.ends(result, "rejected")
	}
	s.equal(s.ends("ada/login", "rejected"), s.ends("ada/password", "rejected"))
	s.shows("SELECT JOB_STATE, COUNT(*), SUM(COALESCE(JOB_REASON, '') <> '') FROM JOB GROUP BY 1 ORDER BY 1",
		"done 2 0", fmt.Sprint("rejected ", len(refused), len(refused)))

	// The control socket has the same door.
	s.write("good.job", loginJob("say", "alan"), 0o644)
	s.write("bad.job", loginJob("forbidden", "alan"), 0o644)
	s.write("script.job", refused["ada/script"], 0o644)
	for _, user := range []string{"ada", "root"} {
		for _, args := range []string{"-- forbidden", "-- say", s.dir + "/bad.job", s.dir + "/script.job", s.dir + "/good.job"} {
			if status, out := s.try(user, "", strings.Fields("submit --wait "+args)...); (status == 0) != strings.HasSuffix(args, "good.job") {
				s.Errorf("%s: submit %s exited with %d: %s", user, args, status, out)
			}
		}
	}
	s.host.Run("root", "test", "!", "-e", "/tmp/forbidden.ran")
}

// guessing queues more guesses than the test has patience for.
func guessing(s *site) {
	const guesses = 300
	s.open()
	s.host.Run("bob", "sh", "-ec", `for i in $(seq $2); do printf 'say\ngrace\nguess%s\n300\n' $i >"$1/in/guess$i.job"; done`, "sh", s.dir, fmt.Sprint(guesses))
	answered := func() int {
		logs, _ := filepath.Glob(s.dir + "/out/bob/guess*.log")
		return len(logs)
	}
	lab.WaitFor(s, "an answer", func() bool { return answered() > 0 })
	s.drop("ada", "same", loginJob("say", "grace"))
	s.drop("bob", "other", loginJob("say", "alan"))
	s.ends("ada/grace/same", "done")
	s.ends("bob/alan/other", "done")
	if answered() > guesses/2 {
		s.Fatalf("%d guesses are answered already", answered())
	}

	// One slip, made in many files, is one guess.
	s.host.Run("ada", "sh", "-ec", `for i in $(seq $2); do printf 'say\nalan\nslip\n300\n' >"$1/in/slip$i.job"; done`, "sh", s.dir, fmt.Sprint(guesses))
	s.shows("SELECT COUNT(*) FROM JOB WHERE JOB_OWNER = 'ada' AND JOB_STATE = 'rejected'", fmt.Sprint(guesses))
}

// apart holds spoold-mysql(7) to what it says that one login can see of another.
func apart(s *site) {
	s.open()
	for _, job := range [][2]string{{"ada", "grace"}, {"ada", "alan"}, {"bob", "alan"}} {
		s.drop(job[0], "same", loginJob("say", job[1], "for", job[0], job[1]))
		s.ends(job[0]+"/"+job[1]+"/same", "done")
	}
	graces := s.dir + "/out/ada/grace/same.res"
	s.equal(s.host.Run("ada", "cat", graces), "spoold-job for ada grace")
	if out, err := s.host.Command("bob", "cat", graces).Output(); err == nil {
		s.Errorf("bob read ada's result: %s", out)
	}
	s.drop("bob", "peek", loginJob("show", "alan", graces))
	s.ends("bob/alan/peek", "failed")

	defer s.linger("long")()
	s.drop("ada", "next", loginJob("say", "grace", "private"))
	s.shows("SELECT COUNT(*) FROM TAIL", "2")
	for _, line := range []string{"status", "status --json", "history --json"} {
		if _, out := s.try("bob", "", strings.Fields(line)...); strings.Contains(out, "private") || strings.Contains(out, "for ada") {
			s.Errorf("%s shows bob another's arguments: %s", line, out)
		}
	}
	if status, out := s.try("bob", "", "cancel", s.sql("SELECT MAX(TA_ID) FROM TAIL")); status != 77 {
		s.Errorf("bob's cancel exited with %d: %s", status, out)
	}
}

func secrets(s *site) {
	s.open()
	files := map[string]string{
		"wrong":    "say\ngrace\nwrong-" + secret + "\n300\n",
		"swapped":  "say\ngrace-" + secret + "\ngrace\n300\n",
		"first":    "grace-" + secret + "\nsay\ngrace\n300\n",
		"late":     "say\ngrace\n300\ngrace-" + secret + "\n",
		"short":    "say\ngrace\ngrace-" + secret + "\n",
		"oneline":  "say grace grace-" + secret + " 300\n",
		"unquoted": "program = 'say'\nlogin = 'grace'\npassword = grace-" + secret + "\n",
		"misspelt": "program = 'say'\nlogin = 'grace'\npasword = 'grace-" + secret + "'\n",
	}
	reject := func(suffix string) {
		for name, content := range files {
			s.drop("ada", name+suffix, content)
		}
		for name := range files {
			s.ends("ada/"+name+suffix, "rejected")
		}
	}
	reject("")
	s.drop("ada", "config", loginJob("show", "grace", s.config))
	s.ends("ada/grace/config", "failed")
	s.drop("ada", "environment", loginJob("show", "grace", "/proc/self/environ"))
	s.ends("ada/grace/environment", "done")
	release := s.linger("running")
	s.drop("ada", "waiting", asGrace+"program = 'say'\n")
	s.shows("SELECT COUNT(*), (SELECT COUNT(*) FROM TAIL) FROM JOB", fmt.Sprint(len(files)+4, 2))
	s.keepsSecrets()
	release()
	s.ends("ada/grace/waiting", "done")

	// On a spool with no database, one line is a job like any other.
	s.stop(syscall.SIGTERM)
	s.write("spoold.toml", "hosts = 'hosts'\n", 0o600)
	s.start()
	delete(files, "oneline")
	files["lines"], files["toml"] = loginJob("say", "grace"), asGrace+"program = 'say'\n"
	reject("-again")
	s.keepsSecrets()
}

func (s *site) keepsSecrets() {
	s.Helper()
	places := map[string]string{
		"the database": s.sql("SELECT * FROM USER; SELECT * FROM JOB; SELECT * FROM TAIL"),
		"the commands": s.admin("", "status", "--json") + s.admin("", "history", "--json"),
		"processes":    s.host.Run("root", "sh", "-c", "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ; true"),
	}
	for _, daemon := range s.daemons {
		places["the log"] += daemon.Log()
	}
	lab.Must(s, filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && path != s.config && !strings.Contains(path, "/in/.rejected/") {
			content, _ := os.ReadFile(path) // it may have moved on
			places[path] = string(content)
		}
		return nil
	}))
	for place, content := range places {
		if strings.Contains(content, secret) {
			s.Errorf("a password is in %s", place)
		}
	}
	if out, _ := s.host.Command("bob", "grep", "-rls", secret, s.dir).Output(); len(out) > 0 {
		s.Errorf("bob can read a password in %s", out)
	}
}

func clearText(s *site) {
	s.open()
	s.sql(`INSERT INTO USER(US_LOGIN,US_PASSWD) VALUES ("edsger","edsger-` + secret + `")`)
	s.shows("SELECT DISTINCT LEFT(US_PASSWD, 10) FROM USER", "$argon2id$")
	s.drop("ada", "a", loginJob("say", "edsger"))
	s.ends("ada/edsger/a", "done")
}
