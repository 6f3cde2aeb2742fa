package control

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"spoolkit/internal/config"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/outbox"
)

const barWidth = 32

// Listing is the queue: running jobs, then waiting ones in their order.
type Listing struct {
	Slots   int      `json:"slots"` // on hosts that take jobs, and any in use elsewhere
	Used    int      `json:"used"`
	Running int      `json:"running"`
	Waiting int      `json:"waiting"`
	Notes   []string `json:"notes"` // why starts or intake are paused
	Jobs    []Item   `json:"jobs"`
	More    int      `json:"more"` // jobs that are not listed
}

// Item is a job in a listing. While it waits, its Reason says why.
type Item struct {
	outbox.Record
	Latest time.Time `json:"latest_start,omitzero"`
	// Of a sweep's points, these many have ended, and these many are running.
	PointsEnded   int `json:"points_ended,omitempty"`
	PointsRunning int `json:"points_running,omitempty"`
}

// Headline sums the listing up.
func (l *Listing) Headline() string {
	return fmt.Sprintf("%d of %d slots in use; %d running, %d waiting", l.Used, l.Slots, l.Running, l.Waiting)
}

// String returns the listing as a table. It shows no job's command.
func (l *Listing) String() string {
	width := min(barWidth, l.Slots)
	filled := (l.Used*width + l.Slots - 1) / max(1, l.Slots)
	var out strings.Builder
	fmt.Fprintf(&out, "[%s%s] %s\n", strings.Repeat("#", max(0, filled)), strings.Repeat(".", width-max(0, filled)), l.Headline())
	for _, note := range l.Notes {
		out.WriteString(text.Printable(note) + "\n")
	}
	if len(l.Jobs) > 0 {
		out.WriteString("\n")
		rows := [][]string{{"ID", "NAME", "USER", "STATE", "RANKS", "TIME", "LIMIT", "STARTS BY", "NOTE"}}
		for _, item := range l.Jobs {
			rows = append(rows, append(Cells(&item.Record), Clock(item.Latest), item.note()))
		}
		out.WriteString(Table(rows))
	}
	if l.More > 0 {
		fmt.Fprintf(&out, "and %d more\n", l.More)
	}
	return out.String()
}

func (i *Item) note() string {
	if i.Points == 0 || !i.Ended.IsZero() {
		return cmp.Or(i.Reason, i.Hosts)
	}
	note := fmt.Sprintf("%d of %d points ended, %d running", i.PointsEnded, i.Points, i.PointsRunning)
	return strings.TrimSuffix(note+"; "+i.Reason, "; ")
}

// Cells returns a job's id, name, user, state, ranks, time and limit.
func Cells(r *outbox.Record) []string {
	ranks, elapsed, limit := "-", "-", "-"
	if r.Ranks > 0 {
		ranks = strconv.Itoa(r.Ranks)
	}
	if took := time.Duration(r.Seconds * float64(time.Second)); !r.Started.IsZero() {
		if took > 10*time.Second || r.Ended.IsZero() {
			took = took.Truncate(time.Second)
		}
		elapsed = config.FormatDuration(took)
	}
	if r.Timeout > 0 {
		limit = r.Limit()
	}
	user := strings.TrimSuffix(r.User+"/"+r.Login, "/")
	return []string{strconv.FormatUint(r.ID, 10), r.Name, user, string(r.State), ranks, elapsed, limit}
}

// Clock returns a time with its date, unless that is today's.
func Clock(t time.Time) string {
	if t.IsZero() {
		return "-"
	} else if t = t.Local(); t.Format(time.DateOnly) == time.Now().Format(time.DateOnly) {
		return t.Format(time.TimeOnly)
	}
	return t.Format("2006-01-02 15:04")
}

// Table returns rows in aligned columns, with every cell made printable.
func Table(rows [][]string) string {
	var padded, out strings.Builder
	table := tabwriter.NewWriter(&padded, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = text.Printable(cell)
		}
		_, _ = io.WriteString(table, strings.Join(row, "\t")+"\n") // into memory
	}
	_ = table.Flush()
	for line := range strings.Lines(padded.String()) {
		out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return out.String()
}
