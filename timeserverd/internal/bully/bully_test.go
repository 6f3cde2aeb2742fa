package bully

import "testing"

func TestHighestLiveNodeWins(t *testing.T) {
	voters := []string{"a", "b", "c"}
	low, high := New("a"), New("b")
	for _, e := range []*Election{low, high} {
		e.Follow(0, "c", []string{"a", "b"})
		if e.Wins(Timeout-1, voters) || e.Wins(Timeout, voters) {
			t.Errorf("%s wins with no majority calling", e.self)
		}
	}
	low.Called(Timeout, "b")
	high.Called(Timeout, "a")
	if low.Wins(Timeout, voters) || !high.Wins(Timeout, voters) {
		t.Error("b does not win first")
	}
	if !low.Wins(Timeout+deference, voters) {
		t.Error("a waits for ever for a node that does not take over")
	}
	if Usurper("b", []string{"a"}, voters) != "" || Usurper("a", []string{"b", "c"}, voters) != "c" {
		t.Error("the lead does not go to the highest heir")
	}
}
