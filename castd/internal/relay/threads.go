package relay

import (
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// threads keeps a receiver on one processor for as long as that is plenty.
// With more, each chunk wakes a second thread to pass between two goroutines,
// which takes a tenth more time from the host's real work.
var threads threadGovernor

type threadGovernor struct {
	mu     sync.Mutex
	at     time.Time
	used   time.Duration // by this process, until then
	single bool
}

// adjust judges by the load since it last did. Call it often during a transfer.
func (g *threadGovernor) adjust() {
	const window, idle, busy = 50 * time.Millisecond, 0.25, 0.5
	g.mu.Lock()
	defer g.mu.Unlock()
	var usage unix.Rusage
	if time.Since(g.at) < window || unix.Getrusage(unix.RUSAGE_SELF, &usage) != nil {
		return
	}
	used := time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	load := float64(used-g.used) / float64(time.Since(g.at))
	g.at, g.used = time.Now(), used
	if g.single && load > busy {
		g.single = false
		runtime.SetDefaultGOMAXPROCS()
	} else if !g.single && load < idle {
		g.single = true
		runtime.GOMAXPROCS(1)
	}
}
