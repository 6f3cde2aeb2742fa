package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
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

// keepWitness keeps a command that notes its epoch and the time, on the
// leader's node at first. Runs returns when each run first and last did so.
func (c *cluster) keepWitness(pause string) (runs func() [][2]float64) {
	path := c.Dir + "/witness"
	c.run("keep", "add", "witness", "--on", "node2,node1", "--", "bash", "-c",
		`exec 9<> <(:); while echo $TIMESERVERD_EPOCH $EPOCHREALTIME >>$0; do read -t $1 -u 9; done`, path, pause)
	return func() (runs [][2]float64) {
		data, _ := os.ReadFile(path)
		last := 0
		for line := range strings.Lines(string(data)) {
			var epoch int
			var when float64
			if _, err := fmt.Sscan(line, &epoch, &when); err != nil || !strings.HasSuffix(line, "\n") {
				break
			} else if epoch < last {
				c.t.Fatalf("epoch %d ran after %d", epoch, last)
			} else if epoch > last {
				runs, last = append(runs, [2]float64{when, when}), epoch
			}
			runs[len(runs)-1][1] = when
		}
		return runs
	}
}

func keeping(b *bench.B) {
	restart := func(silent bool) func(lab.T) float64 {
		return func(t lab.T) float64 {
			c := newCluster(t)
			runs := c.keepWitness("0.1")
			time.Sleep(100*time.Millisecond + rand.N(250*time.Millisecond)) // at any point between two renewals
			fault := strike(t, c.Hosts[2], silent, "bash -c")
			struck := float64(time.Now().UnixMicro()) / 1e6
			fault()
			lab.WaitFor(t, "a second run", func() bool { return len(runs()) > 1 })
			return (runs()[1][0] - struck) * 1000
		}
	}
	times := b.Compare(7, ms, bench.Contender{Name: "killed", Run: restart(false)}, bench.Contender{Name: "node lost", Run: restart(true)})
	b.AtMost("restart on the same node", times["killed"].Median(), 50, ms)
	b.AtMost("restart on another", times["node lost"].Median(), 2000, ms)
}

func busy(b *bench.B) {
	c := newCluster(b)
	runs := c.keepWitness("1")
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
