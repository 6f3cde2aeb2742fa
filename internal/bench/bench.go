// Package bench measures a daemon beside its peers, and prints the figures
// beside their targets. Each daemon's benchmark is a main package below this one:
//
//	func main() {
//		bench.Main(bench.Row{Name: "burst", Title: "1,000 trivial jobs", Run: func(b *bench.B) {
//			rates := b.Compare(5, "jobs/s",
//				bench.Contender{Name: "spoold", Run: spooldBurst},
//				bench.Contender{Name: "tsp", Run: tspBurst})
//			b.AtLeast("spoold / tsp", rates["spoold"].Median()/rates["tsp"].Median(), 1.5, "×")
//		}})
//	}
//
// A wrong result fails the run, through Fatalf. A missed target is only marked.
package bench

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"time"

	"spoolkit/internal/lab"
)

// Row is one experiment, which can be run alone.
type Row struct {
	Name  string // one word, to choose it by
	Title string
	Run   func(*B)
}

// Contender is one of the programs that a row compares.
type Contender struct {
	Name   string
	Rounds int // if not 0, a limit for a slow one
	// Run measures once, and checks the result. Its cleanups run before the
	// next contender starts. If it skips, the row goes on without it.
	Run func(lab.T) float64
}

// B is a row in progress. Its cleanups run when the row ends.
type B struct {
	lab.T
	*session
}

type session struct {
	out         io.Writer
	rounds      int
	only        string
	met, missed int
}

// Main runs the rows that the command line names, or all of them, and exits.
func Main(rows ...Row) { os.Exit(run(os.Args[1:], os.Stdout, rows)) }

func run(args []string, out io.Writer, rows []Row) (status int) {
	s := &session{out: out}
	flags := flag.NewFlagSet("bench [FLAGS] [ROW or PATTERN...]", flag.ContinueOnError)
	list := flags.Bool("list", false, "list the rows")
	flags.IntVar(&s.rounds, "rounds", 0, "run this many rounds, whatever the row asks")
	flags.StringVar(&s.only, "only", "", "run only these contenders, separated by commas")
	if flags.Parse(args) != nil {
		return 2
	}
	rows, err := choose(rows, flags.Args())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 2
	}
	if *list {
		for _, row := range rows {
			fmt.Fprintf(out, "%-14s %s\n", row.Name, row.Title)
		}
		return 0
	}
	fmt.Fprintln(out, machine())
	for _, row := range rows {
		fmt.Fprintf(out, "\n%s: %s\n", row.Name, row.Title)
		if err := lab.Run(func(t lab.T) { row.Run(&B{t, s}) }); errors.Is(err, lab.ErrSkipped) {
			fmt.Fprintf(out, "  %v\n", err)
		} else if err != nil {
			fmt.Fprintf(out, "  FAILED: %v\n", err)
			status = 1
		}
	}
	fmt.Fprintf(out, "\ntargets: %d met, %d missed\n", s.met, s.missed)
	return status
}

func choose(rows []Row, patterns []string) ([]Row, error) {
	if len(patterns) == 0 {
		return rows, nil
	}
	var chosen []Row
	for _, pattern := range patterns {
		before := len(chosen)
		for _, row := range rows {
			if matches, _ := path.Match(pattern, row.Name); matches {
				chosen = append(chosen, row)
			}
		}
		if len(chosen) == before {
			return nil, fmt.Errorf("no row matches %q; try -list", pattern)
		}
	}
	return chosen, nil
}

func machine() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	_, model, _ := strings.Cut(string(info), "model name")
	model, _, _ = strings.Cut(strings.TrimLeft(model, "\t :"), "\n")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return fmt.Sprintf("%d cores of %s %s, Linux %s, %s",
		runtime.NumCPU(), runtime.GOARCH, model, strings.TrimSpace(string(kernel)), runtime.Version())
}

// Compare runs the contenders in turn, round after round, so that a change in
// the machine's load falls on all alike. It prints each one's figures and its
// ratio to the first, and returns the samples by name.
func (b *B) Compare(rounds int, unit string, contenders ...Contender) map[string]Sample {
	if b.rounds > 0 {
		rounds = b.rounds
	}
	contenders = slices.DeleteFunc(slices.Clone(contenders), func(c Contender) bool { return !b.Wants(c.Name) })
	samples, skipped := map[string]Sample{}, map[string]error{}
	for round := range rounds {
		for i := range contenders {
			c := contenders[(i+round)%len(contenders)] // none always goes first
			if skipped[c.Name] != nil || c.Rounds > 0 && round >= c.Rounds {
				continue
			}
			err := lab.Run(func(t lab.T) { samples[c.Name] = append(samples[c.Name], c.Run(t)) })
			if errors.Is(err, lab.ErrSkipped) {
				skipped[c.Name] = err
			} else if err != nil {
				b.Fatalf("%s: %v", c.Name, err)
			}
		}
	}
	for i, c := range contenders {
		if skipped[c.Name] != nil {
			b.line(c.Name, skipped[c.Name].Error())
			continue
		}
		text, first := samples[c.Name].describe(unit), contenders[0].Name
		if ratio := samples[c.Name].Median() / samples[first].Median(); i > 0 && !math.IsNaN(ratio) {
			text = fmt.Sprintf("%-52s %s × %s", text, number(ratio), first)
		}
		b.line(c.Name, text)
	}
	return samples
}

// Wants reports whether the command line leaves a contender in. Compare asks
// by itself; a row may ask in order to save a costly set-up.
func (b *B) Wants(contender string) bool {
	return b.only == "" || slices.Contains(strings.Split(b.only, ","), contender)
}

// Report prints a figure that has no contender: one value, or several of one thing.
func (b *B) Report(what, unit string, values ...float64) { b.line(what, Sample(values).describe(unit)) }

// AtLeast prints a figure beside the target that it should reach.
func (b *B) AtLeast(what string, value, target float64, unit string) {
	b.judge(what, value, value >= target, "at least "+number(target), unit)
}

// AtMost prints a figure beside the target that it should not pass.
func (b *B) AtMost(what string, value, target float64, unit string) {
	b.judge(what, value, value <= target, "at most "+number(target), unit)
}

func (b *B) judge(what string, value float64, met bool, target, unit string) {
	verdict := "met"
	switch {
	case math.IsNaN(value):
		b.line(what, "not measured")
		return
	case met:
		b.met++
	default:
		b.missed++
		verdict = "MISSED"
	}
	b.line(what, fmt.Sprintf("%-52s %s", fmt.Sprintf("%9s %-7s target: %s", number(value), unit, target), verdict))
}

func (b *B) line(what, text string) { fmt.Fprintf(b.out, "  %-34s %s\n", what, text) }

// Milliseconds returns how long f takes.
func Milliseconds(f func()) float64 {
	start := time.Now()
	f()
	return time.Since(start).Seconds() * 1000
}
