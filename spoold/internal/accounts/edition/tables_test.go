package edition

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"spoolkit/internal/lab"
)

const tail = "SELECT TA_NAMEIN, TA_PR_NAME, US_LOGIN, TA_STARTDATE IS NOT NULL FROM TAIL JOIN USER ON US_ID = TA_US_ID ORDER BY TA_ID"

func queue(s *site) {
	s.open()
	s.sql("ALTER TABLE JOB ADD COURSE VARCHAR(9) NOT NULL")
	release := s.linger("first")
	rows := []string{"first linger grace 1"}
	for _, name := range []string{"z", "y", "x"} {
		s.drop("bob", name, loginJob("show", "alan", "/nonexistent"))
		rows = append(rows, name+" show alan 0")
		s.shows(tail, rows...)
	}
	s.sql("UPDATE JOB SET COURSE = 'mpi'")
	s.admin("", "cancel", s.sql("SELECT TA_ID FROM TAIL WHERE TA_NAMEIN = 'y'"))
	s.shows(tail, rows[0], rows[1], rows[3])
	release()
	s.shows(tail)
	s.shows(`SELECT JOB_NAMEOUT, JOB_OWNER, JOB_STATE, JOB_RESULT, JOB_TIMEOUT, JOB_EXTIME > 0,
		JOB_SUBMITTIME <= JOB_STARTTIME AND JOB_STARTTIME <= JOB_ENDTIME, COURSE FROM JOB ORDER BY JOB_ID`,
		"ada/grace/first.res ada done 0 300 1 1 mpi", "bob/alan/z.res bob failed 1 300 1 1 mpi",
		"bob/alan/y.res bob cancelled NULL 300 NULL NULL mpi", "bob/alan/x.res bob failed 1 300 1 1 mpi")

	const burst = 300
	s.host.Run("ada", "sh", "-ec", `for i in $(seq $2); do echo "$3" >"$1/in/$i.job"; done`, "sh", s.dir, fmt.Sprint(burst), loginJob("say", "alan"))
	s.drop("ada", "sweep", asGrace+"program = 'say'\nargs = ['{n}']\nsweep = { n = [1, 2, 3] }\n")
	s.shows("SELECT JOB_LOGIN, JOB_STATE, COUNT(*) FROM JOB WHERE JOB_PR_NAME = 'say' GROUP BY 1, 2 ORDER BY 1", fmt.Sprint("alan done ", burst), "grace done 1")
	s.shows(tail)
}

// original starts from the original scheduler's configuration, tables and job file.
func original(s *site) {
	s.config = s.dir + "/scheduler.conf"
	s.write("scheduler.conf", fmt.Sprintf("#cartelle\nIN=%[1]s/in/\nOUT=%[1]s/out/\nEXE=%[1]s/exe/\nMPDHOST=%[1]s/hosts\n"+
		"DB=SI\nHOST=%s\nUSER=%s\nPASSWD=%s\nnome database\nDB_NAME=%[3]s\n", s.dir, s.server.Socket, s.database, databasePassword), 0o600)
	s.write("exe/eco.scp", "#!/bin/sh\necho \"$@\" >OUT\n", 0o755)
	s.server.SQL(s, "", "CREATE DATABASE "+s.database+" CHARACTER SET latin1")
	s.sql(`CREATE TABLE PROGRAM (PR_NAME VARCHAR(30) PRIMARY KEY);
		CREATE TABLE USER (US_ID INT AUTO_INCREMENT PRIMARY KEY, US_LOGIN VARCHAR(20), US_PASSWD VARCHAR(20));
		CREATE TABLE JOB (JOB_ID INT AUTO_INCREMENT PRIMARY KEY, JOB_US_ID INT NOT NULL, JOB_PR_NAME VARCHAR(30), JOB_NAMEIN VARCHAR(20),
			JOB_NAMEOUT VARCHAR(20), JOB_TIMEOUT INT, JOB_RESULT INT, JOB_STARTTIME DATETIME, JOB_ENDTIME DATETIME, JOB_EXTIME FLOAT,
			FOREIGN KEY (JOB_US_ID) REFERENCES USER (US_ID), FOREIGN KEY (JOB_PR_NAME) REFERENCES PROGRAM (PR_NAME));
		CREATE TABLE TAIL (TA_ID INT, TA_US_ID INT, TA_PR_NAME VARCHAR(30), TA_NAMEIN VARCHAR(20), TA_NAMEOUT VARCHAR(20),
			TA_TIMEOUT INT, TA_STARTDATE DATETIME, FOREIGN KEY (TA_ID) REFERENCES JOB (JOB_ID));
		INSERT INTO PROGRAM(PR_NAME) VALUES ("eco.scp");
		INSERT INTO USER(US_LOGIN,US_PASSWD) VALUES ("prova.uno","perché");
		INSERT INTO JOB VALUES (1, 1, "eco.scp", "uno", "uno.res", 10, 0, "2007-05-01 10:00:00", "2007-05-01 10:00:02", 2),
			(40, 1, "eco.scp", "due", "due.res", 10, NULL, NULL, NULL, NULL);
		INSERT INTO TAIL (TA_ID, TA_US_ID) VALUES (40, 1)`)

	// Until the tables are adopted, the daemon touches nothing and files wait.
	s.start()
	s.drop("ada", "tre", "eco.scp\r\nprova.uno\r\nperché\r\n300\r\n1000\r\n7\r\n")
	s.says("run spoold db init")
	s.shows("SELECT US_PASSWD FROM USER", "perché")
	s.admin("", "db", "init")
	s.ends("ada/prova.uno/tre", "done")
	s.equal(s.read("out/ada/prova.uno/tre.res"), "1000 7\n")
	s.shows("SELECT LEAST(JOB_ID, 41), JOB_NAMEIN, JOB_LOGIN, JOB_STATE FROM JOB ORDER BY JOB_ID",
		"1 uno prova.uno NULL", "40 due prova.uno interrupted", "41 tre prova.uno done")
	s.shows("SELECT LEFT(US_PASSWD, 10), (SELECT COUNT(*) FROM TAIL) FROM USER", "$argon2id$ 0")
}

// says waits until the status shows some words.
func (s *site) says(words string) {
	s.Helper()
	if !lab.Poll(lab.Patience, func() bool { return strings.Contains(s.admin("", "status"), words) }) {
		s.Fatalf("the status lacks %q:\n%s", words, s.admin("", "status"))
	}
}

func TestOutage(t *testing.T) {
	t.Parallel()
	s := newSite(t, lab.StartMySQL(t), "outage")
	s.open()
	total := 0
	for _, outage := range []struct {
		name          string
		begin, finish func()
	}{
		{"killed", s.server.Kill, s.server.Start},
		{"stopped", s.server.Kill, func() { s.stop(syscall.SIGTERM); s.server.Start(); s.start() }},
		{"crashed", s.server.Kill, func() { s.stop(syscall.SIGKILL); s.start(); s.says("database"); s.server.Start() }},
		{"silent", func() { s.server.Signal(syscall.SIGSTOP) }, func() { s.server.Signal(syscall.SIGCONT) }},
	} {
		t.Log(outage.name)
		running, queued, late := outage.name+"1", outage.name+"2", outage.name+"3"
		release := s.linger(running)
		s.drop("ada", queued, loginJob("say", "alan"))
		s.shows(tail, running+" linger grace 1", queued+" say alan 0")

		outage.begin()
		s.drop("ada", late, loginJob("say", "grace"))
		release()
		s.ends("ada/grace/"+running, "done")
		s.ends("ada/alan/"+queued, "done")
		s.says("database")
		s.host.Run("ada", "sh", "-ec", `cd "$1"; umask 022; echo secret >open.job; until [ $(stat -c %a open.job) = 600 ]; do sleep 0.02; done; rm open.job`, "sh", s.dir+"/in")
		if s.has("out/ada/"+late+".log") || s.has("out/ada/grace/"+late+".log") {
			t.Fatal("a new file was judged without the database")
		}

		outage.finish()
		s.ends("ada/grace/"+late, "done")
		total += 3
		s.shows("SELECT JOB_STATE, JOB_RESULT, COUNT(*), COUNT(DISTINCT JOB_NAMEIN), COUNT(JOB_ENDTIME) FROM JOB GROUP BY 1, 2", fmt.Sprint("done 0 ", total, total, total))
		s.shows("SELECT TA_ID FROM TAIL")
		lab.WaitFor(t, "the status to clear", func() bool { return !strings.Contains(s.admin("", "status"), "database") })
	}
}
