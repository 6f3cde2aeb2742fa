package tree

import (
	"flag"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func init() { _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true") }

func flat(hosts int) *Plan { return New(make([]string, hosts)) }

// children counts whom each host feeds in each lane; the source comes last.
func children(p *Plan) [][Lanes]int {
	count := make([][Lanes]int, len(p.group)+1)
	for _, parents := range p.Parents() {
		for lane, parent := range parents {
			if parent == Source {
				parent = len(p.group)
			}
			if parent != None {
				count[parent][lane]++
			}
		}
	}
	return count
}

// reachesSource reports whether a host's parents lead to the source, with no loop.
func reachesSource(p *Plan, host, lane int) bool {
	for steps := 0; host >= 0 && steps <= len(p.group); steps++ {
		host = p.Parents()[host][lane]
	}
	return host == Source
}

func TestEverySizeUpTo2000(t *testing.T) {
	for n := 1; n <= 2000; n++ {
		p := flat(n)
		count := children(p)
		if count[n] != [Lanes]int{1, 1} {
			t.Fatalf("n=%d: the source feeds %v", n, count[n])
		}
		for host, fed := range count[:n] {
			if !reachesSource(p, host, 0) || !reachesSource(p, host, 1) {
				t.Fatalf("n=%d: host %d misses a lane", n, host)
			}
			if min(fed[0], fed[1]) > 0 || max(fed[0], fed[1]) > 2 {
				t.Fatalf("n=%d: host %d feeds %v", n, host, fed)
			}
		}
		if depth := p.Depth(); depth != bits.Len(uint(n)) {
			t.Fatalf("n=%d: depth %d", n, depth)
		}
	}
}

func TestLosingAHostChangesFewLinks(t *testing.T) {
	for n := 2; n <= 100; n++ {
		for lost := range n {
			p, changed := flat(n), 0
			before := p.Parents()
			p.Remove(lost)
			for host, parents := range p.Parents() {
				for lane, parent := range parents {
					if host != lost && parent != before[host][lane] {
						changed++
					}
				}
			}
			if changed > 12 {
				t.Fatalf("losing %d of %d changes %d links", lost, n, changed)
			}
		}
	}
}

func TestAnyRepairLeavesSoundTrees(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := []string{"a", "b", "c", "d", "e"}[:rapid.IntRange(1, 5).Draw(t, "groups")]
		groups := rapid.SliceOfN(rapid.SampledFrom(names), 1, 60).Draw(t, "hosts")
		p, out := New(groups), map[int]bool{}
		anyHost := rapid.IntRange(0, len(groups)-1)
		t.Repeat(map[string]func(*rapid.T){
			"remove": func(t *rapid.T) {
				host := anyHost.Draw(t, "host")
				p.Remove(host)
				out[host] = true
			},
			"move": func(t *rapid.T) {
				host := anyHost.Draw(t, "host")
				p.Move(host, rapid.IntRange(0, Direct).Draw(t, "tier"))
				delete(out, host)
			},
			"": func(t *rapid.T) {
				if err := checkSound(p, groups, out); err != nil {
					t.Fatalf("%v in %v", err, p.Parents())
				}
			},
		})
	})
}

func checkSound(p *Plan, groups []string, out map[int]bool) error {
	count, entries := children(p), map[string]int{}
	for host, parents := range p.Parents() {
		most := 2
		if p.Grouped() && slices.Max(p.tier) > 0 {
			most = 4 // a group's outlets feed its own slow hosts as well as other groups
		}
		if out[host] && (parents != Parents{None, None} || count[host] != [Lanes]int{}) || count[host][0]+count[host][1] > most {
			return fmt.Errorf("host %d, fed by %v, feeds %v", host, parents, count[host])
		}
		for lane, parent := range parents {
			switch {
			case out[host]:
			case !reachesSource(p, host, lane):
				return fmt.Errorf("host %d misses lane %d", host, lane)
			case parent != Source && p.Tier(parent) > p.Tier(host):
				return fmt.Errorf("host %d waits for the slower %d", host, parent)
			case p.Tier(host) != Direct && (parent == Source || groups[parent] != groups[host]):
				if entries[groups[host]]++; entries[groups[host]] > Lanes {
					return fmt.Errorf("the data enters group %s twice", groups[host])
				}
			}
		}
	}
	return nil
}

func TestAGroupIsFedThroughItsFirstHost(t *testing.T) {
	groups := []string{"a", "a", "b", "a", "b", "b", "c"}
	for host, parents := range New(groups).Parents() {
		for _, parent := range parents {
			if outside := parent == Source || groups[parent] != groups[host]; outside != (host == slices.Index(groups, groups[host])) {
				t.Errorf("host %d is fed by %d", host, parent)
			}
		}
	}
}

func TestChunkSizeFollowsThePaper(t *testing.T) {
	const size, rate = 16 << 20, 125e6
	p := flat(32)
	parts := math.Sqrt(2 * float64(p.Depth()) * size / (overhead * rate))
	if got := p.ChunkSize(size, rate); math.Abs(float64(got)-size/parts) > 4096 {
		t.Errorf("got %d, and the paper %.0f", got, size/parts)
	}
	if small, large := p.ChunkSize(0, rate), p.ChunkSize(1<<50, rate); small != MinChunk || large != MaxChunk {
		t.Errorf("chunks run from %d to %d", small, large)
	}
}

func TestManyHostsCostLittleMoreThanOne(t *testing.T) {
	const size, rate = 1 << 30, 125e6
	one, many := flat(1).Predict(size, rate), flat(10000).Predict(size, rate)
	if one < size/rate || many <= one || many > 1.01*one {
		t.Errorf("one host takes %g s and 10,000 take %g s", one, many)
	}
}
