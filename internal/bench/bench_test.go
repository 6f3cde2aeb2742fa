package bench

import (
	"strings"
	"testing"

	"spoolkit/internal/lab"
)

func TestRows(t *testing.T) {
	var order string
	steady := func(name string, value float64) Contender {
		return Contender{Name: name, Run: func(lab.T) float64 {
			order += name
			value++
			return value
		}}
	}
	rows := []Row{
		{Name: "race", Run: func(b *B) {
			got := b.Compare(3, "ms", steady("a", 0), steady("b", 6), Contender{Name: "absent", Run: func(t lab.T) float64 {
				t.Skipf("no such peer")
				return 0
			}})
			b.AtMost("a / b", got["a"].Median()/got["b"].Median(), 0.5, "×")
			b.AtLeast("b", got["b"].Median(), 9, "ms")
			b.AtLeast("a / absent", got["a"].Median()/got["absent"].Median(), 1, "×")
		}},
		{Name: "wrong", Run: func(b *B) { b.Fatalf("bad copy") }},
	}
	var out strings.Builder
	if status := run([]string{"r*"}, &out, rows); status != 0 || order != "abbaab" {
		t.Errorf("status %d, order %s", status, order)
	}
	got := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{
		"a 2 ms 1 to 3, n=3 b 8 ms 7 to 9, n=3 4 × a absent skipped: no such peer",
		"a / b 0.25 × target: at most 0.5 met b 8 ms target: at least 9 MISSED a / absent not measured",
		"targets: 1 met, 1 missed",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in:\n%s", want, &out)
		}
	}
	if status := run([]string{"wrong"}, &out, rows); status != 1 || !strings.Contains(out.String(), "FAILED: bad copy") {
		t.Errorf("a wrong result gave status %d:\n%s", status, &out)
	}
}

func TestQuantile(t *testing.T) {
	for q, want := range map[float64]float64{0: 1, 0.5: 2.5, 1: 10} {
		if got := (Sample{10, 2, 1, 3}).Quantile(q); got != want {
			t.Errorf("quantile %v: got %v, want %v", q, got, want)
		}
	}
}
