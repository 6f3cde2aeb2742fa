package schedule

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// world runs a scheduler, and checks each decision against its own books.
type world struct {
	*rapid.T
	s       *Scheduler
	hosts   []Host
	plain   bool // jobs give ranks and nothing else
	now     time.Duration
	lastID  uint64
	waiting map[Key]Request
	running map[Key]*run // end is when the job really ends
}

func newWorld(t *rapid.T, fair, plain bool) *world {
	hosts := cluster(rapid.SliceOfN(rapid.IntRange(1, 6), 1, 4).Draw(t, "slots")...)
	w := &world{T: t, s: New(fair), hosts: hosts, plain: plain, waiting: map[Key]Request{}, running: map[Key]*run{}}
	w.s.SetHosts(hosts)
	return w
}

func (w *world) draw(low, high int) int { return rapid.IntRange(low, high).Draw(w.T, "n") }

func (w *world) submit() {
	r := Request{Ranks: w.draw(0, 8), Timeout: time.Duration(w.draw(1, 30))}
	if !w.plain {
		r.Nodes, r.PerNode, r.Threads, r.Exclusive = max(0, w.draw(-3, 3)), max(0, w.draw(-6, 3)), max(0, w.draw(-2, 3)), w.draw(0, 5) == 5
	}
	if Fits(r, w.hosts) == nil {
		w.add(fmt.Sprint("user", w.draw(0, 2)), r, max(1, w.draw(-2, 3)))
	}
}

func (w *world) add(user string, r Request, points int) {
	w.lastID++
	w.s.Add(w.lastID, user, r, 0, points)
	for point := range points {
		w.waiting[Key{w.lastID, point}] = r
	}
}

// startOne lets the scheduler decide once. Jobs end at their timeouts or before.
func (w *world) startOne() (Key, bool) {
	start, ok := w.s.Next(w.now)
	if !ok {
		return Key{}, false
	}
	r, waited := w.waiting[start.Key]
	if !waited {
		w.Fatalf("%v started without waiting", start.Key)
	}
	delete(w.waiting, start.Key)
	w.running[start.Key] = &run{end: w.now + r.Timeout - time.Duration(w.draw(0, int(r.Timeout)-1)), shares: start.Shares}
	ranks, seen := 0, map[string]bool{}
	for _, share := range start.Shares {
		host := w.hosts[slices.IndexFunc(w.hosts, func(h Host) bool { return h.Name == share.Host })]
		if used := w.used(host.Name); !host.Usable || used > host.Slots || used != w.s.Used(host.Name) || seen[host.Name] {
			w.Fatalf("%v leaves %d slots in use on %v", start, used, host)
		}
		if share.Ranks < 1 || share.Slots < share.Ranks*max(1, r.Threads) || r.PerNode > 0 && share.Ranks > r.PerNode ||
			r.Exclusive && share.Slots != host.Slots {
			w.Fatalf("%+v got %v", r, share)
		}
		ranks, seen[host.Name] = ranks+share.Ranks, true
	}
	if r.Ranks > 0 && ranks != r.Ranks || r.Nodes > 0 && len(start.Shares) != r.Nodes {
		w.Fatalf("%+v got %v", r, start.Shares)
	}
	return start.Key, true
}

func (w *world) startAll() {
	for _, ok := w.startOne(); ok; _, ok = w.startOne() {
	}
}

func (w *world) used(host string) (slots int) {
	for _, r := range w.running {
		for _, share := range r.shares {
			if share.Host == host {
				slots += share.Slots
			}
		}
	}
	return slots
}

func (w *world) tick() {
	w.now++
	for key, r := range w.running {
		if r.end <= w.now {
			delete(w.running, key)
			w.s.Finish(key)
		}
	}
}

func TestNoSlotIsGivenTwiceAndEveryJobRuns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, false, false)
		whole := slices.Clone(w.hosts)
		for range 100 {
			switch host := &w.hosts[w.draw(0, len(w.hosts)-1)]; w.draw(0, 9) {
			case 6:
				host.Usable = !host.Usable
			case 7:
				host.Slots = w.draw(1, whole[slices.Index(w.hosts, *host)].Slots)
			case 8:
				w.s.SetFair(w.draw(0, 1) == 1)
			case 9:
				id := uint64(w.draw(0, int(w.lastID)))
				w.s.Remove(id)
				for point := range 3 {
					delete(w.waiting, Key{id, point})
				}
			default:
				w.submit()
			}
			w.s.SetHosts(w.hosts)
			w.startAll()
			w.s.Forecast(w.now, 5)
			w.tick()
		}
		w.hosts = whole
		w.s.SetHosts(whole)
		for w.startAll(); len(w.running) > 0; w.startAll() {
			w.tick()
		}
		if len(w.waiting)+len(w.s.shapes) > 0 {
			t.Fatalf("the hosts are idle, and %v wait", w.waiting)
		}
	})
}

func TestBackfillDelaysNoEarlierJob(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, false, false)
		for range 60 {
			w.submit()
			for {
				before := w.s.Forecast(w.now, LookAhead)
				key, ok := w.startOne()
				if !ok {
					break
				}
				after := w.s.Forecast(w.now, LookAhead)
				for i := 0; before[i].ID < key.ID; i++ {
					if after[i].Latest != before[i].Latest {
						t.Fatalf("starting %v moved %v to %v", key, before[i], after[i])
					}
				}
			}
			w.tick()
		}
	})
}

func TestJobsStartByTheirFirstForecast(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, false, true)
		latest := map[Key]time.Duration{}
		for ; w.now < 40 || len(w.waiting) > 0; w.tick() {
			if w.now < 40 {
				w.submit()
				for _, outlook := range w.s.Forecast(w.now, LookAhead) {
					if key := (Key{ID: outlook.ID}); latest[key] == 0 {
						latest[key] = outlook.Latest + 1
					}
				}
			}
			w.startAll()
			for key := range w.waiting {
				if promised, ok := latest[key]; ok && w.now+1 >= promised {
					t.Fatalf("%v still waits at %d", key, w.now)
				}
			}
		}
	})
}

func TestAFloodOfSmallJobsStarvesNoOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, rapid.Bool().Draw(t, "fair"), false)
		for range 5 {
			w.submit()
		}
		w.startAll()
		w.add("user0", Request{Timeout: 1}, 1)
		// Under the fair policy, each job ahead of it gives two other users a turn.
		wide, limit := Key{ID: w.lastID}, time.Duration(3*30*(len(w.waiting)+1))
		for ; ; w.tick() {
			if w.now > limit {
				t.Fatalf("the wide job still waits at %d", w.now)
			}
			w.add(fmt.Sprint("user", int(w.now%3)), Request{Ranks: 1, Timeout: 1 + w.now*7%30}, 2)
			if w.startAll(); w.running[wide] != nil {
				break
			}
		}
	})
}
