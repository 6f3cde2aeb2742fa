package job

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
)

// Axis is one parameter of a sweep. Its values are List or else Ranges.
type Axis struct {
	Name   string   `json:"name"`
	List   []string `json:"list,omitempty"`
	Ranges []Range  `json:"ranges,omitempty"`
}

// Range is Count evenly spaced numbers. From and Step count in units of the
// last decimal place, so that no value carries a rounding error.
type Range struct {
	From     int64 `json:"from"`
	Step     int64 `json:"step"`
	Count    int   `json:"count"`
	Decimals int   `json:"decimals,omitempty"`
	Width    int   `json:"width,omitempty"` // zeros pad a value to this many digits
}

func (r Range) at(i int) int64 { return r.From + int64(i)*r.Step }

func (r Range) value(i int) string {
	n, sign := r.at(i), ""
	if n < 0 {
		n, sign = -n, "-"
	}
	digits := fmt.Sprintf("%0*d", max(r.Width, r.Decimals+1), n)
	if r.Decimals == 0 {
		return sign + digits
	}
	point := len(digits) - r.Decimals
	return sign + digits[:point] + "." + digits[point:]
}

func (a Axis) count() int {
	n := len(a.List)
	for _, r := range a.Ranges {
		n += r.Count
	}
	return n
}

func (a Axis) value(i int) string {
	for _, r := range a.Ranges {
		if i < r.Count {
			return r.value(i)
		}
		i -= r.Count
	}
	return a.List[i]
}

// axes returns all that varies between points, the slowest first.
func (s Spec) axes() []Axis {
	axes := s.Sweep[:len(s.Sweep):len(s.Sweep)]
	if len(s.Sizes) > 0 {
		sizes := Axis{Name: "ranks"}
		for _, size := range s.Sizes {
			sizes.List = append(sizes.List, strconv.Itoa(size))
		}
		axes = append(axes, sizes)
	}
	if s.Repeat > 1 {
		axes = append(axes, Axis{Name: "run", Ranges: []Range{{From: 1, Step: 1, Count: s.Repeat}}})
	}
	return axes
}

// Points returns how many jobs a sweep, array or study makes, and 0 for a
// single job. The last parameter varies fastest; a study's sizes and then its
// repeats come after the parameters.
func (s Spec) Points() int {
	if len(s.Sweep) == 0 && len(s.Sizes) == 0 {
		return 0
	}
	n := max(1, len(s.Sizes)) * max(1, s.Repeat)
	for _, axis := range s.Sweep {
		n = min(n, MaxPoints+1) * axis.count() // too many stays too many, and cannot overflow
	}
	return n
}

// Columns names the parameters that tell points apart.
func (s Spec) Columns() []string {
	var names []string
	for _, axis := range s.axes() {
		names = append(names, axis.Name)
	}
	return names
}

// Values returns the parameters of point i, counted from 0, as Columns orders them.
func (s Spec) Values(i int) []string {
	axes := s.axes()
	values := make([]string, len(axes))
	for k := len(axes) - 1; k >= 0; k-- {
		n := axes[k].count()
		values[k] = axes[k].value(i % n)
		i /= n
	}
	return values
}

// Point returns point i, counted from 0, as a single job. A point with no size
// has one rank. A single job is its own only point.
func (s Spec) Point(i int) Spec {
	if s.Points() == 0 {
		return s
	}
	p := s
	p.Sweep, p.Sizes, p.Repeat = nil, nil, 0
	if len(s.Sizes) > 0 {
		p.Ranks = s.Sizes[i/max(1, s.Repeat)%len(s.Sizes)]
	} else if s.Ranks == 0 && s.Nodes == 0 {
		p.Ranks = 1
	}
	values := s.Values(i)
	if s.Script != "" {
		p.Env = s.Sweep[0].arrayEnv(values[0])
		maps.Copy(p.Env, s.Env)
		return p
	}
	var pairs []string
	for k, name := range s.Columns() {
		pairs = append(pairs, "{"+name+"}", values[k])
	}
	return p.rewritten(strings.NewReplacer(pairs...).Replace)
}

// rewritten returns a copy of s in which each text that may hold a {name} has
// passed through fill.
func (s Spec) rewritten(fill func(string) string) Spec {
	each := func(texts []string) (filled []string) {
		for _, t := range texts {
			filled = append(filled, fill(t))
		}
		return filled
	}
	s.Args, s.Inputs, s.Stdin, s.Env = each(s.Args), each(s.Inputs), fill(s.Stdin), maps.Clone(s.Env)
	for name, value := range s.Env {
		s.Env[name] = fill(value)
	}
	return s
}

// arrayEnv returns what Slurm and PBS tell the task of an array with this index.
func (a Axis) arrayEnv(index string) map[string]string {
	low, high, step := a.Ranges[0].From, int64(0), int64(1)
	for _, r := range a.Ranges {
		low, high = min(low, r.From), max(high, r.at(r.Count-1))
	}
	if len(a.Ranges) == 1 {
		step = a.Ranges[0].Step
	}
	return map[string]string{
		"SLURM_ARRAY_TASK_ID":    index,
		"SLURM_ARRAY_TASK_COUNT": strconv.Itoa(a.count()),
		"SLURM_ARRAY_TASK_MIN":   strconv.FormatInt(low, 10),
		"SLURM_ARRAY_TASK_MAX":   strconv.FormatInt(high, 10),
		"SLURM_ARRAY_TASK_STEP":  strconv.FormatInt(step, 10),
		"PBS_ARRAYID":            index,
		"PBS_ARRAY_INDEX":        index,
	}
}
