package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"spoolkit/castd/internal/cast"
	"spoolkit/castd/internal/tree"
	"spoolkit/internal/text"
)

// screen is standard error: notices, and on a terminal a progress bar below them.
type screen struct {
	out      io.Writer
	progress *mpb.Progress
	bar      *mpb.Bar
}

func newScreen(out io.Writer) *screen { return &screen{out: out} }

func (s *screen) notice(line string) {
	out := s.out
	if s.progress != nil {
		out = s.progress
	}
	fmt.Fprintln(out, "castd:", text.Printable(line))
}

// startBar returns the function that moves the bar, or nil if there is none.
func (s *screen) startBar(size int64) func(int64) {
	if file, ok := s.out.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) || size == 0 {
		return nil
	}
	s.progress = mpb.New(mpb.WithOutput(s.out))
	s.bar = s.progress.AddBar(0,
		mpb.PrependDecorators(decor.CountersKibiByte("% .1f of % .1f")),
		mpb.AppendDecorators(decor.AverageSpeed(decor.SizeB1024(0), "% .1f"), decor.Name("  "),
			decor.AverageETA(decor.ET_STYLE_GO), decor.Name(" left")))
	s.bar.SetTotal(size, false) // it stays while the hosts sync
	return s.bar.SetCurrent
}

func (s *screen) endBar() {
	if s.progress != nil {
		s.bar.Abort(true)
		s.progress.Wait()
		s.progress = nil
	}
}

func printVerdicts(out io.Writer, verdicts []cast.Verdict, asJSON bool) error {
	type row struct {
		Host     string  `json:"host"`
		OK       bool    `json:"ok"`
		Error    string  `json:"error,omitempty"`
		Via      string  `json:"via"`
		Received int64   `json:"received"`
		Seconds  float64 `json:"seconds"`
	}
	rows := []row{}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, v := range verdicts {
		r := row{Host: v.Host.Name, OK: v.Err == nil, Via: "daemon", Received: v.Received, Seconds: seconds(v.Took)}
		if v.SSH {
			r.Via = "ssh"
		}
		if v.Err != nil {
			r.Error = v.Err.Error()
		}
		if asJSON {
			rows = append(rows, r)
		} else if r.OK {
			fmt.Fprintf(table, "%s\tok\t%s in %.2f s, by %s\n", r.Host, bytesText(r.Received), r.Seconds, r.Via)
		} else {
			fmt.Fprintf(table, "%s\tfailed\t%s\n", r.Host, text.Printable(r.Error))
		}
	}
	if asJSON {
		return printJSON(out, rows)
	}
	return table.Flush()
}

func printPlan(out io.Writer, options cast.Options, asJSON bool) error {
	type row struct {
		Host    string             `json:"host"`
		Group   string             `json:"group,omitempty"`
		Parents [tree.Lanes]string `json:"parents"`
		feeds   []string
	}
	plan, size := cast.Plan(options.Hosts), options.Source.Size
	summary := struct {
		Bytes   int64   `json:"bytes"`
		Chunk   int     `json:"chunk"`
		Depth   int     `json:"depth"`
		Seconds float64 `json:"seconds"`
		OneCopy float64 `json:"one_copy_seconds"`
		Hosts   []row   `json:"hosts"`
	}{size, plan.ChunkSize(size, options.Rate), plan.Depth(), plan.Predict(size, options.Rate),
		float64(size) / options.Rate, make([]row, len(options.Hosts))}
	for i, parents := range plan.Parents() {
		r := &summary.Hosts[i]
		r.Host, r.Group = options.Hosts[i].Name, options.Hosts[i].Group
		for lane, parent := range parents {
			if r.Parents[lane] = "(source)"; parent != tree.Source {
				r.Parents[lane] = options.Hosts[parent].Name
				summary.Hosts[parent].feeds = append(summary.Hosts[parent].feeds, r.Host)
			}
		}
	}
	if asJSON {
		return printJSON(out, summary)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "HOST\tGROUP\tEVEN CHUNKS FROM\tODD CHUNKS FROM\tFEEDS")
	for _, r := range summary.Hosts {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", r.Host, cmp.Or(r.Group, "-"), r.Parents[0], r.Parents[1], cmp.Or(strings.Join(r.feeds, " "), "-"))
	}
	fmt.Fprintf(table, "\n%s in chunks of %s, over at most %d links.\nPredicted at %g Mbit/s: %.3f s, against %.3f s for the bare bytes on one link.\n",
		bytesText(size), bytesText(int64(summary.Chunk)), summary.Depth, options.Rate*8/1e6, summary.Seconds, summary.OneCopy)
	return table.Flush()
}

func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

func bytesText(size int64) string {
	if size < 1024 {
		return fmt.Sprint(size, " B")
	}
	return fmt.Sprintf("% .1f", decor.SizeB1024(size))
}
