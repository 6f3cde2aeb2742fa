package tree

import (
	"slices"
	"testing"
)

// flow returns every host's progress after so many steps, in each of which a
// link carries 8 chunks. One host's links in, or out, carry 2.
func flow(p *Plan, steps, slowIn, slowOut int) []Progress {
	progress := make([]Progress, len(p.group))
	for host := range progress {
		for lane := range Lanes {
			rate := 8
			for above := host; above >= 0; above = p.Parents()[above][lane] {
				if above == slowIn || above == slowOut && above != host {
					rate = 2
				}
			}
			progress[host][lane] = rate * steps
		}
	}
	return progress
}

func setAside(p *Plan, slowIn, slowOut int) (hosts []int) {
	p.SetAsideSlow(flow(p, 10, slowIn, slowOut), flow(p, 20, slowIn, slowOut), Progress{1000, 1000})
	for host := range p.group {
		if p.Tier(host) > 0 {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func TestOnlyTheSlowHostIsSetAside(t *testing.T) {
	for n := 3; n <= 40; n++ {
		if got := setAside(flat(n), None, None); got != nil {
			t.Fatalf("n=%d: set aside %v, with none slow", n, got)
		}
		for slow := range n {
			if got := setAside(flat(n), slow, None); !slices.Equal(got, []int{slow}) {
				t.Fatalf("n=%d: set aside %v, with %d slow to receive", n, got, slow)
			}
			fed := children(flat(n))[slow]
			if got := setAside(flat(n), None, slow); fed[0]+fed[1] == 2 && !slices.Equal(got, []int{slow}) {
				t.Fatalf("n=%d: set aside %v, with %d slow to send", n, got, slow)
			}
		}
	}
}

func TestASlowHostIsFoundAfterALaneHasRunOut(t *testing.T) {
	const lane = 160 // the fast links have carried it all in 20 steps
	for slow := range 16 {
		p := flat(16)
		before, after := flow(p, 24, slow, None), flow(p, 26, slow, None)
		for host := range before {
			before[host] = Progress{min(before[host][0], lane), min(before[host][1], lane)}
			after[host] = Progress{min(after[host][0], lane), min(after[host][1], lane)}
		}
		if p.SetAsideSlow(before, after, Progress{lane, lane}); p.Tier(slow) != 1 || len(p.members[0][1]) != 1 {
			t.Errorf("with %d slow, the tiers are %v", slow, p.tier)
		}
	}
}

// A host that was set aside by mistake gets one lane through the slow one.
func TestASlowHostHoldsNoOneBackInItsNewTier(t *testing.T) {
	const slow, sound = 6, 3
	for tier := 1; tier <= 3; tier++ {
		for _, order := range [][]int{{slow, sound}, {sound, slow}} {
			p := flat(16)
			p.Move(order[0], tier)
			p.Move(order[1], tier)
			p.SetAsideSlow(flow(p, 18, slow, None), flow(p, 20, slow, None), Progress{1000, 1000})
			if p.Tier(slow) != tier+1 || p.Tier(sound) != tier {
				t.Errorf("set aside in the order %v, the tiers are %v", order, p.tier)
			}
		}
	}
}

func TestASlowSourceBlamesNoOne(t *testing.T) {
	p := flat(8)
	at := func(chunks int) []Progress { return slices.Repeat([]Progress{{chunks, chunks}}, 8) }
	if p.SetAsideSlow(at(0), at(1), Progress{1000, 1000}) {
		t.Error("judged by two chunks")
	}
	if !p.SetAsideSlow(at(0), at(50), Progress{1000, 1000}) || slices.Max(p.tier) > 0 {
		t.Errorf("the tiers are %v", p.tier)
	}
}

func TestAGroupWithASlowLinkMovesAsOne(t *testing.T) {
	p := New([]string{"a", "a", "a", "b", "b", "b", "c", "c", "c"})
	if got := setAside(p, 3, None); !slices.Equal(got, []int{3}) {
		t.Fatalf("first set aside %v", got)
	}
	if got := setAside(p, 5, None); !slices.Equal(got, []int{3, 4, 5}) { // the new head is as slow
		t.Fatalf("then set aside %v", got)
	}
}
