package config

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"spoolkit/internal/text"
)

// The messages never quote the value, which may be a misplaced password.
var (
	errDuration = errors.New("not a duration; try 90 (seconds), 5m, 1h30m, 7d or 01:30:00")
	errSize     = errors.New("not a size; try 500M or 10G")
)

const (
	day = 24 * time.Hour
	// MaxDuration is the longest that ParseDuration reads.
	MaxDuration = 10 * 365 * day
)

// Duration is a positive length of time, as ParseDuration reads it.
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(word []byte) error {
	parsed, err := ParseDuration(string(word))
	*d = Duration(parsed)
	return err
}

var (
	clockForm = text.Pattern(`^(?:(\d+)-)?(\d+):([0-5]?\d):([0-5]?\d)$`)
	unitForm  = text.Pattern(`^(\d+(?:\.\d+)?) *(ms|s|m|h|d) *`)
	plainForm = text.Pattern(`^\d+(\.\d+)?$`)
	units     = map[string]time.Duration{"ms": time.Millisecond, "s": time.Second, "m": time.Minute, "h": time.Hour, "d": day}
)

// ParseDuration reads a number of seconds, a sum such as 1h30m or 7d, or
// [DAYS-]HH:MM:SS. It refuses zero and more than ten years.
func ParseDuration(word string) (time.Duration, error) {
	word = strings.ToLower(strings.TrimSpace(word))
	if m := clockForm().FindStringSubmatch(word); m != nil {
		word = "0" + m[1] + "d" + m[2] + "h" + m[3] + "m" + m[4] + "s"
	} else if plainForm().MatchString(word) {
		word += "s"
	}
	var sum float64
	for word != "" {
		m := unitForm().FindStringSubmatch(word)
		if m == nil {
			return 0, errDuration
		}
		count, _ := strconv.ParseFloat(m[1], 64) // an overflow gives +Inf, refused below
		sum += count * float64(units[m[2]])
		word = word[len(m[0]):]
	}
	if sum < 1 || sum > float64(MaxDuration) {
		return 0, errDuration
	}
	return time.Duration(sum), nil
}

// FormatDuration writes d to the millisecond, as ParseDuration reads it.
func FormatDuration(d time.Duration) string {
	var out string
	for _, unit := range []string{"d", "h", "m"} {
		if count := d / units[unit]; count > 0 {
			out += strconv.FormatInt(int64(count), 10) + unit
			d %= units[unit]
		}
	}
	if d > 0 || out == "" {
		out += strconv.FormatFloat(float64(d.Milliseconds())/1000, 'f', -1, 64) + "s"
	}
	return out
}

// Size is a positive number of bytes, with an optional K, M, G or T for
// powers of 1024.
type Size int64

var sizeForm = text.Pattern(`^(\d+(?:\.\d+)?) *(?:([kmgt])i?)?b?$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(word []byte) error {
	m := sizeForm().FindStringSubmatch(strings.ToLower(strings.TrimSpace(string(word))))
	if m == nil {
		return errSize
	}
	count, _ := strconv.ParseFloat(m[1], 64) // an overflow gives +Inf, refused below
	count *= float64(int64(1) << (10 * strings.Index(" kmgt", m[2])))
	if count < 1 || count > 1<<60 {
		return errSize
	}
	*s = Size(count)
	return nil
}

func (s Size) String() string {
	for _, unit := range []string{" bytes", " KiB", " MiB", " GiB"} {
		if s%1024 != 0 {
			return strconv.FormatInt(int64(s), 10) + unit
		}
		s /= 1024
	}
	return strconv.FormatInt(int64(s), 10) + " TiB"
}
