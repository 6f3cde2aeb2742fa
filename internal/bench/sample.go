package bench

import (
	"fmt"
	"math"
	"slices"
	"strconv"
)

// Sample is repeated measurements of one thing. The figures of an empty one,
// and so all ratios with them, are NaN, which prints as "not measured".
type Sample []float64

// Median returns the middle value.
func (s Sample) Median() float64 { return s.Quantile(0.5) }

// Quantile returns the value that the fraction q of the sample lies below.
func (s Sample) Quantile(q float64) float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s))
	at := q * float64(len(s)-1)
	below, above := sorted[int(at)], sorted[int(math.Ceil(at))]
	return below + (above-below)*(at-math.Floor(at))
}

func (s Sample) describe(unit string) string {
	if math.IsNaN(s.Median()) {
		return "not measured"
	}
	text := fmt.Sprintf("%9s %-7s", number(s.Median()), unit)
	if len(s) > 1 {
		text += fmt.Sprintf(" %s to %s, n=%d", number(slices.Min(s)), number(slices.Max(s)), len(s))
	}
	return text
}

// number gives three significant digits, or all of those before the point.
func number(x float64) string {
	if math.Abs(x) >= 999 {
		return strconv.FormatFloat(x, 'f', 0, 64)
	}
	return strconv.FormatFloat(x, 'g', 3, 64)
}
