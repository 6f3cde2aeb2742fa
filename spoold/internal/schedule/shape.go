package schedule

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// hold is a share on a usable host.
type hold struct{ host, ranks, slots int }

// tier is a number of hosts that each take the same number of ranks.
type tier struct{ hosts, ranks int }

// shape is a request, less its timeout, as it applies to the usable hosts.
// Jobs that ask for the same share one.
type shape struct {
	request Request
	waiters int

	possible  bool
	threads   int
	ranks     int    // the least that it starts with
	hosts     int    // in all tiers
	tiers     []tier // the largest first; none if the ranks may go anywhere
	exclusive bool
	fill      bool // each of its hosts gets as many ranks as it holds
}

// resolve fits the request to hosts of these sizes.
func (sh *shape) resolve(sizes []int) {
	r := sh.request
	*sh = shape{request: r, waiters: sh.waiters, threads: max(1, r.Threads), ranks: r.Ranks, exclusive: r.Exclusive}
	nodes, each := r.Nodes, max(1, r.PerNode)
	switch {
	case r.Ranks == 0:
		if nodes == 0 {
			for _, size := range sizes {
				nodes += min(1, size/sh.threads/each)
			}
		}
		sh.fill = r.PerNode == 0
		sh.exclusive = sh.exclusive || sh.fill
		sh.ranks, sh.tiers = nodes*each, []tier{{nodes, each}}
	case nodes > 0 || r.PerNode > 0:
		nodes = cmp.Or(nodes, (r.Ranks+each-1)/each)
		if sh.tiers = spread(r.Ranks, nodes, cmp.Or(r.PerNode, r.Ranks), sh.threads, sizes); sh.tiers == nil {
			return
		}
	}
	sh.hosts = nodes
	sh.possible = sh.place(sizes, sizes) != nil
}

// spread deals ranks over the largest hosts as evenly as they allow, at least
// one and at most limit to each. It returns nil if they do not fit.
func spread(ranks, nodes, limit, threads int, sizes []int) (tiers []tier) {
	if nodes > len(sizes) {
		return nil
	}
	for i, size := range slices.Sorted(slices.Values(sizes))[len(sizes)-nodes:] {
		n := min(size/threads, limit, ranks/(nodes-i))
		if n < 1 {
			return nil
		}
		if ranks -= n; len(tiers) == 0 || tiers[0].ranks != n {
			tiers = slices.Insert(tiers, 0, tier{ranks: n})
		}
		tiers[0].hosts++
	}
	if ranks > 0 {
		return nil
	}
	return tiers
}

// room returns how many ranks a host of this size can take with this many slots free.
func (sh *shape) room(free, size int) int {
	if free < sh.threads || sh.exclusive && free < size {
		return 0
	}
	if sh.threads > 1 {
		free /= sh.threads
	}
	if sh.tiers == nil {
		return free
	}
	for _, t := range sh.tiers {
		if t.ranks <= free {
			return t.ranks
		}
	}
	return 0
}

// place chooses hosts, or returns nil if the job does not fit in free.
//
// Every choice is "the first host with room". Taking away slots that a
// placement does not use therefore never changes it, which is what lets a
// backfilled job leave the plan as it was.
func (sh *shape) place(free, sizes []int) []hold {
	if sh.tiers != nil {
		return sh.placeTiers(free, sizes)
	}
	total := 0
	for host := range free {
		room := sh.room(free[host], sizes[host])
		if room >= sh.ranks { // ranks talk fastest within one host
			return []hold{sh.hold(host, sh.ranks, sizes)}
		}
		total += room
	}
	if total < sh.ranks {
		return nil
	}
	var holds []hold
	for host, left := 0, sh.ranks; left > 0; host++ {
		if n := min(left, sh.room(free[host], sizes[host])); n > 0 {
			holds, left = append(holds, sh.hold(host, n, sizes)), left-n
		}
	}
	return holds
}

func (sh *shape) placeTiers(free, sizes []int) []hold {
	if sh.hosts == 0 || sh.hosts > len(free) {
		return nil
	}
	taken := make([]bool, len(free))
	holds := make([]hold, 0, sh.hosts)
	for _, t := range sh.tiers {
		for host := 0; t.hosts > 0; host++ {
			if host == len(free) {
				return nil
			}
			if !taken[host] && sh.room(free[host], sizes[host]) >= t.ranks {
				taken[host], holds = true, append(holds, sh.hold(host, t.ranks, sizes))
				t.hosts--
			}
		}
	}
	return holds
}

func (sh *shape) hold(host, ranks int, sizes []int) hold {
	if sh.fill {
		ranks = sizes[host] / sh.threads
	}
	if sh.exclusive {
		return hold{host, ranks, sizes[host]}
	}
	return hold{host, ranks, ranks * sh.threads}
}

// Fits returns an error that names the cure if a request could not run even
// with every host usable and idle.
func Fits(r Request, hosts []Host) error {
	sizes, largest, total := make([]int, len(hosts)), 0, 0
	sh := shape{request: r}
	threads := max(1, r.Threads)
	for i, h := range hosts {
		sizes[i], largest, total = h.Slots, max(largest, h.Slots), total+h.Slots/threads
	}
	switch sh.resolve(sizes); {
	case sh.possible:
		return nil
	case largest == 0:
		return errors.New("the cluster has no slots; list its hosts in the host file")
	case threads > largest:
		return fmt.Errorf("the largest host has %s; ask for at most that many threads", count(largest, "slot"))
	case r.Nodes > len(hosts):
		return fmt.Errorf("the cluster has %s; ask for at most that many nodes", count(len(hosts), "host"))
	case r.Ranks > total && threads > 1:
		return fmt.Errorf("the cluster holds %s of %d threads; ask for fewer ranks or threads", count(total, "rank"), threads)
	case r.Ranks > total:
		return fmt.Errorf("the cluster has %s; ask for at most that many ranks", count(total, "slot"))
	}
	return fmt.Errorf("the cluster's %s, with up to %s each, cannot hold that many ranks a node; change nodes or ranks per node, or give ranks alone",
		count(len(hosts), "host"), count(largest, "slot"))
}

func count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}
