// Package clock agrees on the time among nodes whose clocks may be wrong. It
// reads no clock itself.
//
// The agreed clock runs on the node's monotonic clock, and is moved only as
// far as a majority of all the voters' wall clocks pull it. When every voter
// is heard, that is their median. When some are not, a wrong clock still
// cannot move it, since the missing ones count as content.
package clock

import (
	"slices"
	"time"
)

// maxAge is how long a reading keeps its vote.
const maxAge = time.Second

// Now is one reading of a node's two clocks.
type Now struct {
	Mono time.Duration // never steps; its origin is arbitrary
	Wall int64         // nanoseconds since 1970
}

// Agreed is one node's estimate of the cluster's clock. Its zero value knows
// no time, and so takes the earliest that a majority allows.
type Agreed struct {
	offset   int64 // from the monotonic clock
	readings map[string]reading
}

type reading struct {
	offset int64
	at     time.Duration
}

// At returns the agreed time.
func (a *Agreed) At(now Now) int64 { return a.offset + int64(now.Mono) }

// Known reports whether the agreed time has been set.
func (a *Agreed) Known() bool { return a.offset != 0 }

// Follow sets the agreed time to the leader's.
func (a *Agreed) Follow(now Now, agreed int64) { a.offset = agreed - int64(now.Mono) }

// Observe records that a voter's clock showed wall at some moment between
// asked and now. Its offset moves only if that contradicts it, so quick
// answers sharpen the estimate and slow ones leave it alone.
func (a *Agreed) Observe(now Now, voter string, asked time.Duration, wall int64) {
	if a.readings == nil {
		a.readings = map[string]reading{}
	}
	r, known := a.readings[voter]
	if !known {
		r.offset = now.Wall - int64(now.Mono)
	}
	a.readings[voter] = reading{clamp(r.offset, wall-int64(now.Mono), wall-int64(asked)), now.Mono}
}

// Vote moves the agreed time to where the voters' clocks allow it. It reports
// false, and moves nothing, unless a majority has been heard lately.
func (a *Agreed) Vote(now Now, voters []string) bool {
	offsets := make([]int64, 0, 8)
	for _, voter := range voters {
		if r, known := a.readings[voter]; known && now.Mono-r.at <= maxAge {
			offsets = append(offsets, r.offset)
		}
	}
	majority := len(voters)/2 + 1
	if len(offsets) < majority {
		return false
	}
	slices.Sort(offsets)
	a.offset = clamp(a.offset, offsets[len(offsets)-majority], offsets[majority-1])
	return true
}

func clamp(x, low, high int64) int64 { return min(max(x, low), high) }
