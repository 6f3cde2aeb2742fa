// Package tree decides who feeds whom. It does no I/O.
//
// Even chunks travel down one binary tree and odd chunks down another; each
// tree is a lane. A host that forwards in one lane is a leaf of the other, so
// it sends two half streams and receives two, and its link carries the file
// once each way (Jamet and Huard, section III.B). Hosts are numbered in order,
// as Sanders, Speck and Träff do, so that neighbours in the list, who tend to
// share a switch, mostly feed each other.
//
// Two trees over n hosts leave two of their 2n outlets unused. Those feed
// whatever comes next: another group, or the hosts that were set aside.
package tree

import "slices"

// Lanes is the number of trees.
const Lanes = 2

// Parents that are not hosts.
const (
	Source = -1
	None   = -2 // the host is not in the trees
)

// Tiers order hosts by how well they keep up. Each tier has trees of its own,
// fed by the tier before it, so it never holds that tier back. There are
// enough for a slow host to sink below those that were set aside by mistake.
const (
	Slowest = 6
	Direct  = 7 // fed by the source, for a host that its peers cannot reach
)

// Parents names the host that feeds a host in each lane.
type Parents [Lanes]int

// Plan is the trees of one broadcast, as hosts come and go. Hosts are
// numbered from 0.
type Plan struct {
	group   []int
	tier    []int
	members [][Direct + 1][]int // by group and tier, in tree order
	parents []Parents           // nil when out of date
}

// New plans for hosts that stand in the named groups.
func New(groups []string) *Plan {
	p := &Plan{group: make([]int, len(groups)), tier: make([]int, len(groups))}
	numbers := map[string]int{}
	for host, name := range groups {
		if _, seen := numbers[name]; !seen {
			numbers[name] = len(p.members)
			p.members = append(p.members, [Direct + 1][]int{})
		}
		p.group[host] = numbers[name]
		p.members[numbers[name]][0] = append(p.members[numbers[name]][0], host)
	}
	return p
}

// Grouped reports whether the hosts stand in more than one group.
func (p *Plan) Grouped() bool { return len(p.members) > 1 }

// Tier returns the tier that host is in, or was last in.
func (p *Plan) Tier(host int) int { return p.tier[host] }

// Remove takes host out of the trees. The last host of its tier takes its
// place, so that only a few links change.
func (p *Plan) Remove(host int) {
	list := &p.members[p.group[host]][p.tier[host]]
	if i := slices.Index(*list, host); i >= 0 {
		last := len(*list) - 1
		(*list)[i] = (*list)[last]
		*list, p.parents = (*list)[:last], nil
	}
}

// Move puts host at the end of a tier.
func (p *Plan) Move(host, tier int) {
	p.Remove(host)
	list := &p.members[p.group[host]][tier]
	*list, p.tier[host], p.parents = append(*list, host), tier, nil
}

// Parents returns each host's parents. The caller must not change them.
func (p *Plan) Parents() []Parents {
	if p.parents != nil {
		return p.parents
	}
	p.parents = slices.Repeat([]Parents{{None, None}}, len(p.group))
	var groups [Direct][]block
	for _, tiers := range p.members {
		var hosts [Direct][]block
		for tier, list := range tiers[:Direct] {
			for _, host := range list {
				hosts[tier] = append(hosts[tier], block{Parents{host, host}, Parents{host, host}})
			}
		}
		if best := slices.IndexFunc(hosts[:], func(b []block) bool { return b != nil }); best >= 0 {
			groups[best] = append(groups[best], p.weaveGroup(hosts, best))
		}
		for _, host := range tiers[Direct] {
			p.parents[host] = Parents{Source, Source}
		}
	}
	p.chain(Parents{Source, Source}, groups[:])
	return p.parents
}

// block is hosts that, seen from outside, act as one: each lane enters at
// one of them, and two outlets are free.
type block struct{ inlets, outlets Parents }

// weaveGroup joins the hosts of a group, whose best tier is given. Among
// several groups its first host is its head, and takes in both lanes.
func (p *Plan) weaveGroup(hosts [Direct][]block, best int) block {
	if !p.Grouped() {
		first := p.weave(hosts[best])
		p.chain(first.outlets, hosts[best+1:])
		return first
	}
	group := hosts[best][0]
	if rest := hosts[best][1:]; len(rest) > 0 {
		group.outlets = p.chain(group.outlets, [][]block{rest})
	}
	p.chain(group.outlets, hosts[best+1:])
	return group
}

// chain feeds each tier from the one before, and returns the last outlets.
func (p *Plan) chain(outlets Parents, tiers [][]block) Parents {
	for _, blocks := range tiers {
		if len(blocks) == 0 {
			continue
		}
		tier := p.weave(blocks)
		for lane, inlet := range tier.inlets {
			p.parents[inlet][lane] = outlets[lane]
		}
		outlets = tier.outlets
	}
	return outlets
}

// weave lays both trees over blocks. Places count from 1, and only the even
// ones have children; the second tree is the first moved along by one block.
func (p *Plan) weave(blocks []block) block {
	var woven block
	n := len(blocks)
	used := make([]int, n)
	for lane := range Lanes {
		for place := 1; place <= n; place++ {
			inlet := blocks[(place-1+lane)%n].inlets[lane]
			if above := parentPlace(place, n); above == 0 {
				woven.inlets[lane] = inlet
			} else {
				i := (above - 1 + lane) % n
				p.parents[inlet][lane] = blocks[i].outlets[used[i]]
				used[i]++
			}
		}
	}
	// If n is odd, the first block is a leaf of both trees. If it is even,
	// the block at place n of each tree has only one child.
	woven.outlets = blocks[0].outlets
	if n%2 == 0 {
		woven.outlets = Parents{blocks[n-1].outlets[1], blocks[0].outlets[1]}
	}
	return woven
}

// parentPlace returns the parent of a place in the binary tree that reads 1
// to n in order, or 0 for its root. A place's lowest set bit is its height.
func parentPlace(place, n int) int {
	for {
		bit := place & -place
		if 2*bit > n {
			return 0
		}
		if place = place&^bit | 2*bit; place <= n {
			return place
		}
	}
}

// Depth returns the most links that a chunk crosses.
func (p *Plan) Depth() int {
	deepest := 0
	for host := range p.Parents() {
		deepest = max(deepest, p.depth(host, 0), p.depth(host, 1))
	}
	return deepest
}

// ByDepth returns the hosts, those nearest the source first.
func (p *Plan) ByDepth() []int {
	hosts := make([]int, len(p.Parents()))
	for host := range hosts {
		hosts[host] = host
	}
	slices.SortStableFunc(hosts, func(a, b int) int {
		return min(p.depth(a, 0), p.depth(a, 1)) - min(p.depth(b, 0), p.depth(b, 1))
	})
	return hosts
}

func (p *Plan) depth(host, lane int) (links int) {
	for ; host >= 0; host = p.parents[host][lane] {
		links++
	}
	return links
}
