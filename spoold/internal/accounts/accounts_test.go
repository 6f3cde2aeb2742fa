package accounts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"spoolkit/internal/lab"
)

// site is one test's own database.
type site struct {
	*testing.T
	*DB
	server *lab.MySQL
	name   string
}

func (s site) sql(statements string) string {
	s.Helper()
	return s.server.SQL(s, s.name, statements)
}

func (s site) shows(statement, want string) {
	s.Helper()
	if got := s.sql(statement); got != want {
		s.Fatalf("%s:\n%s\nwant:\n%s", statement, got, want)
	}
}

func (s site) answers(login, password, program string, want error) {
	s.Helper()
	if got := s.Check(s.Context(), Attempt{"owner", login, password, program}); got != want {
		s.Fatalf("%q, %q, %q: got %v, want %v", login, password, program, got, want)
	}
}

func (s site) fails(err error, want string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		s.Fatalf("got %v, want %s", err, want)
	}
}

// setUp makes the tables, the logins ada and bob, and the program pi.
func (s site) setUp() {
	lab.Must(s, s.Init(s.Context()))
	lab.Must(s, s.AddUsers(s.Context(), []User{{"ada", "sesame"}, {"bob", "pässword"}}))
	lab.Must(s, s.AddPrograms(s.Context(), []string{"pi", "pi"}))
}

func TestDatabase(t *testing.T) {
	server := lab.StartMySQL(t)
	for name, test := range map[string]func(site){
		"versions": versions, "door": doorAnswers, "guessing": guessing, "clear_text": clearText, "hashes": oneHash,
		"users": users, "history": history, "outage": outage, "adopt_myisam": adoption("MyISAM"), "adopt_innodb": adoption("InnoDB"),
	} {
		t.Run(name, func(t *testing.T) {
			db, err := Open(Settings{Host: server.Socket, Name: name, User: "root"})
			lab.Must(t, err)
			defer db.Close()
			db.door.delay = 0
			test(site{t, db, server, name})
		})
	}
}

func versions(s site) {
	s.fails(s.Ping(s.Context()), "run spoold db init")
	s.setUp()
	const show = "SHOW CREATE TABLE USER; SHOW CREATE TABLE PROGRAM; SHOW CREATE TABLE JOB; SHOW CREATE TABLE TAIL"
	before := s.sql(show)
	lab.Must(s, s.Init(s.Context()))
	s.shows(show, before)
	s.sql("INSERT INTO SPOOLD_SCHEMA VALUES (99)")
	s.fails(s.Ping(s.Context()), "upgrade spoold")
	s.fails(s.Init(s.Context()), "upgrade spoold")
}

func doorAnswers(s site) {
	s.setUp()
	s.sql(`ALTER TABLE USER CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci;
		ALTER TABLE PROGRAM CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci;
		INSERT INTO USER (US_LOGIN, US_PASSWD) VALUES ('../up', 'x'), ('locked', ''), ('damaged', '$argon2id$')`)
	s.answers("ada", "sesame", "pi", nil)
	s.answers("bob", "pässword", "pi", nil)
	for _, wrong := range []User{
		{"ada", "Sesame"}, {"ADA", "sesame"}, {"àda", "sesame"}, {"ada ", "sesame"}, {"bob", "password"}, {"bob", "sesame"},
		{"' OR ''='", "sesame"}, {"locked", ""}, {"damaged", "$argon2id$"}, {strings.Repeat("é", 1<<18) + "x", "x"},
		{"ada", s.sql("SELECT US_PASSWD FROM USER WHERE US_LOGIN = 'ada'")},
	} {
		s.answers(wrong.Login, wrong.Password, "other", ErrLogin)
	}
	for _, program := range []string{"PI", "pì", "pi ", "%", ""} {
		s.answers("ada", "sesame", program, ErrProgram)
	}
	s.answers("../up", "x", "pi", ErrLoginForm)
}

func guessing(s site) {
	s.setUp()
	s.door.delay = time.Hour
	ctx, cancel := context.WithCancel(s.Context())
	var wg sync.WaitGroup
	hangs := func(login, password string, gates, waiting int) {
		wg.Go(func() {
			if err := s.Check(ctx, Attempt{"owner", login, password, "pi"}); !errors.Is(err, context.Canceled) {
				s.Errorf("%s was answered during a delay: %v", login, err)
			}
		})
		lab.WaitFor(s, "the attempt", func() bool {
			s.door.mu.Lock()
			defer s.door.mu.Unlock()
			g := s.door.gates[[2]string{"owner", login}]
			return len(s.door.gates) == gates && g != nil && g.waiting == waiting && len(g.turn) == 1
		})
	}
	hangs("ada", "guess", 1, 1)
	hangs("nobody", "guess", 2, 1)
	hangs("ada", "sesame", 2, 2)
	s.answers("bob", "pässword", "pi", nil)
	lab.Must(s, s.Check(ctx, Attempt{"another owner", "ada", "sesame", "pi"}))
	cancel()
	wg.Wait()
}

func clearText(s site) {
	s.setUp()
	s.sql(`INSERT INTO USER(US_LOGIN,US_PASSWD) VALUES ("cy","çlear")`)
	s.answers("cy", "çlear", "pi", nil)
	for _, want := range []int{1, 0} {
		if n, err := s.HashClearText(s.Context()); n != want || err != nil {
			s.Fatalf("hashed %d: %v", n, err)
		}
	}
	s.shows("SELECT DISTINCT LEFT(US_PASSWD, 10) FROM USER", "$argon2id$")
	s.answers("cy", "çlear", "pi", nil)

	s.sql("UPDATE USER SET US_PASSWD = 'short'; ALTER TABLE USER MODIFY US_PASSWD VARCHAR(20)")
	_, err := s.HashClearText(s.Context())
	s.fails(err, "run spoold db init")
	s.shows("SELECT DISTINCT US_PASSWD FROM USER", "short")
}

func oneHash(s site) {
	s.setUp()
	s.answers("ada", "sesame", "pi", nil)
	hashing <- struct{}{} // a second hash would wait for ever
	defer func() { <-hashing }()
	results := make(chan error)
	for range 1000 {
		go func() { results <- s.Check(s.Context(), Attempt{"owner", "ada", "sesame", "pi"}) }()
	}
	for range 1000 {
		select {
		case err := <-results:
			lab.Must(s, err)
		case <-time.After(lab.Patience):
			s.Fatal("a known password was hashed again")
		}
	}
}

func users(s site) {
	s.setUp()
	ctx := s.Context()
	s.answers("ada", "sesame", "pi", nil)
	s.fails(s.AddUsers(ctx, []User{{"cy", "x"}, {"ada", "x"}}), "the login ada exists")
	s.fails(s.AddUsers(ctx, []User{{"a/b", "x"}}), "a login is up to")
	s.fails(s.SetPasswords(ctx, []User{{"ADA", "x"}}), "there is no login ADA")
	s.fails(s.RemoveUsers(ctx, []string{"ada", "bob "}), "there is no login bob ")
	lab.Must(s, s.SetPasswords(ctx, []User{{"ada", "new"}}))
	s.answers("ada", "sesame", "pi", ErrLogin)
	s.answers("ada", "new", "pi", nil)
	lab.Must(s, s.RemovePrograms(ctx, []string{"pi"}))
	s.answers("ada", "new", "pi", ErrProgram)
	lab.Must(s, s.RemoveUsers(ctx, []string{"ada"}))
	s.answers("ada", "new", "pi", ErrLogin)
	if logins, err := s.Logins(ctx); fmt.Sprint(logins, err) != "[bob] <nil>" {
		s.Fatal(logins, err)
	}
}

var noon = time.Date(2020, 5, 1, 12, 0, 0, 500e6, time.Local)

func history(s site) {
	s.setUp()
	ctx := s.Context()
	s.sql("ALTER TABLE JOB ADD COURSE VARCHAR(9) NOT NULL UNIQUE")
	s.fails(s.Ping(ctx), "unique key COURSE")
	s.sql("ALTER TABLE JOB DROP KEY COURSE")
	jobs := make([]Job, 2*batchRows+1)
	for i := range jobs {
		jobs[i] = Job{ID: uint64(i + 1), Login: "bob", Program: "pi", NameIn: "a'\xff?.job", Timeout: 1500 * time.Millisecond, State: "waiting", Submitted: noon}
	}
	lab.Must(s, s.Write(ctx, jobs))
	s.sql("UPDATE JOB SET COURSE = 'mpi'")
	lab.Must(s, s.RemoveUsers(ctx, []string{"bob"}))
	for i := range jobs[2:] {
		j := &jobs[2+i]
		j.State, j.Exit, j.Started, j.Ended, j.Seconds = "done", new(0), noon, noon.Add(24*time.Hour), 86400.123
	}
	jobs[0].Started = noon
	jobs = append(jobs, Job{ID: 900, State: "rejected", Reason: strings.Repeat("é", 1e5), Ended: noon})
	for range 2 {
		lab.Must(s, s.Write(ctx, jobs))
		s.shows("SELECT * FROM TAIL ORDER BY TA_ID", `1 2 pi a'\xff?.job NULL 1.5 2020-05-01 12:00:00.500000`+"\n"+`2 2 pi a'\xff?.job NULL 1.5 NULL`)
		s.shows("SELECT COUNT(*), JOB_STATE, JOB_US_ID, JOB_LOGIN, JOB_RESULT, JOB_EXTIME, COURSE FROM JOB GROUP BY 2, 3, 4, 5, 6, 7 ORDER BY 1",
			"1 rejected NULL NULL NULL NULL \n2 waiting 2 bob NULL NULL mpi\n499 done 2 bob 0 86400.123 mpi")
	}
	if id, err := s.HighestID(ctx); id != 900 {
		s.Fatal(id, err)
	}
}

func outage(s site) {
	s.setUp()
	s.answers("ada", "sesame", "pi", nil)
	s.server.Kill()
	err := s.Check(s.Context(), Attempt{"owner", "ada", "sesame", "pi"})
	_, refused := errors.AsType[Refusal](err)
	s.server.Start()
	if err == nil || refused {
		s.Fatalf("with the server down: %v", err)
	}
	s.answers("ada", "sesame", "pi", nil)
}

// adoption starts from tables such as the original's manual describes. It gives no types.
func adoption(engine string) func(site) {
	return func(s site) {
		ctx := s.Context()
		s.server.SQL(s, "", "CREATE DATABASE "+s.name+" CHARACTER SET latin1")
		s.sql("SET sql_mode = '', default_storage_engine = " + engine + `;
			CREATE TABLE PROGRAM (PR_NAME VARCHAR(30) PRIMARY KEY);
			CREATE TABLE USER (US_ID SMALLINT AUTO_INCREMENT PRIMARY KEY, US_LOGIN CHAR(20) NOT NULL, US_PASSWD VARCHAR(12) NOT NULL, CLASS CHAR(2));
			CREATE TABLE JOB (JOB_ID SMALLINT AUTO_INCREMENT PRIMARY KEY, JOB_US_ID SMALLINT NOT NULL, JOB_PR_NAME VARCHAR(30) NOT NULL,
				JOB_NAMEIN VARCHAR(20), JOB_NAMEOUT TEXT, JOB_TIMEOUT INT NOT NULL, JOB_RESULT VARCHAR(40) NOT NULL,
				JOB_STARTTIME DATETIME NOT NULL, JOB_ENDTIME DATETIME NOT NULL, JOB_EXTIME FLOAT,
				FOREIGN KEY (JOB_US_ID) REFERENCES USER (US_ID) ON DELETE CASCADE, FOREIGN KEY (JOB_PR_NAME) REFERENCES PROGRAM (PR_NAME));
			CREATE TABLE TAIL (TA_ID SMALLINT, TA_US_ID INT, TA_PR_NAME VARCHAR(30), TA_NAMEIN VARCHAR(20), TA_NAMEOUT VARCHAR(20),
				TA_TIMEOUT INT, TA_STARTDATE TIMESTAMP, FOREIGN KEY (TA_ID) REFERENCES JOB (JOB_ID));
			INSERT INTO PROGRAM(PR_NAME) VALUES ("sieve.scp");
			INSERT INTO USER(US_LOGIN,US_PASSWD,CLASS) VALUES ("niccolò","perché","5B");
			INSERT INTO JOB VALUES (7, 1, "sieve.scp", "città", "città.res", 10, "killed", "2007:05:01 10:00:00", "2007:05:01 10:00:10", 10.5),
				(8, 1, "sieve.scp", "b", "b.res", 10, "", 0, 0, NULL), (9, 1, "sieve.scp", "c", "c.res", 10, "", 0, 0, NULL);
			DELETE FROM JOB WHERE JOB_ID = 9;
			INSERT INTO TAIL (TA_ID) VALUES (8)`)
		_, err := s.HashClearText(ctx)
		s.fails(err, "run spoold db init")
		for range 2 {
			lab.Must(s, s.Init(ctx))
		}
		if id, err := s.HighestID(ctx); id != 9 {
			s.Fatal(id, err)
		}
		_, err = s.HashClearText(ctx)
		lab.Must(s, err)
		s.shows("SELECT LEFT(US_PASSWD, 10), CLASS FROM USER; SELECT TA_ID FROM TAIL", "$argon2id$ 5B\n8")
		s.answers("niccolò", "perché", "sieve.scp", nil)
		for range 2 {
			lab.Must(s, s.Write(ctx, []Job{
				{ID: 7, NameIn: "queued before", Submitted: noon},
				{ID: 70000, Program: "other", NameIn: "作业", State: "waiting", Submitted: noon},
			}))
		}
		lab.Must(s, s.Prune(ctx, func(id uint64) bool { return id == 70000 }))
		lab.Must(s, s.RemoveUsers(ctx, []string{"niccolò"}))
		lab.Must(s, s.RemovePrograms(ctx, []string{"sieve.scp"}))
		s.shows("SELECT TA_ID FROM TAIL; SELECT JOB_ID, JOB_LOGIN, JOB_NAMEIN, JOB_RESULT, JOB_EXTIME, JOB_STATE FROM JOB ORDER BY 1",
			"70000\n7 niccolò città killed 10.5 NULL\n8 niccolò b  NULL interrupted\n70000 NULL 作业 NULL NULL waiting")
	}
}

func TestSettings(t *testing.T) {
	file := filepath.Join(t.TempDir(), "password")
	lab.Must(t, os.WriteFile(file, []byte("\uFEFFsecret\r\n"), 0o600))
	for host, want := range map[string]string{
		"127.0.0.1": "127.0.0.1:3306", "127.0.0.1:7": "127.0.0.1:7", "::1": "[::1]:3306", "[::1]:7": "[::1]:7", "/a/socket": "/a/socket",
	} {
		db, err := Open(Settings{Host: host, Name: "n", User: "u", PasswordFile: file})
		if lab.Must(t, err); db.config.Addr != want || db.config.Passwd != "secret" {
			t.Errorf("%s: %+v", host, db.config)
		}
		db.Close()
	}
}
