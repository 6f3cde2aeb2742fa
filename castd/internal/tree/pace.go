package tree

import "slices"

// Progress counts the chunks that a host holds, in each lane.
type Progress [Lanes]int

// Sum returns the chunks held in all.
func (p Progress) Sum() int { return p[0] + p[1] }

const (
	// minSample is the fewest chunks that show a tier's pace.
	minSample = 24
	// slowShare of that pace, or less, makes a host slow.
	slowShare = 0.55
)

// SetAsideSlow compares two snapshots of every host's progress towards total,
// and moves the hosts that hold others back to the next tier. It reports
// whether the snapshots were far enough apart to judge by.
//
// A host is to blame when chunks wait on both links into it, or on both links
// out of it, and together those links carry well under what its tier's better
// hosts receive. A host that is merely starved has no chunks waiting.
func (p *Plan) SetAsideSlow(before, after []Progress, total Progress) (judged bool) {
	parents := p.Parents()
	pace := p.paces(before, after, total)
	type links struct{ waiting, carried int }
	in, out := make([]links, len(parents)), make([]links, len(parents))
	for host, above := range parents {
		for lane, parent := range above {
			if parent == None {
				continue
			}
			then, now := total[lane], total[lane]
			if parent != Source {
				then, now = before[parent][lane], after[parent][lane]
			}
			lag := now - after[host][lane]
			if lag < max(then-before[host][lane], pace[p.tier[host]]/8, 1) && (parent != Source || lag == 0) {
				continue
			}
			carried := after[host][lane] - before[host][lane]
			in[host] = links{in[host].waiting + 1, in[host].carried + carried}
			if parent != Source && p.tier[parent] == p.tier[host] {
				out[parent] = links{out[parent].waiting + 1, out[parent].carried + carried}
			}
		}
	}
	for host, above := range parents {
		tier := p.tier[host]
		if tier >= Slowest || pace[tier] < minSample {
			continue
		}
		judged = true
		slow := func(l links) bool { return l.waiting == 2 && float64(l.carried) <= slowShare*float64(pace[tier]) }
		if slow(in[host]) || slow(out[host]) {
			p.setAside(host, above)
		}
	}
	return judged
}

// paces returns the upper quartile of what each tier's hosts received. Hosts
// that had already finished show no pace.
func (p *Plan) paces(before, after []Progress, total Progress) (pace [Direct + 1]int) {
	var gains [Direct + 1][]int
	for host, above := range p.Parents() {
		if above[0] != None && before[host] != total {
			gains[p.tier[host]] = append(gains[p.tier[host]], after[host].Sum()-before[host].Sum())
		}
	}
	for tier, list := range gains {
		if slices.Sort(list); len(list) > 0 {
			pace[tier] = list[len(list)*3/4]
		}
	}
	return pace
}

// setAside moves a slow host down a tier. When it is a head, and not the first
// of its group to be slow, the fault is the group's link: they all move.
func (p *Plan) setAside(host int, above Parents) {
	group, tier := p.group[host], p.tier[host]
	moved := []int{host}
	isHead := p.Grouped() && (above[0] == Source || p.group[above[0]] != group)
	if isHead && len(p.members[group][tier+1]) > 0 {
		moved = slices.Clone(p.members[group][tier])
	}
	for _, host := range moved {
		p.Move(host, tier+1)
	}
}
