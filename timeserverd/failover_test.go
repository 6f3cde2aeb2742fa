package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"spoolkit/internal/clusterkey"
	"spoolkit/internal/lab"
	"spoolkit/internal/service"
)

func TestOpenConnectionOutlivesReplicas(t *testing.T) {
	c, h := newLocalCluster(t)
	served, hangUp := c.listen(h)
	for range 2 {
		old := c.awaitWhole(3)
		lab.Must(t, h.Signal(old.PID, syscall.SIGKILL))
		served()
		lab.WaitFor(t, "a new process to lead", func() bool { return c.awaitWhole(3).PID != old.PID })
	}

	frozen := c.awaitWhole(3)
	lab.Must(t, h.Signal(frozen.PID, syscall.SIGSTOP))
	served()
	lab.Must(t, h.Signal(frozen.PID, syscall.SIGCONT))

	lab.Must(t, h.Signal(c.awaitWhole(3).PID, syscall.SIGHUP))
	c.awaitStatus(h, "a hand-over", func(s clusterStatus) bool { return s.Leader == "replica2" && s.Replicas[0].PID == frozen.PID })
	served()
	if c.run(h, "migrate", "replica1"); c.awaitWhole(3).Node != "replica1" {
		t.Error("replica1 does not lead")
	}
	c.run(h, "member", "add", "replica4")
	c.awaitWhole(4)
	c.run(h, "member", "remove", "replica1")
	c.awaitWhole(3)
	served()
	hangUp()

	c.refuses(c.command(h), service.TryAgain, "already runs in "+c.Home("ada")+"/clock, as process")
	before := c.run(h, "ask", "now")
	if c.stop(h); len(h.Processes()) > 0 {
		t.Errorf("left running: %v", h.Processes())
	}
	c.start(h)
	if leader := c.awaitWhole(3).Node; leader != "replica2" {
		t.Errorf("after a restart %s leads", leader)
	} else if after := c.run(h, "ask", "now"); after <= before {
		t.Errorf("after a restart %s follows %s", after, before)
	}
	c.signalParent(h, syscall.SIGKILL)
	lab.WaitFor(t, "the replicas to follow their parent", func() bool { return len(h.Processes()) == 0 })
}

func TestMinorityRefuses(t *testing.T) {
	c := newCluster(t, 3, "")
	leader := c.Hosts[2]
	served, _ := c.listen(c.Hosts[0])
	l, err := dialLine(leader)
	lab.Must(t, err)
	defer l.Close()

	leader.Cut()
	if answer, err := l.ask("now"); !strings.HasPrefix(answer, "error: no majority") {
		t.Errorf("alone, the old leader answers %q, %v", answer, err)
	}
	served()
	// The first address is silent, and the second refuses.
	c.Hosts[0].Run("ada", c.program, "ask", "date", "node2", "node1:9", "node1")
	c.refuses(c.command(c.Hosts[0], "member", "remove", "node1"), service.BadInput, "no majority would be alive")

	leader.Restore()
	for _, h := range c.Hosts {
		c.awaitStatus(h, h.Name+" to name the leader", func(s clusterStatus) bool { return s.Leader == leader.Name })
	}
	lab.WaitFor(t, "the same connection to serve again", func() bool {
		answer, err := l.ask("year")
		return err == nil && len(answer) == 4
	})
}

func TestLostDiskHasNoVote(t *testing.T) {
	c := newCluster(t, 3, "")
	survivor, absent, wiped := c.Hosts[0], c.Hosts[1], c.Hosts[2]
	c.run(survivor, "keep", "add", "mark", "--on", "node0", "--", "sleep", "1000")
	c.stop(absent)
	c.stop(wiped)
	db := wiped.Path(c.Disk + "/state/paxos.db")
	lab.Must(t, os.WriteFile(db, []byte(strings.Repeat("damaged ", 8192)), 0o600))
	c.refuses(c.command(wiped), service.Unavailable, "move this node's paxos.db away")
	lab.Must(t, os.Remove(db))
	c.start(wiped)
	lab.WaitFor(t, "the new disk to be taught", func() bool { return strings.Contains(c.parents[wiped].Log(), "this disk is new") })
	c.refuses(c.command(survivor, "ask", "now"), service.Unavailable, "no majority")

	c.start(absent)
	c.awaitWhole(3)
	c.stop(absent)
	if list := c.run(wiped, "keep", "list"); !strings.Contains(list, "sleep 1000") {
		t.Errorf("the table is lost:\n%s", list)
	}
}

func TestMembersChange(t *testing.T) {
	c := newCluster(t, 4, "")
	first, joiner := c.Hosts[0], c.Hosts[3]
	c.start(joiner)
	joiner.WaitForPort(3737)
	served, _ := c.listen(joiner)
	served() // with no vote

	c.run(first, "member", "add", "node3")
	c.awaitWhole(4)
	c.run(first, "migrate", "node3")
	c.run(first, "member", "remove", "node2")
	c.Hosts[2].Kill()
	c.Hosts[1].Kill()
	served()
	if s := c.status(joiner); len(s.Replicas) != 3 || s.Replicas[1].Role != "down" {
		t.Errorf("status: %+v", s)
	}
	c.refuses(c.command(first, "migrate", "node2"), service.BadInput, "node2 is not a member")
}

func TestOnlyTheKeyAdministers(t *testing.T) {
	c := newCluster(t, 3, "")
	h := c.Hosts[0]
	h.Run("ada", c.program, "-c", c.options[1], "ask", "now")
	c.refuses(h.Command("ada", c.program, "-c", c.options[1], "keep", "add", "x", "--", "true"), service.Denied, "may not read")

	l, err := dialLine(h)
	lab.Must(t, err)
	defer l.Close()
	if answer, err := l.ask("keep add x -- true"); !strings.HasPrefix(answer, "error: unknown word") {
		t.Errorf("the time port answers %q, %v", answer, err)
	}

	_, err = clusterkey.Create(filepath.Join(c.Dir, "other.key"))
	lab.Must(t, err)
	other := filepath.Join(c.Dir, "other.toml")
	lab.Must(t, os.WriteFile(other, []byte("peers = ['node[0-2]']\nkey = 'other.key'"), 0o644))
	c.refuses(h.Command("root", c.program, "-c", other, "keep", "add", "x", "--", "true"), service.Denied, "a different cluster key")
	if list := c.run(h, "keep", "list", "--json"); list != "[]" {
		t.Errorf("the table holds %s", list)
	}
}
