package hostlist

import (
	"fmt"
	"strings"
	"testing"
)

func show(hosts []Host) string {
	var words []string
	for _, h := range hosts {
		words = append(words, strings.TrimRight(fmt.Sprintf("%s/%d/%s/%s", h.Login(), h.Slots, h.Addr, h.Group), "/"))
	}
	return strings.Join(words, " ")
}

func TestParse(t *testing.T) {
	for source, want := range map[string]string{
		"a\n\n# c\nB:2 # d":                     "a/0 b/2",
		"a slots=2 max-slots=8\nb max_slots=3":  "a/2 b/3",
		"a:2 ifhn=10.0.0.1\nb NCPUS = 4\nc : 2": "a/2/10.0.0.1 b/4 c/2",
		"a\nb\nA\nb:3":                          "a/2 b/4",
		"ada@a:2":                               "ada@a/2",
		"fe80::1\n[::2]:4\n::3 slots=2":         "fe80::1/0 ::2/4 ::3/2",
		"n[01-02,7]:2":                          "n01/2 n02/2 n7/2",
		"r[1-2]n[9-10],x":                       "r1n9/0 r1n10/0 r2n9/0 r2n10/0 x/0",
		"a\n[east]\nb":                          "a/0 b/0//east",
	} {
		if hosts, err := Parse("f", source); err != nil || show(hosts) != want {
			t.Errorf("%q: got %q (%v), want %q", source, show(hosts), err, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for source, want := range map[string]string{
		"# none":              "f: no hosts",
		"a\nb:0":              "f:2: slot count",
		"a cores=2":           "unknown option",
		"a 4":                 "write host:4",
		"-oProxyCommand":      "not a host's name",
		"a;b":                 "not a host's name",
		"n[3-1]":              "not a range",
		"n[1-2":               "closing bracket",
		"n[1-9999]x[1-99999]": "more than 65536",
	} {
		if _, err := Parse("f", source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", source, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("ada@n[01-03,7]:2 ifhn=a\n[g]\n[::1]:2 # c")
	f.Fuzz(func(t *testing.T, source string) {
		hosts, _ := Parse("f", source)
		for _, host := range hosts {
			if again, err := Parse("f", host.Login()); err != nil || again[0].Login() != host.Login() {
				t.Errorf("%q does not read back: %v, %v", host.Login(), again, err)
			}
		}
	})
}
