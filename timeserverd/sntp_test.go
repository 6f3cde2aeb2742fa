package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"spoolkit/internal/lab"
)

func TestSNTP(t *testing.T) {
	chronyd, ntpdig := lab.NeedProgram(t, "chronyd"), lab.NeedProgram(t, "ntpdig")
	c := newCluster(t, 3, "ntp = ':123'")
	h := c.Hosts[0]
	program, err := os.ReadFile(chronyd) // it may lie where the host cannot see it
	lab.Must(t, err)
	lab.Must(t, os.WriteFile(c.Dir+"/chronyd", program, 0o755))
	// Neither may set the clock: one has -Q, and both run as an ordinary user.
	out, err := h.Command("ada", c.Dir+"/chronyd", "-Q", "-u", "ada", "-t", "25", "server node1 iburst minpoll -4 maxpoll -4").CombinedOutput()
	if err != nil || !regexp.MustCompile(`System clock wrong by -?0\.\d+ seconds`).Match(out) {
		t.Errorf("chronyd: %v\n%s", err, out)
	}
	if out := h.Run("ada", ntpdig, "--json", "node2"); !strings.Contains(out, `"stratum":10`) {
		t.Errorf("ntpdig: %s", out)
	}
}
