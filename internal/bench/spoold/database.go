package main

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

// database compares a shared spool without a database and with one, whose
// server shares the cores. With one, a burst ends when JOB has it all.
func database(b *bench.B) {
	server, databases := lab.StartMySQL(b), 0
	var name string
	withLogins := func(t lab.T, dir string) *queue {
		databases++
		name = fmt.Sprint("round", databases)
		s := setUp{shared: true}.start(t, dir)
		lab.Must(t, s.daemon.Process.Kill())
		_ = s.daemon.Wait() // it was killed
		write(t, dir+"/spoold.toml", s.settings+fmt.Sprintf("[database]\nhost = %q\nname = %q\nuser = 'root'\n", server.Socket, name))
		for _, line := range []string{"db init", "user add grace", "program add echo"} {
			cmd := s.command("root", strings.Fields(line)...)
			cmd.Stdin = strings.NewReader("sesame")
			lab.Must(t, cmd.Run())
		}
		s.launch(t)
		loginJob := func(i int) string { return echoJob(i) + "login = 'grace'\npassword = 'sesame'\n" }
		s.host.Run(user, "mkdir", s.out+"/grace")
		s.out += "/grace"
		s.results = watch(t, unix.IN_CREATE|unix.IN_MOVED_TO, ".log", s.out)
		s.submit = s.dropper(loginJob)
		return &s.queue
	}
	recorded := func(t lab.T, q *queue) float64 {
		took := q.run(t, burstSize).Seconds()
		took += bench.Milliseconds(func() {
			lab.WaitFor(t, "every job in JOB", func() bool {
				return server.SQL(t, name, "SELECT COUNT(*), (SELECT COUNT(*) FROM TAIL) FROM JOB WHERE JOB_STATE = 'done' AND JOB_LOGIN = 'grace'") == fmt.Sprint(q.jobs, 0)
			})
		}) / 1000
		return burstSize / took
	}
	rates := b.Compare(7, "jobs/s",
		entrant(b, "shared", setUp{shared: true}.dropping, rate(burstSize)),
		entrant(b, "database", withLogins, recorded))
	b.AtMost("the database's cost", 100*(1-ratio(rates, "database", "shared")), 20, "%")
}
