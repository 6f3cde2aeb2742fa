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
	// farSamples is how long a link needs to catch up when it is far behind.
	farSamples = 4
)

// links sums up the two links into a host, or out of it.
type links struct {
	waiting int // how many have chunks waiting
	far     int // how many are far behind
	peers   int // how many lie within the tier; a tier may well be far behind the one before
	carried int // chunks, by those that are waiting
}

func (l *links) add(other links) {
	*l = links{l.waiting + other.waiting, l.far + other.far, l.peers + other.peers, l.carried + other.carried}
}

func (l links) slow(pace int) bool {
	return l.far == 2 && l.peers > 0 || l.waiting == 2 && pace >= minSample && float64(l.carried) <= slowShare*float64(pace)
}

// SetAsideSlow compares two snapshots of every host's progress towards total,
// and moves the hosts that hold others back to the next tier. It reports
// whether the snapshots were far enough apart to judge by.
//
// A host is to blame when chunks wait on both links into it, or on both links
// out of it, and together those links carry well under what its tier's better
// hosts receive. Once the other lane has run out, no host shows that pace; it is
// then enough that both links are far behind. A host that is merely starved has
// no chunks waiting.
func (p *Plan) SetAsideSlow(before, after []Progress, total Progress) (judged bool) {
	parents, pace := p.Parents(), p.paces(before, after, total)
	furthest := 0
	for _, progress := range after {
		furthest = max(furthest, progress[0], progress[1])
	}
	in, out := make([]links, len(parents)), make([]links, len(parents))
	for host, above := range parents {
		for lane, parent := range above {
			have, carried := after[host][lane], after[host][lane]-before[host][lane]
			if parent == None || have == total[lane] {
				continue
			}
			link, lag := links{waiting: 1, carried: carried}, furthest-have
			if parent != Source {
				if lag = after[parent][lane] - have; lag < max(before[parent][lane]-before[host][lane], pace[p.tier[host]]/8, 1) {
					link = links{}
				}
			}
			if parent == Source && p.tier[host] == 0 || parent >= 0 && p.tier[parent] == p.tier[host] {
				link.peers = 1
			}
			if lag >= max(minSample, farSamples*carried) {
				link.far = 1
			}
			if in[host].add(link); link.peers == 1 && parent != Source {
				out[parent].add(link)
			}
		}
	}
	for host, above := range parents {
		if tier := p.tier[host]; tier < Slowest {
			slow := in[host].slow(pace[tier]) || out[host].slow(pace[tier])
			if judged = judged || slow || pace[tier] >= minSample; slow {
				p.setAside(host, above)
			}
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
