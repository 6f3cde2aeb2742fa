package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

const burstSize = 1000

// rate measures jobs per second in a burst of n.
func rate(n int) func(lab.T, *queue) float64 {
	return func(t lab.T, q *queue) float64 { return float64(n) / q.run(t, n).Seconds() }
}

func once(c bench.Contender) bench.Contender {
	c.Rounds = 1
	return c
}

func ratio(samples map[string]bench.Sample, a, b string) float64 {
	return samples[a].Median() / samples[b].Median()
}

func burst(b *bench.B) {
	rates := b.Compare(7, "jobs/s",
		entrant(b, "tsp", startTaskSpooler, rate(burstSize)),
		entrant(b, "spoold", setUp{}.dropping, rate(burstSize)),
		entrant(b, "shared", setUp{shared: true}.dropping, rate(burstSize)))
	b.AtLeast("spoold / tsp", ratio(rates, "spoold", "tsp"), 1.5, "×")
}

func otherPeers(b *bench.B) {
	b.Compare(3, "jobs/s",
		entrant(b, "spoold", setUp{}.dropping, rate(burstSize)),
		entrant(b, "nq", startNQ, rate(burstSize)),
		entrant(b, "at", startAt, rate(burstSize)),
		once(entrant(b, "slurm", startSlurm, rate(10))))
}

func submit(b *bench.B) {
	rates := b.Compare(5, "jobs/s",
		entrant(b, "tsp", startTaskSpooler, rate(burstSize)),
		entrant(b, "spoold", setUp{}.submitting, rate(burstSize)))
	b.AtLeast("spoold / tsp", ratio(rates, "spoold", "tsp"), 0.7, "×")
}

func latency(b *bench.B) {
	all := map[string]bench.Sample{}
	idle := func(name string, start starter) bench.Contender {
		return entrant(b, name, start, func(t lab.T, q *queue) float64 {
			var times bench.Sample
			for range 100 {
				time.Sleep(10 * time.Millisecond)
				times = append(times, q.run(t, 1).Seconds()*1000)
			}
			all[name] = append(all[name], times...)
			return times.Median()
		})
	}
	medians := b.Compare(3, "ms", idle("tsp", startTaskSpooler), idle("spoold", setUp{}.dropping), idle("shared", setUp{shared: true}.dropping))
	b.AtMost("spoold / tsp", ratio(medians, "spoold", "tsp"), 1, "×")
	b.Report("tsp, 99th percentile", "ms", all["tsp"].Quantile(0.99))
	b.AtMost("spoold, 99th percentile", all["spoold"].Quantile(0.99), 10, "ms")
}

func syncs(b *bench.B) {
	counts := map[string]bench.Sample{}
	on := func(name string, flush time.Duration) bench.Contender {
		d := &disk{flush: flush}
		return entrant(b, name, setUp{prepare: d.attach}.dropping, func(t lab.T, q *queue) float64 {
			before := d.syncs.Load()
			defer func() { counts[name] = append(counts[name], float64(d.syncs.Load()-before)/burstSize) }()
			return rate(burstSize)(t, q)
		})
	}
	b.Compare(3, "jobs/s", on("fast", 0), on("5ms", 5*time.Millisecond))
	b.AtMost("syncs per job", counts["fast"].Median(), 1.2, "")
	b.Report("syncs per job at 5 ms", "", counts["5ms"]...)
}

// launch compares a short job from drop to result with the same under bare
// mpiexec, with a rank on each host of the lab, or all on its only one.
func launch(b *bench.B, mpi string, options lab.Options) (spoold, bare float64) {
	l := lab.New(b, options)
	program, ranks := lab.BuildMPI(b, mpi, lab.Source("internal/bench/spoold/testdata/rank.c")), max(len(l.Hosts), slots)
	check := func(t lab.T, output string) {
		got := slices.Sorted(slices.Values(strings.Fields(output)))
		for rank := range ranks {
			if len(got) != ranks || got[rank] != fmt.Sprint(rank, "/", ranks) {
				t.Fatalf("the ranks printed %q", output)
			}
		}
	}
	s := setUp{lab: l}.start(b, workspace(b))
	s.install(b, program)
	s.submit = s.dropper(func(int) string { return fmt.Sprintf("program = 'rank.%s'\nranks = %d\n", mpi, ranks) })
	b.Report("spoold's first job", "ms", s.run(b, 1).Seconds()*1000)

	args := []string{"20", "mpiexec." + mpi, "-n", fmt.Sprint(ranks)} // bare launchers can hang
	if len(l.Hosts) > 1 {
		args = append(args, "-host", strings.Join(l.Names(), ","))
	}
	times := b.Compare(7, "ms",
		bench.Contender{Name: "mpiexec", Run: func(t lab.T) float64 {
			return bench.Milliseconds(func() { check(t, s.host.Run(user, "timeout", append(args, program)...)) })
		}},
		bench.Contender{Name: "spoold", Run: func(t lab.T) float64 {
			took := s.run(t, 1)
			check(t, result(t, s.results.paths[s.jobs-1]))
			return took.Seconds() * 1000
		}})
	return times["spoold"].Median(), times["mpiexec"].Median()
}

func launchRow(mpi string, hosts int) func(*bench.B) {
	return func(b *bench.B) {
		spoold, bare := launch(b, mpi, lab.Options{Hosts: hosts, SSH: hosts > 1, SharedHomes: true})
		b.AtMost("spoold / mpiexec", spoold/bare, 0.5, "×")
	}
}
