package main

import (
	"os"
	"strings"
	"testing"

	"spoolkit/internal/lab"
)

func TestUnit(t *testing.T) {
	c := newLab(t, lab.Options{Systemd: true}, "root")
	h := c.Hosts[0]
	write := func(path, content string) { lab.Must(t, os.WriteFile(h.Path(path), []byte(content), 0o644)) }
	h.Run("root", "install", c.program, "/usr/bin/timeserverd")
	h.Run("root", "mkdir", "-p", "/etc/spoolkit")
	for from, to := range map[string]string{"systemd/timeserverd.service": "/lib/systemd/system/timeserverd.service", "etc/timeserverd.toml": defaultFile} {
		content, err := os.ReadFile(lab.Source(from))
		lab.Must(t, err)
		write(to, strings.Replace(string(content), "WatchdogSec=30", "WatchdogSec=9", 1))
	}
	h.Run("root", "systemctl", "daemon-reload")
	c.refuses(h.Command("root", "systemctl", "start", "timeserverd"), 1, "failed") // it has no key
	c.run(h, "keygen")
	h.Run("root", "systemctl", "start", "timeserverd")
	h.Run("ada", "timeserverd", "ask", "now")
	show := func(property string) string {
		return h.Run("root", "systemctl", "show", "--value", "-p", property, "timeserverd")
	}
	lab.WaitFor(t, "the status line", func() bool { return show("StatusText") == "node0 leads; 1 of 1 members are up" })
	pid, patted := show("MainPID"), show("WatchdogTimestampMonotonic")
	if lab.WaitFor(t, "the watchdog", func() bool { return show("WatchdogTimestampMonotonic") != patted }); show("MainPID") != pid {
		t.Error("the watchdog has restarted it")
	}

	// The sandbox leaves room for the fence, and for a change of user.
	c.run(h, "keep", "add", "probe", "--user", "ada", "--", "sh", "-c", "echo $(id -un) $(cat /proc/1/comm) >/tmp/probe; exec sleep 1000")
	lab.WaitFor(t, "the command's word", func() bool {
		said, _ := os.ReadFile(h.Path("/tmp/probe"))
		return string(said) == "ada timeserverd\n"
	})
	c.run(h, "keep", "add", "self", "--", "sh", "-c", "echo $USER $HOME >/tmp/self; exec sleep 1000")
	lab.WaitFor(t, "the daemon's user and home", func() bool {
		said, _ := os.ReadFile(h.Path("/tmp/self"))
		return string(said) == "root "+c.Home("root")+"\n"
	})
	before := c.kept("probe")

	served, hangUp := c.listen(h)
	write(defaultFile, "listen = ':4000'\n")
	h.Run("root", "systemctl", "reload", "timeserverd")
	h.WaitForPort(4000)
	write(defaultFile, "lsten = ':5000'\n")
	c.refuses(h.Command("root", "systemctl", "reload", "timeserverd"), 1, "failed")
	h.Run("ada", "timeserverd", "ask", "now", ":4000")
	served()
	hangUp()
	write(defaultFile, "")
	if after := c.kept("probe"); after.PID != before.PID {
		t.Errorf("a reload took %+v to %+v", before, after)
	}

	h.Run("root", "systemctl", "restart", "timeserverd")
	lab.WaitFor(t, "the command to run again", func() bool { return c.kept("probe").State == "running" })
	if after := c.kept("probe"); after.LastExit != "SIGTERM" || after.Epoch <= before.Epoch {
		t.Errorf("a restart took %+v to %+v", before, after)
	}
}
