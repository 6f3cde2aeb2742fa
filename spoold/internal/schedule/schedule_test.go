package schedule

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func cluster(slots ...int) (hosts []Host) {
	for i, n := range slots {
		hosts = append(hosts, Host{fmt.Sprint("n", i), n, true})
	}
	return hosts
}

func scheduler(fair bool, slots ...int) *Scheduler {
	s := New(fair)
	s.SetHosts(cluster(slots...))
	return s
}

// starts returns all that starts now, as "id.point".
func starts(s *Scheduler, now time.Duration) string {
	var keys []string
	for start, ok := s.Next(now); ok; start, ok = s.Next(now) {
		keys = append(keys, fmt.Sprint(start.Key.ID, ".", start.Key.Point))
	}
	return strings.Join(keys, " ")
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestPlacement(t *testing.T) {
	for _, c := range []struct {
		request Request
		want    string
	}{
		{Request{}, "[{n0 2 2} {n1 4 4} {n2 8 8}]"},
		{Request{Threads: 3}, "[{n1 1 4} {n2 2 8}]"},
		{Request{Ranks: 1}, "[{n0 1 1}]"},
		{Request{Ranks: 5}, "[{n2 5 5}]"},
		{Request{Ranks: 9}, "[{n0 2 2} {n1 4 4} {n2 3 3}]"},
		{Request{Ranks: 3, Threads: 4}, "[{n1 1 4} {n2 2 8}]"},
		{Request{Ranks: 3, Exclusive: true}, "[{n1 3 4}]"},
		{Request{Nodes: 2}, "[{n0 2 2} {n1 4 4}]"},
		{Request{Nodes: 2, PerNode: 3}, "[{n1 3 3} {n2 3 3}]"},
		{Request{PerNode: 1}, "[{n0 1 1} {n1 1 1} {n2 1 1}]"},
		{Request{Ranks: 4, Nodes: 3}, "[{n0 2 2} {n1 1 1} {n2 1 1}]"},
		{Request{Ranks: 11, Nodes: 2}, "[{n2 7 7} {n1 4 4}]"},
		{Request{Ranks: 6, PerNode: 3}, "[{n1 3 3} {n2 3 3}]"},
		{Request{Ranks: 15}, "the cluster has 14 slots; ask for at most that many ranks"},
		{Request{Ranks: 4, Threads: 4}, "the cluster holds 3 ranks of 4 threads; ask for fewer ranks or threads"},
		{Request{Threads: 9}, "the largest host has 8 slots; ask for at most that many threads"},
		{Request{Nodes: 4}, "the cluster has 3 hosts; ask for at most that many nodes"},
		{Request{Ranks: 13, Nodes: 2}, "the cluster's 3 hosts, with up to 8 slots each, cannot hold that many ranks a node; " +
			"change nodes or ranks per node, or give ranks alone"},
	} {
		s := scheduler(false, 2, 4, 8)
		s.Add(1, "ada", c.request, 0, 1)
		start, ok := s.Next(0)
		got := fmt.Sprint(start.Shares)
		if err := Fits(c.request, s.hosts); err != nil && !ok {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%+v: got %s, want %s", c.request, got, c.want)
		}
	}
}

func TestBackfillSparesEveryEarlierJob(t *testing.T) {
	s := scheduler(false, 4)
	s.Add(1, "ada", Request{Ranks: 3, Timeout: 10}, 0, 1)
	s.Add(2, "ada", Request{Ranks: 2, Timeout: 10}, 0, 1)
	s.Add(3, "ada", Request{Ranks: 4, Timeout: 10}, 0, 1)
	s.Add(4, "ada", Request{Ranks: 1, Timeout: 21}, 0, 1) // would spare 2, but not 3
	equal(t, starts(s, 0), "1.0")
	equal(t, fmt.Sprint(s.Forecast(0, 9)), "[{2 needs 2 slots, 1 free 10ns true} {3 behind job 2 20ns true} {4 behind job 2 30ns true}]")
	s.Add(5, "ada", Request{Ranks: 1, Timeout: 20}, 0, 1)
	equal(t, starts(s, 0), "5.0")
}

func TestOverdueJobLeavesNoGap(t *testing.T) {
	s := scheduler(false, 2)
	s.Adopt(Key{ID: 1}, "ada", []Share{{"n0", 1, 1}}, 10)
	s.Add(2, "ada", Request{Timeout: 10}, 0, 1)
	s.Add(3, "ada", Request{Ranks: 1, Timeout: 1}, 0, 1)
	equal(t, starts(s, 12), "")
	s.Adopt(Key{ID: 1}, "ada", []Share{{"n0", 1, 1}}, 20)
	equal(t, starts(s, 12), "3.0")
}

func TestJobForDownHostsWaitsAside(t *testing.T) {
	s, hosts := New(false), cluster(2, 2)
	hosts[1].Usable = false
	s.SetHosts(hosts)
	for id := range uint64(2 * LookAhead) {
		s.Add(id, "ada", Request{Ranks: 3, Timeout: 10}, 0, 1)
	}
	s.Add(1000, "bob", Request{Timeout: 99}, 0, 2)
	equal(t, starts(s, 0), "1000.0")
	equal(t, fmt.Sprint(s.Forecast(0, 1)), "[{0 needs hosts that are down or drained: n1 0s false}]")
	s.Finish(Key{ID: 1000})
	s.SetHosts(cluster(2, 2))
	equal(t, starts(s, 1), "0.0")
}

func TestOrder(t *testing.T) {
	for fair, want := range map[bool]string{false: "1.1 1.2 1.3 2.0 3.0 4.0", true: "2.0 4.0 1.1 3.0 1.2 1.3"} {
		s, one := scheduler(!fair, 1), Request{Ranks: 1, Timeout: 10}
		s.SetFair(fair)
		s.Add(1, "ada", one, 0, 2)
		equal(t, starts(s, 0), "1.0")
		s.Add(3, "bob", one, 0, 1)
		s.Add(5, "cy", one, 0, 1_000_000)
		s.Add(4, "cy", one, 0, 1)
		s.Add(2, "bob", one, 0, 1)
		s.Add(1, "ada", one, 2, 4)
		s.Remove(5)
		s.SetHosts(cluster(9))
		equal(t, starts(s, 0), want)
	}
}

func TestForecastSeesPastASweep(t *testing.T) {
	s := scheduler(false, 1)
	s.Add(1, "ada", Request{Ranks: 1, Timeout: 10 * 365 * 24 * time.Hour}, 0, 1_000_000)
	s.Add(2, "bob", Request{Ranks: 1, Timeout: 1}, 0, 1)
	equal(t, fmt.Sprint(s.Forecast(0, 9)), "[{1 next to start 0s true} {2 behind job 1 0s false}]")
}

// BenchmarkNext times one decision with 100,000 jobs waiting.
func BenchmarkNext(b *testing.B) {
	one := Request{Ranks: 1, Timeout: time.Hour}
	for _, size := range []struct{ hosts, slots int }{{4, 5}, {250, 65}} {
		// Each case starts with every slot but the last few in use by one-rank jobs.
		setUp := func(idle int, request func(i int) Request) *Scheduler {
			slots := make([]int, size.hosts)
			for i := range slots {
				slots[i] = size.slots
			}
			s := scheduler(true, slots...)
			for i := range size.hosts*size.slots - idle {
				s.Adopt(Key{Point: i}, "ada", []Share{{s.names[i%size.hosts], 1, 1}}, time.Duration(i)*time.Millisecond)
			}
			for i := range 100_000 {
				s.Add(uint64(1+i), fmt.Sprint("user", i%30), request(i), 0, 1)
			}
			return s
		}
		b.Run(fmt.Sprint(size.hosts, " hosts/no slot free"), func(b *testing.B) {
			s := setUp(0, func(int) Request { return one })
			for b.Loop() {
				s.Next(0)
			}
		})
		b.Run(fmt.Sprint(size.hosts, " hosts/first fits, with its Finish and Add"), func(b *testing.B) {
			s := setUp(1, func(int) Request { return one })
			for id := uint64(100_001); b.Loop(); id++ {
				start, _ := s.Next(0)
				s.Finish(start.Key)
				s.Add(id, "user0", one, 0, 1)
			}
		})
		b.Run(fmt.Sprint(size.hosts, " hosts/whole plan, in vain"), func(b *testing.B) {
			// One slot is free on each host, and always will be: no job can use it.
			s := setUp(size.hosts, func(i int) Request {
				n := 1 + i*7%(size.hosts/2+1)
				return Request{Ranks: n * (1 + i%2), Nodes: i % 2 * n, Threads: 2, Timeout: time.Duration(1+i%97) * time.Hour}
			})
			s.Add(0, "last", Request{Ranks: 1, Threads: 2, Timeout: 1e4 * time.Hour}, 0, 1)
			for b.Loop() {
				if w, _ := s.backfill(0); w != nil {
					b.Fatal("a job was backfilled")
				}
			}
		})
	}
}
