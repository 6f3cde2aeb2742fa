// The benchmark of timeserverd. Three network namespaces run the service under
// test, on disk and with default settings, and the clients are in a fourth.
package main

import (
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

const ms = "ms"

func main() {
	bench.Main(
		bench.Row{Name: "kill", Title: "the longest gap after kill -9 of the leader", Run: failover(false, 10)},
		bench.Row{Name: "silent", Title: "the longest gap after the silent loss of the leader's node", Run: failover(true, 55)},
		bench.Row{Name: "now", Title: "now, 64 clients, not pipelined", Run: reads(64, 2)},
		bench.Row{Name: "now1", Title: "now, one client", Run: reads(1, 0)},
		bench.Row{Name: "now640", Title: "now, 640 clients", Run: reads(640, 0)},
		bench.Row{Name: "words", Title: "each kind of request, 64 clients", Run: words},
		bench.Row{Name: "commits", Title: "durable commits of 100 bytes, 64 proposers", Run: commits(64, 2)},
		bench.Row{Name: "commits1", Title: "durable commits of 100 bytes, one proposer", Run: commits(1, 0)},
		bench.Row{Name: "catchup", Title: "from a node's start to its first vote, 100,000 entries behind", Run: catchUp},
		bench.Row{Name: "idle", Title: "an idle node, parent and replica together", Run: idle},
		bench.Row{Name: "keep", Title: "from a fault to a kept command's next start", Run: keeping},
		bench.Row{Name: "kept50", Title: "50 commands running on one node: each subcommand, and the node's loss", Run: crowd(50)},
		bench.Row{Name: "kept500", Title: "the same with 500", Run: crowd(500)},
		bench.Row{Name: "busy", Title: "a minute with every core busy", Run: busy},
	)
}

// request makes one request, and checks its answer.
type request func() error

// rate returns how many requests so many clients finish in a second.
func rate(t lab.T, clients int, connect func(client int) request) float64 {
	var count atomic.Int64
	var over atomic.Bool
	var all errgroup.Group
	requests := make([]request, clients)
	for i := range requests {
		requests[i] = connect(i)
	}
	for _, do := range requests {
		all.Go(func() (err error) {
			for ; err == nil && !over.Load(); count.Add(1) {
				err = do()
			}
			return err
		})
	}
	time.Sleep(200 * time.Millisecond) // to warm up
	began, before := time.Now(), count.Load()
	time.Sleep(time.Second)
	done, took := count.Load()-before, time.Since(began)
	over.Store(true)
	lab.Must(t, all.Wait())
	return float64(done) / took.Seconds()
}

func reads(clients int, target float64) func(*bench.B) {
	return func(b *bench.B) {
		rates := b.Compare(5, "/s",
			bench.Contender{Name: "timeserverd", Run: func(t lab.T) float64 {
				c := newCluster(t)
				return rate(t, clients, func(i int) request { return c.asker(c.Hosts[i%3], "now", 1) })
			}},
			bench.Contender{Name: "etcd", Run: func(t lab.T) float64 {
				e := newEtcd(t)
				conn := e.dial(e.leader())
				lab.Must(t, conn.put(0))
				return rate(t, clients, func(int) request { return func() error { return conn.get(time.Minute) } })
			}},
			bench.Contender{Name: "chronyd", Rounds: 3, Run: func(t lab.T) float64 {
				l := newChrony(t)
				return rate(t, min(clients, 64), func(int) request { return sntpAsker(t, l, l.Hosts[0]) })
			}})
		if target > 0 {
			b.AtLeast("timeserverd / etcd", rates["timeserverd"].Median()/rates["etcd"].Median(), target, "×")
		}
	}
}

func words(b *bench.B) {
	c := newCluster(b)
	var contenders []bench.Contender
	add := func(name string, depth float64, connect func(lab.T, *lab.Host) request) {
		contenders = append(contenders, bench.Contender{Name: name, Run: func(t lab.T) float64 {
			return depth * rate(t, 64, func(i int) request { return connect(t, c.Hosts[i%3]) })
		}})
	}
	for _, word := range []string{"now", "time", "date", "year", "month", "yday", "mday"} {
		add(word, 1, func(_ lab.T, h *lab.Host) request { return c.asker(h, word, 1) })
	}
	add("now, 100 deep", 100, func(_ lab.T, h *lab.Host) request { return c.asker(h, "now", 100) })
	add("sntp", 1, func(t lab.T, h *lab.Host) request { return sntpAsker(t, c.Lab, h) })
	b.Compare(3, "/s", contenders...)
}

func commits(proposers int, target float64) func(*bench.B) {
	return func(b *bench.B) {
		rates := b.Compare(5, "/s",
			bench.Contender{Name: "timeserverd", Run: func(t lab.T) float64 { return newCluster(t).fill(proposers, 1000*proposers) }},
			bench.Contender{Name: "etcd", Run: func(t lab.T) float64 {
				e := newEtcd(t)
				conn := e.dial(e.leader())
				return rate(t, proposers, func(i int) request { return func() error { return conn.put(i) } })
			}})
		if target > 0 {
			b.AtLeast("timeserverd / etcd", rates["timeserverd"].Median()/rates["etcd"].Median(), target, "×")
		}
	}
}

// catchUp stops one follower, fills the log, and ends the other. The next
// commit then needs the first to have every entry on its disk.
func catchUp(b *bench.B) {
	ours := func(entries int) func(lab.T) float64 {
		return func(t lab.T) float64 {
			c := newCluster(t)
			c.Hosts[0].Kill()
			c.Hosts[0].Boot()
			c.fill(64, entries)
			c.Hosts[1].Kill()
			return bench.Milliseconds(func() {
				c.start(c.Hosts[0])
				c.fill(1, 1)
			})
		}
	}
	times := b.Compare(3, ms,
		bench.Contender{Name: "timeserverd", Run: ours(100_000)},
		bench.Contender{Name: "ten times as many", Rounds: 1, Run: ours(1_000_000)},
		bench.Contender{Name: "etcd", Rounds: 1, Run: etcdCatchUp})
	b.AtMost("timeserverd", times["timeserverd"].Median(), 350, ms)
}

// idleCost returns the percentage of a core that each host uses when left alone.
func idleCost(hosts ...*lab.Host) (percents []float64) {
	const period = 5 * time.Second
	time.Sleep(time.Second)
	var before []time.Duration
	for _, h := range hosts {
		before = append(before, processorTime(h))
	}
	began := time.Now()
	time.Sleep(period)
	for i, h := range hosts {
		percents = append(percents, 100*float64(processorTime(h)-before[i])/float64(time.Since(began)))
	}
	return percents
}

func idle(b *bench.B) {
	c := newCluster(b)
	percents := idleCost(c.Hosts[:3]...)
	for i, role := range []string{"follower", "follower", "leader"} {
		var memory int64
		for _, p := range c.Hosts[i].Processes() {
			memory += p.PeakMemory
		}
		b.AtMost(role+", processor", percents[i], 2, "%")
		b.AtMost(role+", memory", float64(memory)/1e6, 40, "MB")
	}
}
