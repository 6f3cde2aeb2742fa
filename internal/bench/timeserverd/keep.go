package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

// keepWitness keeps a command that notes its epoch and the time, on the
// leader's node at first. Runs returns when each run first and last did so.
func (c *cluster) keepWitness(name, pause string) (runs func() [][2]float64) {
	path := c.Dir + "/" + name
	c.run("keep", "add", name, "--on", "node2,node1", "--", "bash", "-c",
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
			runs := c.keepWitness("witness", "0.1")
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

// crowd keeps so many commands on one node, and then loses that node.
func crowd(count int) func(*bench.B) {
	return func(b *bench.B) {
		const witnesses = 10
		c := newCluster(b)
		for i := range count - witnesses {
			c.run("keep", "add", fmt.Sprint("sleeper", i), "--on", "node2,node1", "--", "sleep", "1000")
		}
		b.Report("idle, processor", "%", idleCost(c.Hosts[2])...)
		c.timeCommands(b)
		var diaries []func() [][2]float64
		for i := range witnesses {
			diaries = append(diaries, c.keepWitness(fmt.Sprint("a", i), "0.01"))
		}

		struck := float64(time.Now().UnixMicro()) / 1e6
		c.Hosts[2].Cut()
		lab.WaitFor(b, "every command to move", func() bool {
			time.Sleep(100 * time.Millisecond)
			return !slices.ContainsFunc(diaries, func(runs func() [][2]float64) bool { return len(runs()) < 2 }) &&
				strings.Count(c.run("keep", "list"), "running  node1") == count
		})
		b.Report("lost: all run again", ms, (float64(time.Now().UnixMicro())/1e6-struck)*1000)
		lastOld, firstNew := 0.0, math.Inf(1)
		for _, runs := range diaries {
			lastOld, firstNew = max(lastOld, runs()[0][1]), min(firstNew, runs()[1][0])
		}
		b.Report("lost: the first runs again", ms, (firstNew-struck)*1000)
		b.AtLeast("last end to first start", (firstNew-lastOld)*1000, 0, ms)
	}
}

// timeCommands runs each subcommand three times, with the round in place of a #.
func (c *cluster) timeCommands(b *bench.B) {
	for _, line := range []string{
		"ask now", "ask now -n 100000", "ask now -n 1000000", "status", "keep list", "keep add x# --on node2,node0 -- sleep 60",
		"keep move x# node0", "keep stop x#", "keep start x#", "keep remove x#", "migrate node#",
	} {
		var times []float64
		for round := range 3 {
			if strings.HasPrefix(line, "migrate") {
				time.Sleep(600 * time.Millisecond) // a new leader hands over only after half a second
			}
			args := strings.Fields(strings.ReplaceAll(line, "#", strconv.Itoa(round)))
			times = append(times, bench.Milliseconds(func() { c.run(args...) }))
		}
		name, _, _ := strings.Cut(line, "#")
		b.Report(name, ms, times...)
	}
}
