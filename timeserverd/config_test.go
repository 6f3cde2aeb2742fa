package main

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"spoolkit/internal/lab"
)

func TestSettingsAsPeopleSaveThem(t *testing.T) {
	const clean = "node = 'b'\npeers = ['a', 'b', 'c']\nntp = ':123'\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	lab.Must(t, err)
	file := filepath.Join(t.TempDir(), "settings")
	load := func(source string) setup {
		lab.Must(t, os.WriteFile(file, []byte(source), 0o600))
		s, err := loadFile(file, true)
		lab.Must(t, err)
		s.Peers = nil // as typed
		return s
	}
	want := load(clean)
	for _, source := range []string{
		wide, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", " \r\n\r\n"), strings.ToUpper(clean), strings.TrimSpace(clean),
		"node = ' b '\npeers = ['a, b', ' c']\nntp = '123'",
	} {
		if got := load(source); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v, want %+v", source, got, want)
		}
	}
}

func TestSampleShowsTheDefaults(t *testing.T) {
	sample, err := os.ReadFile(lab.Source("etc/timeserverd.toml"))
	lab.Must(t, err)
	file := filepath.Join(t.TempDir(), "settings")
	defaults, err := loadFile(file, false)
	lab.Must(t, err)
	lab.Must(t, os.WriteFile(file, regexp.MustCompile(`(?m)^#(\w)`).ReplaceAll(sample, []byte("$1")), 0o600))
	s, err := loadFile(file, true)
	lab.Must(t, err)
	if s.Listen != defaults.Listen || s.Port != defaults.Port || s.Key != defaults.Key || s.State != defaults.State || len(s.peers) != 3 {
		t.Errorf("the sample gives %+v, and no file %+v", s, defaults)
	}
}

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"", "3737", ":1", "node1", "::1", "[::1]:80", "[fe80::1%eth0]", "a:b", "a b", "::%[0", "[\r0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, word string) {
		if once, err := address(word, timePort); err == nil {
			if twice, err := address(once, ntpPort); twice != once {
				t.Errorf("%q gives %q, and that gives %q, %v", word, once, twice, err)
			}
		}
	})
}
