package config

import (
	"strings"
	"testing"
	"time"
)

type sample struct {
	Name    string
	Wait    Duration
	Limit   Size
	Section struct{ Port int }
}

func TestDecode(t *testing.T) {
	var got sample
	err := Decode("f", "NAME = 'a'\nwait = 90\nlimit = '2 GiB'\n[section]\nport = 1", &got)
	if err != nil || got.Name != "a" || got.Wait != Duration(90*time.Second) || got.Limit != 2<<30 || got.Section.Port != 1 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDecodeNamesTheLine(t *testing.T) {
	for source, want := range map[string]string{
		"name = 'a'\n# nmae = 1\nnmae = 'b'":   `f:3: unknown key "nmae"`,
		"[section]\n\nprot = 1":                `f:3: unknown key "section.prot"`,
		"\nname = 3":                           "f:2: name: incompatible types",
		"\n\nwait = '5x'":                      "f:3: not a duration",
		"name = 'a'\nname 'b'":                 "f:2: ",
		"name = 'a'\nNAME = 'b'":               "name is given twice",
		"\nname = " + strings.Repeat("[", 1e5): "f:2: nested more than 32 deep",
		strings.Repeat("a.", 1e5) + "a = 1":    "f:1: nested more than 32 deep",
	} {
		if err := Decode("f", source, &sample{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", source, err, want)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for word, want := range map[string]time.Duration{
		"10": 10 * time.Second, "7d": 7 * day, "01:30:00": 90 * time.Minute, "1H 30m": 90 * time.Minute,
		"2-00:00:01": 2*day + time.Second, "0.5": 500 * time.Millisecond, "20ms": 20 * time.Millisecond,
		"-5": 0, "ten": 0, "0": 0, "": 0, "10:00": 0, "1e9": 0, "99999d": 0,
	} {
		if got, err := ParseDuration(word); got != want || (err != nil) != (want == 0) {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", word, got, err, want)
		}
	}
}

func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"10", "1h30m", "3-01:02:03", "0.25s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, word string) {
		d, err := ParseDuration(word)
		if err != nil || d < time.Millisecond {
			return
		}
		if again, err := ParseDuration(FormatDuration(d)); err != nil || (again-d).Abs() > time.Millisecond {
			t.Errorf("%q is %v, but %q is %v (%v)", word, d, FormatDuration(d), again, err)
		}
	})
}
