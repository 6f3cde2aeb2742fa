package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"spoolkit/internal/lab"
)

func TestHostsOverSSH(t *testing.T) {
	c := newLab(t, lab.Options{Hosts: 4, SSH: true}, "ada")
	head, late := c.Hosts[0], c.Hosts[3]
	c.options = []string{"-d", "clock"}
	hosts := filepath.Join(c.Dir, "hosts")
	lab.Must(t, os.WriteFile(hosts, []byte("localhost:4\r\nNODE[1-3] slots=2\r\n"), 0o644))
	late.Kill()
	c.start(head, "--hosts", hosts)
	if leader := c.awaitWhole(3).Node; leader != "node2" {
		t.Fatalf("%s leads", leader)
	}
	served, hangUp := c.listen(head)

	// A node that dies is started again, and a host that comes late joins.
	old := c.awaitWhole(3)
	c.signal(c.Hosts[2], "timeserverd -c", syscall.SIGKILL)
	served()
	lab.WaitFor(t, "a new process to lead", func() bool { return c.awaitWhole(3).PID != old.PID })
	late.Boot()
	c.awaitWhole(4)

	// A lost connection restarts nothing.
	old, attendants := c.awaitWhole(4), func() []int { return processes(c.Hosts[2], c.Home("ada")+"/.cache") }
	lost := attendants()[0]
	lab.Must(t, c.Hosts[2].Signal(lost, syscall.SIGKILL))
	lab.WaitFor(t, "a new connection", func() bool { return len(attendants()) == 1 && attendants()[0] != lost })
	if served(); c.awaitWhole(4).PID != old.PID {
		t.Error("the node was restarted")
	}
	hangUp()

	// The cluster outlives the machine that started it, and the next run takes it over.
	head.Kill()
	c.Hosts[1].Run("ada", c.program, "ask", "now", "node0", "node2")
	head.Boot()
	c.start(head, "--hosts", hosts)
	lab.WaitFor(t, "new nodes", func() bool { return c.awaitWhole(4).PID != old.PID })
	lab.WaitFor(t, "every node to be attended", func() bool { return strings.Count(c.parents[head].Log(), "msg=running") >= 4 })
	c.stop(head)
	for _, h := range c.Hosts {
		lab.WaitFor(t, "the end of "+h.Name+"'s processes", func() bool { return len(h.Processes()) == 0 })
	}
}
