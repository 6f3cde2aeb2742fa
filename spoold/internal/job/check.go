package job

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"spoolkit/internal/text"
)

// Limits on what one job may ask for.
const (
	MaxPoints  = 1_000_000 // jobs in a sweep, array or study
	MaxRanks   = 1_000_000 // also nodes, ranks per node and threads
	MaxRetries = 100
	MaxAfter   = 1000 // dependencies
	MaxInputs  = 1000
	MaxAxes    = 32 // parameters of a sweep
	MaxSizes   = 64 // sizes in a study
	MaxRepeat  = 100
	MaxCurves  = 8 // combinations that a study may sweep

	maxName = 255
	maxWord = 128<<10 - maxName - 2 // Linux passes no longer argument or NAME=value
)

var (
	identifier  = text.Pattern(`^[A-Za-z_][A-Za-z0-9_]{0,254}$`)
	axisName    = text.Pattern(`^\pL[\pL\pN_-]{0,63}$`)
	placeholder = text.Pattern(`\{\pL[\pL\pN_-]{0,63}\}`)
)

// Check returns an *Error if s passes a limit or contradicts itself.
func (s Spec) Check() error {
	if fault := s.check(); fault != nil {
		return fault
	}
	return nil
}

func (s Spec) check() *Error {
	if fault := cmp.Or(s.checkProgram(), s.checkCounts(), s.checkSize(), s.checkTexts(), s.checkPoints()); fault != nil {
		return fault
	}
	return s.checkPlaceholders()
}

func (s Spec) checkProgram() *Error {
	switch {
	case s.Script != "" && s.Program != "":
		return badKey("program", "a job is a script or a program; give one")
	case s.Script != "":
		return nil
	case s.Program == "":
		return badKey("program", `no program is named; add one that is in EXE, as in program = "pi"`)
	case len(s.Program) > maxName:
		return badKey("program", "the program's name is longer than %d bytes; give the name of a file in EXE", maxName)
	case !filepath.IsLocal(s.Program) || filepath.Clean(s.Program) == ".":
		return badKey("program", "the program is outside EXE; put it there and give its name alone")
	}
	return nil
}

func (s Spec) checkCounts() *Error {
	for _, count := range []struct {
		key      string
		n, limit int
	}{
		{"ranks", s.Ranks, MaxRanks}, {"nodes", s.Nodes, MaxRanks}, {"ranks_per_node", s.PerNode, MaxRanks},
		{"threads", s.Threads, MaxRanks}, {"retries", s.Retries, MaxRetries}, {"repeat", s.Repeat, MaxRepeat},
		{"after", len(s.After), MaxAfter}, {"inputs", len(s.Inputs), MaxInputs}, {"sweep", len(s.Sweep), MaxAxes},
		{"ranks", len(s.Sizes), MaxSizes},
	} {
		if count.n < 0 {
			return badKey(count.key, "%s is negative; give a number up to %d", count.key, count.limit)
		} else if count.n > count.limit {
			return badKey(count.key, "%s is past its limit; give at most %d", count.key, count.limit)
		}
	}
	switch {
	case s.Timeout < 0 || s.Warn < 0:
		return badKey("timeout", "a length of time is negative; try 90s or 5m")
	case s.Timeout > 0 && s.Warn >= s.Timeout:
		return badKey("warn", "warn counts back from the timeout; make it shorter than the timeout")
	}
	return nil
}

func (s Spec) checkSize() *Error {
	sizes := s.Sizes
	if s.Ranks > 0 {
		sizes = []int{s.Ranks}
	}
	for _, ranks := range sizes {
		switch {
		case ranks < 1 || ranks > MaxRanks:
			return badKey("ranks", "each size of a study is a number from 1 to %d", MaxRanks)
		case ranks < s.Nodes:
			return badKey("nodes", "there are more nodes than ranks; give fewer nodes, or leave them out")
		case s.Nodes > 0 && s.PerNode > 0 && ranks > s.Nodes*s.PerNode:
			return badKey("ranks", "there are more ranks than nodes times ranks per node; leave out one of the three")
		}
	}
	return nil
}

// checkTexts refuses what JSON or execve would not carry unchanged.
func (s Spec) checkTexts() *Error {
	if !isText(s.Script) || len(s.Script) > text.MaxFile {
		return badKey("program", "the script is not UTF-8 text of at most 1 MiB; save it as such")
	}
	for _, group := range []struct {
		key   string
		texts []string
	}{
		{"program", []string{s.Program}}, {"args", s.Args}, {"stdin", []string{s.Stdin}}, {"inputs", s.Inputs},
		{"env", slices.Collect(maps.Values(s.Env))}, {"after", s.After}, {"the folder", []string{s.Dir}},
	} {
		if !allText(group.texts) {
			return badKey(group.key, "%s holds a NUL or bytes that are not UTF-8; use UTF-8 text", group.key)
		}
		if (group.key == "inputs" || group.key == "after") && slices.Contains(group.texts, "") {
			return badKey(group.key, "%s holds an empty name; remove it", group.key)
		}
	}
	for name := range s.Env {
		if !identifier().MatchString(name) || strings.HasPrefix(name, "SPOOLD_") {
			return badKey("env", "a variable's name is letters, digits and _, and starts with no digit and not with SPOOLD_; rename it")
		}
	}
	return nil
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

func allText(texts []string) bool {
	return !slices.ContainsFunc(texts, func(s string) bool { return !isText(s) })
}

func (s Spec) checkPoints() *Error {
	study := len(s.Sizes) * max(1, s.Repeat)
	switch {
	case s.Repeat > 0 && study == 0:
		return badKey("repeat", "repeat belongs to a scaling study; make ranks a list, as in ranks = [4]")
	case study > 0 && (s.Ranks > 0 || s.Script != ""):
		return badKey("ranks", "a scaling study is a program and a list of sizes; give no other size, and no script")
	case len(s.Sizes) <= MaxSizes && len(slices.Compact(slices.Sorted(slices.Values(s.Sizes)))) < len(s.Sizes):
		return badKey("ranks", "a size is listed twice; to run each size again, set repeat")
	case s.Script != "" && len(s.Sweep) > 0 && (len(s.Sweep) > 1 || len(s.Sweep[0].Ranges) == 0):
		return badKey("sweep", "a script can only be an array; use #SBATCH --array")
	case s.Points() > MaxPoints:
		return badKey("sweep", "there are more than %d points; split them among several files", MaxPoints)
	case study > 0 && s.Points() > study*MaxCurves:
		return badKey("sweep", "a scaling study plots at most %d combinations; split them among several files", MaxCurves)
	}
	seen := map[string]bool{}
	for _, axis := range s.axes() {
		switch {
		case !axisName().MatchString(axis.Name):
			return badKey("sweep", "a parameter's name is a letter and then up to 63 letters, digits, _ or -; rename it")
		case seen[axis.Name]:
			return badKey("sweep", "a parameter is named twice, or is called ranks or run in a scaling study; rename it")
		case axis.count() < 1:
			return badKey("sweep", "a parameter has no values; give it some, as in n = [100, 200]")
		case !allText(axis.List):
			return badKey("sweep", "a value holds a NUL or bytes that are not UTF-8; use UTF-8 text")
		}
		seen[axis.Name] = true
	}
	return nil
}

// checkPlaceholders bounds the size of the largest point, and catches a {name}
// that is misspelt. Other text in braces is the program's own.
func (s Spec) checkPlaceholders() *Error {
	widest, used := map[string]int{}, map[string]bool{}
	for _, axis := range s.axes() {
		widest["{"+axis.Name+"}"] = axis.width()
	}
	total, longest, stray := 0, 0, false
	s.rewritten(func(t string) string {
		size := len(t)
		if len(widest) > 0 {
			for _, name := range placeholder().FindAllString(t, -1) {
				width, known := widest[name]
				size += width
				used[name], stray = true, stray || !known
			}
		}
		total, longest = total+size, max(longest, size)
		return t
	})
	if longest > maxWord || total > text.MaxFile {
		return badKey("args", "one argument or variable passes 127 KiB, or all of them 1 MiB; put the data in a file")
	}
	for _, axis := range s.Sweep {
		switch {
		case used["{"+axis.Name+"}"] || s.Script != "":
		case slices.Contains(keys, strings.ToLower(axis.Name)):
			return badKey("sweep", "a sweep fills in {name} and changes no setting; move this key out of sweep, above any [table]")
		case stray:
			return badKey("sweep", "a parameter is never used, and a {name} matches no parameter; spell them alike")
		}
	}
	return nil
}

// width returns the length of the axis's longest value.
func (a Axis) width() (width int) {
	for _, value := range a.List {
		width = max(width, len(value))
	}
	for _, r := range a.Ranges {
		width = max(width, len(r.value(0)), len(r.value(r.Count-1)))
	}
	return width
}
