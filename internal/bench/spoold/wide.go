package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

// maxGrowth is how much more ten times the input may cost, with room for noise.
const maxGrowth = 15

// scale times a feature at its usual size and at ten times that.
func scale(b *bench.B, what string, size int, milliseconds func(t lab.T, n int) float64) {
	at := func(n int) bench.Contender {
		return bench.Contender{Name: fmt.Sprint(what, " ", n), Run: func(t lab.T) float64 { return milliseconds(t, n) }}
	}
	usual, large := at(size), at(10*size)
	b.AtMost(what+": growth", ratio(b.Compare(1, "ms", usual, large), large.Name, usual.Name), maxGrowth, "×")
}

// scaleBurst is scale for a burst of job files.
func scaleBurst(b *bench.B, what string, size int, file func(i int) string) {
	scale(b, what, size, func(t lab.T, n int) float64 {
		s := setUp{}.start(t, workspace(b))
		s.submit = s.dropper(file)
		defer s.check(t)
		return s.run(t, n).Seconds() * 1000
	})
}

func forms(b *bench.B) {
	input := filepath.Join(workspace(b), "input")
	write(b, input, strings.Repeat("0.125 0.25 0.5\n", 5000))
	scaleBurst(b, "toml", 200, echoJob)
	scaleBurst(b, "inputs", 200, func(i int) string {
		return echoJob(i) + fmt.Sprintf("stdin = '%s'\ninputs = ['%[1]s']\nenv = { MODE = 'fast' }\ntimeout = '5m'\n", input)
	})
	scaleBurst(b, "script", 200, func(i int) string { return fmt.Sprintf("#!/bin/sh\n#SBATCH -n 1 -t 5\necho %d\n", i) })
	scaleBurst(b, "chain", 200, func(i int) string {
		if i == 1 {
			return echoJob(i)
		}
		return echoJob(i) + fmt.Sprintf("after = ['j%d']\n", i-1)
	})
	scale(b, "classic", 20, func(t lab.T, n int) float64 { // it has no size, so it takes both slots and mpiexec
		s := setUp{}.start(t, workspace(b))
		s.submit = s.dropper(func(i int) string { return fmt.Sprintf("echo %d 10\n", i) })
		s.output = func(t lab.T, log string) string {
			output := result(t, log)
			return output[:len(output)/slots]
		}
		defer s.check(t)
		return s.run(t, n).Seconds() * 1000
	})
	scale(b, "rejected", 200, func(t lab.T, n int) float64 {
		s := setUp{}.start(t, workspace(b))
		s.submit = s.dropper(func(i int) string { return echoJob(i) + "colour = 'red'\n" })
		took := s.run(t, n)
		for _, log := range s.results.paths {
			requireState(t, log, "rejected")
		}
		return took.Seconds() * 1000
	})
}

func sweepJob(n int) string {
	return fmt.Sprintf("program = 'echo'\nargs = ['{n}']\nsweep = { n = '1..%d' }\n", n)
}

func sweeps(b *bench.B) {
	whole := func(file func(n int) string) func(lab.T, int) float64 {
		return func(t lab.T, n int) float64 {
			s := setUp{}.start(t, workspace(b))
			s.submit = s.dropper(func(int) string { return file(n) })
			took := s.run(t, 1)
			if rows := strings.Count(result(t, s.results.paths[0]), "\n") - 1; rows != n {
				t.Fatalf("the table has %d rows for %d points", rows, n)
			}
			return took.Seconds() * 1000
		}
	}
	scale(b, "sweep", 1000, whole(sweepJob))
	scale(b, "array", 200, whole(func(n int) string {
		return fmt.Sprintf("#!/bin/sh\n#SBATCH --array=1-%d\necho $SLURM_ARRAY_TASK_ID\n", n)
	}))
	scale(b, "study", 5, func(t lab.T, n int) float64 {
		s := setUp{}.start(t, workspace(b))
		s.submit = s.dropper(func(int) string { return fmt.Sprintf("program = 'echo'\nranks = [1, 2]\nrepeat = %d\n", n) })
		took := s.run(t, 1)
		requireState(t, s.results.paths[0], "done")
		_, err := os.Stat(s.out + "/j1.d/speedup.svg")
		lab.Must(t, err)
		return took.Seconds() * 1000
	})
	accept := func(n int) float64 {
		s := setUp{}.start(b, workspace(b))
		s.cli(b, "drain")
		write(b, s.dir+"/sweep.job", sweepJob(n))
		return bench.Milliseconds(func() { s.cli(b, "submit", s.dir+"/sweep.job") })
	}
	b.AtMost("accepting 100000 points", accept(crowd), 1000, "ms")
	b.Report("accepting 1000000 points", "ms", accept(10*crowd))
}

// subcommands times each one on a spool with n jobs ended and n waiting, where
// j1 to jn have ended.
func subcommands(b *bench.B) {
	const size, calls = 1000, 5
	spools := map[int]*spool{}
	for _, n := range []int{size, 10 * size} {
		s := setUp{}.start(b, workspace(b))
		s.run(b, n)
		s.check(b)
		s.hold(b, n)
		spools[n] = s
	}
	for _, line := range []string{
		"status", "status --json", "history", "history --csv", "history --json", "nodes", "check",
		"wait ENDED", "tail ENDED", "retry ENDED", "submit -n 1 -- echo",
		"hold WAITING", "release WAITING", "extend WAITING 1m", "cancel WAITING", "drain",
	} {
		what := strings.NewReplacer(" ENDED", "", " WAITING", "", " 1m", "", " -n 1 -- echo", "").Replace(line)
		scale(b, what, size, func(t lab.T, n int) float64 {
			job := n / 2
			return repeat(calls, func() {
				job++
				names := strings.NewReplacer("ENDED", fmt.Sprint("j", job), "WAITING", fmt.Sprint("j", n+job))
				spools[n].cli(t, strings.Fields(names.Replace(line))...)
			}).Median()
		})
	}
}
