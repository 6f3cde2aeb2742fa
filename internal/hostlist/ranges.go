package hostlist

import (
	"fmt"
	"strconv"
	"strings"
)

var errTooMany = fmt.Errorf("more than %d hosts", MaxHosts)

const maxPattern = 4096

// splitOutsideBrackets splits a,b[1,2] into a and b[1,2].
func splitOutsideBrackets(word string) []string {
	inside := false
	return strings.FieldsFunc(word, func(r rune) bool {
		inside = r == '[' || inside && r != ']'
		return r == ',' && !inside
	})
}

// expand returns the names that a pattern such as r[1-2]n[01-03,7] stands
// for, refusing more than room of them.
func expand(pattern string, room int) ([]string, error) {
	if len(pattern) > maxPattern || strings.Count(pattern, "[") > 8 {
		return nil, fmt.Errorf("%.20q… is too long for a host or a range", pattern)
	}
	if room < 1 {
		return nil, errTooMany
	}
	prefix, rest, hasRange := strings.Cut(pattern, "[")
	if !hasRange {
		return []string{pattern}, nil
	}
	ranges, rest, closed := strings.Cut(rest, "]")
	if !closed {
		return nil, fmt.Errorf("%q lacks a closing bracket", pattern)
	}
	suffixes, err := expand(rest, room)
	if err != nil {
		return nil, err
	}
	var names []string
	for span := range strings.SplitSeq(ranges, ",") {
		from, to, isSpan := strings.Cut(span, "-")
		if !isSpan {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 32)
		last, errLast := strconv.ParseUint(to, 10, 32)
		if errFirst != nil || errLast != nil || last < first {
			return nil, fmt.Errorf("[%s] is not a range; try [01-16,20]", ranges)
		}
		for n := first; n <= last; n++ {
			if len(names)+len(suffixes) > room {
				return nil, errTooMany
			}
			for _, suffix := range suffixes {
				names = append(names, fmt.Sprintf("%s%0*d%s", prefix, len(from), n, suffix))
			}
		}
	}
	return names, nil
}
