package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"spoolkit/internal/config"
	"spoolkit/internal/text"
)

const (
	slurm = "#SBATCH"
	pbs   = "#PBS"

	maxIgnored     = 64   // options listed in the log
	maxArrayPieces = 1000 // indexes and ranges between commas
)

// dialect returns the directive that starts a line, or "".
func dialect(s string) string {
	for _, prefix := range []string{slurm, pbs} {
		if rest, ok := strings.CutPrefix(s, prefix); ok && strings.IndexAny(rest, " \t") == 0 {
			return prefix
		}
	}
	return ""
}

// script is a job script being read.
type script struct {
	File
	number int // of the current line
}

func parseScript(source string, lines []line) (File, *Error) {
	s := script{File: File{lines: map[string]int{"program": lines[0].number}}}
	s.Script = strings.TrimLeftFunc(source, unicode.IsSpace)
	// Both Slurm and PBS stop reading options at the first command.
	header := slices.IndexFunc(lines, func(l line) bool { return !l.comment() })
	if header < 0 {
		return File{}, lines[len(lines)-1].fault("the script has no command; add one after its options")
	}
	// A script written for both says the same thing twice.
	forSlurm := slices.ContainsFunc(lines[:header], func(l line) bool { return dialect(l.text) == slurm })
	for i, l := range lines {
		switch prefix := dialect(l.text); {
		case prefix == "":
		case i > header:
			s.ignore(prefix + " lines after the first command")
		case prefix == pbs && forSlurm:
			s.ignore("#PBS lines beside #SBATCH lines")
		default:
			s.number = l.number
			if err := s.directive(prefix, l.text[len(prefix):]); err != nil {
				return File{}, l.fault(err.Error())
			}
		}
	}
	s.settleSize()
	return s.File, nil
}

// settleSize fills in what Slurm and PBS assume of a size given in part.
func (s *script) settleSize() {
	if s.Ranks > 0 {
		return
	}
	if s.Threads > 0 {
		s.PerNode = cmp.Or(s.PerNode, 1)
	}
	if s.PerNode > 0 {
		s.Nodes = cmp.Or(s.Nodes, 1)
		s.Ranks = s.Nodes * s.PerNode
	}
	s.lines["ranks"] = cmp.Or(s.lines["nodes"], s.lines["ranks_per_node"], s.lines["threads"])
}

func (s *script) ignore(option string) {
	if len(s.Ignored) < maxIgnored && len(option) <= maxName && !slices.Contains(s.Ignored, option) {
		s.Ignored = append(s.Ignored, option)
	}
}

// directive applies the options of one line: --name=value, --name value, -x value and -xvalue.
func (s *script) directive(prefix, rest string) error {
	words, err := split(rest, true)
	for err == nil && len(words) > 0 {
		var option, argument string
		word := []rune(words[0])
		if len(word) < 2 || word[0] != '-' {
			return errors.New("a word here is no option; start options with - or --, and comments with #")
		} else if word[1] == '-' {
			option, argument, _ = strings.Cut(words[0], "=")
		} else {
			option, argument = string(word[:2]), strings.TrimPrefix(string(word[2:]), "=")
		}
		words = words[1:]
		if argument == "" && len(words) > 0 && !strings.HasPrefix(words[0], "-") {
			argument, words = words[0], words[1:]
		}
		if prefix == slurm {
			err = s.slurmOption(option, argument)
		} else {
			err = s.pbsOption(option, argument)
		}
	}
	return err
}

func (s *script) slurmOption(option, argument string) error {
	switch option {
	case "-N", "--nodes":
		least, _, _ := strings.Cut(argument, "-")
		return s.setCount("nodes", &s.Nodes, least)
	case "-n", "--ntasks", "--tasks":
		return s.setCount("ranks", &s.Ranks, argument)
	case "--ntasks-per-node", "--tasks-per-node":
		return s.setCount("ranks_per_node", &s.PerNode, argument)
	case "-c", "--cpus-per-task":
		return s.setCount("threads", &s.Threads, argument)
	case "-t", "--time":
		return s.setTimeout(option, slurmTime(argument))
	case "-J", "--job-name", "--job":
		return s.setTitle(argument)
	case "-a", "--array":
		return s.setArray(argument)
	}
	s.ignore(option)
	return nil
}

func (s *script) pbsOption(option, argument string) error {
	switch option {
	case "-N":
		return s.setTitle(argument)
	case "-J", "-t":
		return s.setArray(argument)
	case "-l":
		for resource := range strings.SplitSeq(argument, ",") {
			if err := s.pbsResource(resource); err != nil {
				return err
			}
		}
	default:
		s.ignore(option)
	}
	return nil
}

func (s *script) pbsResource(resource string) error {
	switch name, amount, _ := strings.Cut(resource, "="); strings.ToLower(name) {
	case "walltime":
		return s.setTimeout("-l walltime", inUnits(amount, "s", "ms", "hms"))
	case "procs":
		return s.setCount("ranks", &s.Ranks, amount)
	case "ncpus":
		return s.setCount("threads", &s.Threads, amount)
	case "nodes", "select":
		return s.pbsChunks(strings.ToLower(name), amount)
	case "":
	default:
		s.ignore("-l " + name)
	}
	return nil
}

// pbsChunks reads Torque's nodes=N:ppn=M, or PBS Pro's select=N:ncpus=C:mpiprocs=M.
func (s *script) pbsChunks(kind, amount string) (err error) {
	if strings.Contains(amount, "+") {
		return errors.New("nodes of several kinds cannot be asked for; give one count, as in nodes=2:ppn=4")
	}
	parts := strings.Split(amount, ":")
	if strings.Contains(parts[0], "=") {
		parts = slices.Insert(parts, 0, "1")
	}
	err = s.setCount("nodes", &s.Nodes, parts[0])
	s.PerNode = 1
	var cpus int
	for _, part := range parts[1:] {
		switch name, n, _ := strings.Cut(part, "="); strings.ToLower(name) {
		case "ppn", "mpiprocs":
			err = cmp.Or(err, s.setCount("ranks_per_node", &s.PerNode, n))
		case "ompthreads":
			err = cmp.Or(err, s.setCount("threads", &s.Threads, n))
		case "ncpus":
			err = cmp.Or(err, s.setCount("threads", &cpus, n))
		default:
			s.ignore("-l " + kind + ":" + name)
		}
	}
	if err != nil {
		return err
	}
	if s.Threads == 0 && cpus/s.PerNode > 1 {
		s.Threads = cpus / s.PerNode
	}
	if kind == "select" && s.PerNode == 1 && s.Threads <= 1 { // chunks of one core go wherever there is room
		s.Ranks, s.Nodes, s.PerNode, s.lines["ranks"] = s.Nodes, 0, 0, s.number
	}
	return nil
}

func (s *script) setCount(key string, field *int, word string) error {
	n, err := strconv.Atoi(word)
	if err != nil || n < 1 || n > MaxRanks {
		return fmt.Errorf("the count of %s is not a whole number from 1 to %d; write it like 4", strings.ReplaceAll(key, "_", " "), MaxRanks)
	}
	*field, s.lines[key] = n, s.number
	return nil
}

func (s *script) setTitle(title string) error {
	if title == "" || len(title) > maxName {
		return fmt.Errorf("the job's name is missing or too long; give one of at most %d bytes", maxName)
	}
	s.Title = title
	return nil
}

var noLimit = text.Pattern(`^(0+[dhms])+$`)

// setTimeout takes a sum such as 1h30m. Every job has a timeout, so a request
// for none is ignored.
func (s *script) setTimeout(option, sum string) error {
	var timeout time.Duration
	var err error
	if noLimit().MatchString(sum) {
		s.ignore(option + " with no limit")
	} else if timeout, err = config.ParseDuration(sum); err != nil {
		return errors.New("the time limit is not a length of time; write it like 01:30:00")
	}
	s.Timeout, s.lines["timeout"] = timeout, s.number
	return nil
}

// slurmTime turns M, M:S, H:M:S, D-H, D-H:M or D-H:M:S into a sum, or "".
func slurmTime(word string) string {
	if strings.EqualFold(word, "unlimited") || strings.EqualFold(word, "infinite") {
		return "0s"
	}
	if days, rest, ok := strings.Cut(word, "-"); ok {
		return inUnits(days+":"+rest, "", "dh", "dhm", "dhms")
	}
	return inUnits(word, "m", "ms", "hms")
}

// inUnits turns numbers between colons into a sum, or "". There is a layout,
// a unit for each number, for each count of numbers.
func inUnits(word string, layouts ...string) (sum string) {
	numbers := strings.Split(word, ":")
	if len(numbers) > len(layouts) {
		return ""
	}
	for i, unit := range layouts[len(numbers)-1] {
		if _, err := strconv.ParseUint(numbers[i], 10, 32); err != nil {
			return ""
		}
		sum += numbers[i] + string(unit)
	}
	return sum
}

var arrayPiece = text.Pattern(`^(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?$`)

// setArray reads indexes such as 0-15:4,20%2.
func (s *script) setArray(indexes string) error {
	indexes, _, throttled := strings.Cut(indexes, "%")
	if throttled {
		s.ignore("the array's % limit")
	}
	wrong := fmt.Errorf("an array is up to %d indexes or rising ranges; write it like 1-100 or 0-15:4,20", maxArrayPieces)
	axis := Axis{Name: "index"}
	for piece := range strings.SplitSeq(indexes, ",") {
		m := arrayPiece().FindStringSubmatch(piece)
		if m == nil || len(axis.Ranges) == maxArrayPieces {
			return wrong
		}
		r, err := newRange(m[1], cmp.Or(m[2], m[1]), cmp.Or(m[3], "1"))
		if err != nil || r.Step < 0 {
			return wrong
		}
		r.Width = 0
		axis.Ranges = append(axis.Ranges, r)
	}
	slices.SortFunc(axis.Ranges, func(a, b Range) int { return cmp.Compare(a.From, b.From) })
	for i, r := range axis.Ranges[1:] {
		if before := axis.Ranges[i]; r.From <= before.at(before.Count-1) {
			return errors.New("the array's ranges overlap; give each index once")
		}
	}
	s.Sweep, s.lines["sweep"] = []Axis{axis}, s.number
	return nil
}
