package main

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

const (
	user  = "ada" // who submits every job
	slots = 2
)

// queue is a running instance of spoold or a peer. Job number i is "echo i".
type queue struct {
	host    *lab.Host
	submit  func(i int) error // called on the host
	results *watcher
	output  func(t lab.T, result string) string // what a job printed
	jobs    int                                 // submitted so far
}

// starter starts a queue that keeps its files in dir.
type starter func(t lab.T, dir string) *queue

// workspace returns a folder of user's that lasts as long as t. Rows keep
// theirs to the end, because deleting files slows the next contender down.
func workspace(t lab.T) string {
	dir := lab.TempDir(t)
	lab.Must(t, os.Chown(dir, lab.Users[user], lab.Users[user]))
	return dir
}

// entrant measures a new instance in each round, once it has run one job.
func entrant(b *bench.B, name string, start starter, measure func(lab.T, *queue) float64) bench.Contender {
	return bench.Contender{Name: name, Run: func(t lab.T) float64 {
		lab.NeedRoot(t)
		q := start(t, workspace(b))
		q.run(t, 1)
		unix.Sync()
		figure := measure(t, q)
		q.check(t)
		return figure
	}}
}

// send submits n jobs.
func (q *queue) send(t lab.T, n int) {
	lab.Must(t, q.host.Do(func() error { return q.sendHere(n) }))
}

func (q *queue) sendHere(n int) error {
	for range n {
		q.jobs++
		if err := q.submit(q.jobs); err != nil {
			return err
		}
	}
	return nil
}

// run returns the time from submitting the first of n jobs to the last result.
func (q *queue) run(t lab.T, n int) (took time.Duration) {
	lab.Must(t, q.host.Do(func() error {
		start := time.Now()
		if err := q.sendHere(n); err != nil {
			return err
		}
		err := q.results.await(q.jobs)
		took = time.Since(start)
		return err
	}))
	return took
}

// check fails unless each result so far is another job's, and right.
func (q *queue) check(t lab.T) {
	seen := map[int]bool{}
	for _, result := range q.results.paths {
		var output string
		if !lab.Poll(time.Second, func() bool { output = q.output(t, result); return output != "" }) {
			t.Fatalf("%s is empty", result)
		}
		i, err := strconv.Atoi(strings.TrimSpace(output))
		if err != nil || i < 1 || i > q.jobs || seen[i] {
			t.Fatalf("%s holds %q", result, output)
		}
		seen[i] = true
	}
}

// client runs a program as user, from a thread that is on the host already.
func client(h *lab.Host, env []string, input, program string, args ...string) error {
	cmd := h.Command(user, program, args...).Cmd
	cmd.Env = slices.Concat(cmd.Env, env)
	if input != "" {
		cmd.Stdin = strings.NewReader(input)
	}
	return cmd.Run()
}

func read(t lab.T, path string) string {
	content, err := os.ReadFile(path)
	lab.Must(t, err)
	return string(content)
}

func write(t lab.T, path, content string) { lab.Must(t, os.WriteFile(path, []byte(content), 0o644)) }
