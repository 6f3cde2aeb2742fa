package clock

import (
	"testing"
	"time"
)

func TestMajorityMovesTheClock(t *testing.T) {
	const year = 365 * 24 * time.Hour
	var a Agreed
	now := Now{Wall: int64(57 * year)}
	for _, step := range []struct {
		what   string
		errors map[string]time.Duration // of the clocks that are heard
		want   time.Duration
	}{
		{"the median wins", map[string]time.Duration{"a": year, "b": time.Second, "c": 0}, time.Second},
		{"one of two that are heard cannot move it", map[string]time.Duration{"a": year, "b": time.Second}, time.Second},
		{"nor can it move it back", map[string]time.Duration{"a": -year, "b": time.Second}, time.Second},
		{"a majority can", map[string]time.Duration{"a": -time.Hour, "b": -time.Hour}, -time.Hour},
		{"a minority has no vote", map[string]time.Duration{"c": year}, -time.Hour},
	} {
		now.Mono, now.Wall = now.Mono+2*maxAge, now.Wall+int64(2*maxAge)
		for voter, off := range step.errors {
			a.Observe(now, voter, now.Mono, now.Wall+int64(off))
		}
		voted := a.Vote(now, []string{"a", "b", "c"})
		if got := time.Duration(a.At(now) - now.Wall); got != step.want || voted != (len(step.errors) > 1) {
			t.Errorf("%s: off by %v, voted %v", step.what, got, voted)
		}
	}
}
