package report

import (
	"slices"
	"strings"

	"spoolkit/spoold/internal/job"
)

// curve is the times of one combination of a study's parameters.
type curve struct {
	label   string
	seconds map[int]float64 // by size: the median of the runs that are done
}

// study is the times of a scaling study. Speed-up is measured against base,
// the smallest size that has any.
type study struct {
	spec   job.Spec
	runs   int // of each size
	curves []curve
	base   int
}

func newStudy(spec job.Spec, rows []Row) study {
	st := study{spec: spec, runs: max(1, spec.Repeat)}
	if len(spec.Sizes) == 0 {
		return st
	}
	for first := 0; first < len(rows); first += st.runs {
		if first%(st.runs*len(spec.Sizes)) == 0 {
			var settings []string
			for k, value := range spec.Values(first)[:len(spec.Sweep)] {
				settings = append(settings, spec.Sweep[k].Name+" = "+value)
			}
			st.curves = append(st.curves, curve{strings.Join(settings, ", "), map[int]float64{}})
		}
		var times []float64
		for _, row := range rows[first:min(first+st.runs, len(rows))] {
			if row.timed() {
				times = append(times, row.Seconds)
			}
		}
		if n := len(times); n > 0 {
			slices.Sort(times)
			c, size := st.locate(first)
			c.seconds[size] = (times[(n-1)/2] + times[n/2]) / 2
			if st.base == 0 || size < st.base {
				st.base = size
			}
		}
	}
	return st
}

func (st study) locate(point int) (c curve, size int) {
	sizes := st.spec.Sizes
	return st.curves[point/st.runs/len(sizes)], sizes[point/st.runs%len(sizes)]
}

// measure returns zeros for a point with no time, or nothing to compare it with.
func (st study) measure(point int, row Row) (speedup, efficiency float64) {
	if !row.timed() {
		return 0, 0
	}
	c, size := st.locate(point)
	speedup = c.seconds[st.base] / row.Seconds
	return speedup, speedup / st.ideal(size)
}

func (st study) ideal(size int) float64 { return float64(size) / float64(st.base) }

// speedup returns the median speed-up of a curve at a size, or 0.
func (st study) speedup(c curve, size int) float64 {
	if c.seconds[size] == 0 {
		return 0
	}
	return c.seconds[st.base] / c.seconds[size]
}
