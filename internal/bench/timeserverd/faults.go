package main

import (
	"cmp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

// gap repeats a request through a fault, and returns the longest time without
// an answer, in milliseconds.
func gap(t lab.T, do request, fault func()) float64 {
	var longest time.Duration
	var answers atomic.Int64
	var struck, over atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		for last := time.Now(); !over.Load(); {
			if do() == nil {
				if answers.Add(1); struck.Load() {
					longest = max(longest, time.Since(last))
				}
				last = time.Now()
			}
		}
	}()
	defer over.Store(true)
	more := func() {
		time.Sleep(100 * time.Millisecond)
		goal := answers.Load() + 100
		lab.WaitFor(t, "answers", func() bool { return answers.Load() > goal })
	}
	more()
	struck.Store(true)
	fault()
	more()
	over.Store(true)
	<-done
	return longest.Seconds() * 1000
}

// strike returns a fault for a host: silence, or kill -9 of its processes whose
// command lines hold a word.
func strike(t lab.T, h *lab.Host, silent bool, word string) func() {
	if silent {
		return h.Cut
	}
	victims := slices.DeleteFunc(h.Processes(), func(p lab.Process) bool { return !strings.Contains(strings.Join(p.Args, " "), word) })
	if len(victims) == 0 {
		t.Fatalf("no %s on %s", word, h.Name)
	}
	return func() {
		for _, p := range slices.Backward(victims) {
			_ = h.Signal(p.PID, syscall.SIGKILL) // it may have died with another
		}
	}
}

func failover(silent bool, target float64) func(*bench.B) {
	return func(b *bench.B) {
		ours := func(server int, victim string) func(lab.T) float64 {
			return func(t lab.T) float64 {
				c := newCluster(t)
				ask := c.asker(c.Hosts[server], "now", 1)
				var failure error
				longest := gap(t, func() error {
					err := ask()
					failure = cmp.Or(failure, err)
					return err
				}, strike(t, c.Hosts[2], silent, victim))
				lab.Must(t, failure)
				return longest
			}
		}
		contenders := []bench.Contender{{Name: "timeserverd", Run: ours(0, "timeserverd")}}
		if !silent {
			contenders = append(contenders, bench.Contender{Name: "timeserverd, replica only", Run: ours(2, "timeserverd replica")})
		}
		gaps := b.Compare(9, ms, append(contenders,
			bench.Contender{Name: "keepalived", Rounds: 5, Run: func(t lab.T) float64 { return keepalivedGap(t, silent) }},
			bench.Contender{Name: "etcd", Rounds: 5, Run: func(t lab.T) float64 { return etcdGap(t, silent) }})...)
		b.AtMost("timeserverd", gaps["timeserverd"].Median(), target, ms)
	}
}

func busy(b *bench.B) {
	c := newCluster(b)
	runs := c.keepWitness("witness", "1")
	for i := range 2 * runtime.NumCPU() {
		c.Hosts[i%3].Start("root", "timeout", "65", "sh", "-c", "while :; do :; done")
	}
	var all errgroup.Group
	var failed atomic.Int64
	waits := make([][]float64, 3)
	for i := range waits {
		ask := c.asker(c.Hosts[i], "now", 1)
		all.Go(func() error {
			for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(5 * time.Millisecond) {
				waits[i] = append(waits[i], bench.Milliseconds(func() {
					if ask() != nil {
						failed.Add(1)
					}
				}))
			}
			return nil
		})
	}
	lab.Must(b, all.Wait())
	sample := bench.Sample(slices.Concat(waits...))
	b.Report("requests", "", float64(len(sample)))
	b.Report("wait, median", ms, sample.Median())
	b.Report("wait, longest", ms, sample.Quantile(1))
	b.AtMost("failed requests", float64(failed.Load()), 0, "")
	b.AtMost("false moves", float64(len(runs())-1), 0, "")
}
