package job

import (
	"errors"
	"strconv"
	"strings"

	"spoolkit/internal/text"
)

func (v value) sweep(parameters []string) (axes []Axis, err error) {
	table, _ := v.raw.(map[string]any)
	if len(table) == 0 {
		return nil, errors.New("not a table of parameters; write it like { n = [100, 200] }")
	}
	for _, name := range parameters {
		if key := strings.ToLower(name); key == "login" || key == "password" {
			return nil, misplaced(key)
		}
		axis, err := value{table[name]}.axis(name)
		if err != nil {
			return nil, badKey(name, "%v", err)
		}
		axes = append(axes, axis)
	}
	return axes, nil
}

var errAxis = errors.New(`a parameter of a sweep is a list or a range; write [100, 200], "1..100" or { from = 0, to = 1, step = 0.1 }`)

// axis takes a list, "FROM..TO", "FROM..TO..STEP" or { from, to, step }.
func (v value) axis(name string) (Axis, error) {
	bounds := []string{"", "", "1"}
	switch raw := v.raw.(type) {
	case []any:
		list, err := v.words()
		if err != nil {
			return Axis{}, errAxis
		}
		return Axis{Name: name, List: list}, nil
	case string:
		copy(bounds, strings.SplitN(raw, "..", 3))
	case map[string]any:
		for key, bound := range raw {
			place, ok := map[string]int{"from": 0, "to": 1, "step": 2}[strings.ToLower(key)]
			if !ok {
				return Axis{}, errAxis
			}
			bounds[place] = value{bound}.number()
		}
	}
	r, err := newRange(bounds[0], bounds[1], bounds[2])
	return Axis{Name: name, Ranges: []Range{r}}, err
}

var decimal = text.Pattern(`^\s*(-?)(\d{1,18})(?:\.(\d{1,17}))?\s*$`)

// newRange returns the numbers from one bound up or down to the other, both
// included. A first bound with leading zeros sets the width of all.
func newRange(from, to, step string) (Range, error) {
	var r Range
	var parts [3][]string
	for i, word := range []string{from, to, step} {
		if parts[i] = decimal().FindStringSubmatch(word); parts[i] == nil {
			return r, errAxis
		}
		r.Decimals = max(r.Decimals, len(parts[i][3]))
	}
	var scaled [3]int64
	for i, m := range parts {
		digits := m[2] + m[3] + strings.Repeat("0", r.Decimals-len(m[3]))
		if len(digits) > 18 {
			return r, errors.New("a range's numbers have more than 18 digits; list the values instead")
		}
		scaled[i], _ = strconv.ParseInt(m[1]+digits, 10, 64) // 18 digits fit
	}
	if whole := parts[0][2]; len(whole) > 1 && whole[0] == '0' {
		r.Width = len(whole) + r.Decimals
	}
	r.From, r.Step = scaled[0], scaled[2]
	span := scaled[1] - r.From
	if r.Step == 0 || span > 0 && r.Step < 0 {
		return r, errors.New("a range's step leads nowhere; make it more than 0")
	} else if span < 0 && r.Step > 0 {
		r.Step = -r.Step
	}
	r.Count = int(min(span/r.Step, MaxPoints) + 1) // too many stays too many
	return r, nil
}
