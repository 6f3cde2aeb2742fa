// Package report sums up the points of a sweep or a scaling study, as a CSV
// table and as a plot.
package report

import (
	"encoding/csv"
	"io"
	"slices"
	"strconv"

	"spoolkit/internal/text"
	"spoolkit/spoold/internal/job"
)

// Row is how one point ended. There is one for each point, in order.
type Row struct {
	State   string
	Exit    *int    // nil if it has none
	Seconds float64 // 0 if it never ran
}

// timed reports whether the row says how long the work takes.
func (r Row) timed() bool { return r.State == "done" && r.Seconds > 0 }

// Table writes a line for each point, counted from 1. In a study, a point that
// is done also gets its speed-up and efficiency.
func Table(w io.Writer, spec job.Spec, rows []Row) error {
	results := []string{"state", "exit", "seconds"}
	st := newStudy(spec, rows)
	if len(spec.Sizes) > 0 {
		results = append(results, "speedup", "efficiency")
	}
	record := []string{"point"}
	for _, name := range spec.Columns() {
		if name == "point" || slices.Contains(results, name) {
			name = "{" + name + "}"
		}
		record = append(record, name)
	}
	out := csv.NewWriter(w)
	if err := out.Write(append(record, results...)); err != nil {
		return err
	}
	for i, row := range rows {
		record = append(record[:0], strconv.Itoa(i+1))
		for _, value := range spec.Values(i) {
			record = append(record, text.Cell(value))
		}
		exit := ""
		if row.Exit != nil {
			exit = strconv.Itoa(*row.Exit)
		}
		record = append(record, row.State, exit, positive(row.Seconds))
		if len(spec.Sizes) > 0 {
			speedup, efficiency := st.measure(i, row)
			record = append(record, positive(speedup), positive(efficiency))
		}
		if err := out.Write(record); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

// positive writes x to three places, and nothing for 0.
func positive(x float64) string {
	if x <= 0 {
		return ""
	}
	return strconv.FormatFloat(x, 'f', 3, 64)
}
