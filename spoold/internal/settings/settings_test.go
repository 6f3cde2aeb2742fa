package settings

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"spoolkit/internal/lab"
	"spoolkit/spoold/internal/accounts"
)

func load(t *testing.T, source string) (c *Settings, dir string, err error) {
	dir = t.TempDir()
	lab.Must(t, os.WriteFile(dir+"/conf", []byte(source), 0o600))
	c, err = Source{File: dir + "/conf"}.Load()
	return c, dir, err
}

func TestSampleShowsOnlyKeysThatWork(t *testing.T) {
	sample, err := os.ReadFile(lab.Source("etc/spoold.toml"))
	lab.Must(t, err)
	c, _, err := load(t, strings.NewReplacer("\n# ", "\n# ", "\n#", "\n").Replace(string(sample)))
	if err != nil || c.In != systemSpool+"/in" || c.Database == nil || time.Duration(c.MaxTimeout) != 7*24*time.Hour {
		t.Fatalf("%v: %+v", err, c)
	}
}

func TestDefaults(t *testing.T) {
	c, dir, err := load(t, "out = 'results'\nmax_timeout = 600\npolicy = 'Fair'")
	if err != nil || c.Work != dir+"/results/.work" || c.Scripts || c.DefaultTimeout != c.MaxTimeout || c.Policy != "fair" {
		t.Fatalf("%v: %+v", err, c)
	}
}

func TestOriginal(t *testing.T) {
	c, dir, err := load(t, "a remark\nIN=/i/\nOUT = /o\nexe=/e\nMPDHOST=/h\nDB=si\nHOST=db\nUSER=u\nPASSWD=a=#b\nDB\\_NAME=n\n")
	if err != nil || c.In != "/i" || c.Work != "/e/.work" || c.State != dir+"/state" ||
		*c.Database != (accounts.Settings{Host: "db", Name: "n", User: "u", Password: "a=#b"}) {
		t.Fatalf("%v: %+v", err, c)
	}
}

func TestFaults(t *testing.T) {
	for source, want := range map[string]string{
		"\npolicy = 'best'":                       "conf:2: policy must be",
		"in = 'a'\nout = 'a/'":                    "conf:2: out is the same folder as in",
		"max_timeout = 5\ndefault_timeout = 6":    "conf:2: default_timeout is above",
		"IN=/i\nOUT=/o\nDB=NO":                    "EXE is missing",
		"IN=/i\nOUT /o":                           "conf:2: no = after the key",
		"IN=/i\nDB=perhaps":                       "conf:2: DB must be SI or NO",
		"IN=/i\nPASSWD=hunter2\nPASSWD=hunter2x":  "conf:3: PASSWD is given twice",
		"[database]\npassword = hunter2\nuser = ": "conf:2: ",
	} {
		if _, _, err := load(t, source); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q: got %v, want %s", source, err, want)
		}
	}
}

func FuzzOriginal(f *testing.F) {
	f.Add("IN=in\nOUT=/o\nEXE=/e\nMPDHOST=h\nDB=SI\nPASSWD=x\n")
	f.Fuzz(func(t *testing.T, source string) {
		c := Settings{State: "state", Policy: "fifo"}
		if c.readOriginal("/conf", source) == nil && c.complete("/conf", source) == nil &&
			(!filepath.IsAbs(c.In) || !filepath.IsAbs(c.Work) || c.In == c.Out) {
			t.Fatalf("%+v", c)
		}
	})
}
