package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"spoolkit/internal/lab"
	"spoolkit/internal/service"
)

// witness appends its epoch, node and user and the time to a file, without end.
const witness = `exec 9<> <(:)
while echo $TIMESERVERD_EPOCH $TIMESERVERD_NODE $UID $EPOCHREALTIME >>"$0"; do read -t 0.005 -u 9; done`

// sighting is a line that a witness wrote.
type sighting struct {
	epoch, uid int
	node, when string
}

// diary is the one file to which every run of a witness appends, so its order is that of time.
type diary struct {
	*testCluster
	path string
}

// keepWitness registers a witness. Options may end with a command that runs it.
func (c *testCluster) keepWitness(name string, options ...string) diary {
	d := diary{c, filepath.Join(c.Dir, name)}
	lab.Must(c.t, os.WriteFile(d.path, nil, 0o666))
	lab.Must(c.t, os.Chmod(d.path, 0o666))
	if !slices.Contains(options, "--") {
		options = append(options, "--")
	}
	c.run(c.Hosts[0], slices.Concat([]string{"keep", "add", name}, options, []string{"bash", "-c", witness, d.path})...)
	return d
}

// read returns the last line and the count of lines. It fails the test if a
// run wrote after a later one had, or if two nodes had one epoch.
func (d diary) read() (last sighting, lines int) {
	d.t.Helper()
	data, err := os.ReadFile(d.path)
	lab.Must(d.t, err)
	for line := range strings.Lines(string(data)) {
		var s sighting
		if _, err := fmt.Sscan(line, &s.epoch, &s.node, &s.uid, &s.when); err != nil {
			break // it is being written
		} else if s.epoch < last.epoch || s.epoch == last.epoch && s.node != last.node {
			d.t.Fatalf("two runs overlap: %+v, then %+v", last, s)
		}
		last, lines = s, lines+1
	}
	return last, lines
}

// await waits until a run that is later than an epoch has written for a while.
func (d diary) await(epoch int) (last sighting) {
	d.t.Helper()
	lab.WaitFor(d.t, fmt.Sprint("a run after epoch ", epoch), func() bool {
		last, _ = d.read()
		return last.epoch > epoch
	})
	_, goal := d.read()
	lab.WaitFor(d.t, "the run to go on", func() (enough bool) {
		var lines int
		last, lines = d.read()
		return lines > goal+20
	})
	return last
}

func (c *testCluster) kept(name string) kept {
	c.t.Helper()
	var list []kept
	lab.Must(c.t, json.Unmarshal([]byte(c.run(c.Hosts[0], "keep", "list", "--json")), &list))
	if i := slices.IndexFunc(list, func(k kept) bool { return k.Name == name }); i >= 0 {
		return list[i]
	}
	return kept{}
}

func TestKeptCommandNeverRunsTwice(t *testing.T) {
	t.Parallel()
	everything := func(c *testCluster, h *lab.Host, signal syscall.Signal) {
		c.signalParent(h, signal)
		for _, pid := range processes(h, "timeserverd ") {
			_ = h.Signal(pid, signal) // it may have died with another
		}
	}
	for name, fault := range map[string]func(c *testCluster, h *lab.Host) (heal func()){
		"daemon killed": func(c *testCluster, h *lab.Host) func() {
			c.signalParent(h, syscall.SIGKILL)
			return func() { c.start(h) }
		},
		"daemon, guards and inits stopped": func(c *testCluster, h *lab.Host) func() {
			everything(c, h, syscall.SIGSTOP)
			return func() { everything(c, h, syscall.SIGCONT) }
		},
		"partition": func(c *testCluster, h *lab.Host) func() {
			h.Cut()
			return h.Restore
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 3, "")
			// One is on the leader's node. The other is on a follower's, changes its user, and detaches.
			plain := c.keepWitness("plain", "--on", "node2,node1,node0")
			sly := c.keepWitness("sly", "--on", "node1,node0,node2", "--",
				"setpriv", "--reuid=1501", "--regid=1501", "--clear-groups", "setsid", "--fork", "env", "--ignore-signal")
			for _, d := range []diary{plain, sly} {
				c.awaitWhole(3)
				before := d.await(0)
				heal := fault(c, c.Host(before.node))
				after := d.await(before.epoch)
				if after.node == before.node {
					t.Errorf("it has not left %s", before.node)
				}
				heal()
			}
			c.awaitWhole(3)
			if plain.await(0).uid != 0 || sly.await(0).uid != lab.Users["ada"] {
				t.Error("a command runs as the wrong user")
			}
		})
	}
}

func TestShortFaultsDisturbNoCommand(t *testing.T) {
	c := newCluster(t, 3, "")
	leader := c.Hosts[2]
	d := c.keepWitness("steady", "--on", "node2,node1")
	first := d.await(0)
	served, _ := c.listen(c.Hosts[0])
	c.signal(leader, "timeserverd replica", syscall.SIGKILL)
	served()
	c.awaitWhole(3)
	c.run(leader, "migrate", "node0")
	c.signal(c.Hosts[0], "timeserverd replica", syscall.SIGHUP)
	lab.WaitFor(t, "a hand-over", func() bool { return c.awaitWhole(3).Node == leader.Name })
	if last := d.await(0); last.epoch != first.epoch {
		t.Errorf("changes of leader took it from %+v to %+v", first, last)
	}

	// A partition that is shorter than a lease may end a run, but never doubles one.
	leader.Cut()
	served()
	leader.Restore()
	for _, h := range c.Hosts {
		c.awaitStatus(h, h.Name+" to name the leader", func(s clusterStatus) bool { return s.Leader == leader.Name })
	}
	d.await(0)
}

func TestTableSurvivesEveryNode(t *testing.T) {
	c := newCluster(t, 3, "")
	d := c.keepWitness("lasting", "--user", "ada")
	c.run(c.Hosts[0], "keep", "add", "resting", "--", "sleep", "1000")
	c.run(c.Hosts[0], "keep", "stop", "resting")
	d.await(0)
	for _, h := range c.Hosts {
		h.Kill()
	}
	before, _ := d.read()
	for _, h := range c.Hosts {
		h.Boot()
		c.start(h)
	}
	after := d.await(before.epoch)
	if k := c.kept("resting"); after.uid != lab.Users["ada"] || k.State != "stopped" {
		t.Errorf("after the restart: %+v, %+v", after, k)
	}

	// A node that stops in order has its commands end in order, and move.
	h := c.Host(after.node)
	c.stop(h)
	d.await(after.epoch)
	c.start(h)
	if k := c.kept("lasting"); k.LastExit != "SIGTERM" || k.Node == h.Name {
		t.Errorf("after %s stopped: %+v", h.Name, k)
	}
}

func TestKeepAsOrdinaryUser(t *testing.T) {
	c, h := newLocalCluster(t)
	a, b := c.keepWitness("a", "--group", "pair"), c.keepWitness("b", "--group", "pair")
	first := b.await(0)
	lab.Must(t, h.Signal(c.kept("a").PID, syscall.SIGKILL))
	second := a.await(first.epoch)
	if k := c.kept("b"); b.await(first.epoch).epoch != second.epoch || second.node != first.node || k.LastExit != "a: SIGKILL" || k.Restarts != 1 {
		t.Errorf("the group went from %+v to %+v: %+v", first, second, k)
	} else if log := c.parents[h].Log(); !strings.Contains(log, "name=a exit=SIGKILL") {
		t.Errorf("the death is not logged:\n%s", log)
	}

	// The fence holds in a user namespace too.
	c.signal(h, "timeserverd init", syscall.SIGSTOP)
	c.signal(h, "timeserverd guard", syscall.SIGSTOP)
	a.await(second.epoch)

	if c.run(h, "keep", "move", "a", "replica1"); c.kept("b").Node != "replica1" {
		t.Errorf("b did not move with a: %+v", c.kept("b"))
	}
	if c.run(h, "keep", "stop", "pair"); processes(h, "bash") != nil {
		t.Error("keep stop returned while the group ran")
	}
	c.run(h, "keep", "start", "pair")
	if c.run(h, "keep", "remove", "a"); c.kept("a").Name != "" || c.kept("b").Name == "" {
		t.Error("keep remove did not remove a alone")
	}
	c.refuses(c.command(h, "keep", "add", "other", "--user", "bob", "--", "true"), 1, "only root can run a command as bob")
}

func TestFailingCommandMoves(t *testing.T) {
	c := newCluster(t, 3, "")
	h := c.Hosts[0]
	c.run(h, "keep", "add", "picky", "--on", "node1,node0", "--restarts", "3", "--",
		"sh", "-c", "[ $TIMESERVERD_NODE = node0 ] && exec sleep 1000; exit 7")
	lab.WaitFor(t, "a move", func() bool { return c.kept("picky").Node == "node0" })
	if k := c.kept("picky"); k.Restarts != 3 || k.LastExit != "exit 7" {
		t.Errorf("%+v", k)
	}
	c.refuses(c.command(h, "keep", "move", "picky", "node2"), service.BadInput, "may run only on node1, node0")
}

func TestManualKeepsWebServer(t *testing.T) {
	lab.NeedProgram(t, "busybox")
	c := newCluster(t, 3, "")
	page, err := os.ReadFile(lab.Source("man/timeserverd.8"))
	lab.Must(t, err)
	_, example, _ := strings.Cut(string(page), "# timeserverd keep add web")
	example, _, _ = strings.Cut(example, "\n#")
	example = strings.NewReplacer(`\e`, "", "/srv/www", c.Dir, "nobody", "bob").Replace("keep add web" + example)
	lab.Must(t, os.WriteFile(filepath.Join(c.Dir, "index.html"), []byte("it works"), 0o644))
	c.run(c.Hosts[0], strings.Fields(example)...)
	for _, h := range c.Hosts[1:] {
		lab.WaitFor(t, "the page from "+h.Name, func() bool {
			conn, err := c.Hosts[0].Dial("tcp", h.Name+":8080")
			if err != nil {
				return false
			}
			defer conn.Close()
			fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
			answer, _ := io.ReadAll(conn)
			return strings.HasSuffix(string(answer), "it works")
		})
		h.Kill()
	}
}

func TestManyCommandsStartTogether(t *testing.T) {
	c, h := newLocalCluster(t)
	const count = 40
	for i := range count {
		c.run(h, "keep", "add", fmt.Sprint("sleeper", i), "--", "sleep", "1000")
	}
	// This one takes longer to end than a lease lasts.
	c.run(h, "keep", "add", "slow", "--", "sh", "-c", "trap 'sleep 2; exit 3' TERM; sleep 1000 & wait")
	lab.WaitFor(t, "the trap", func() bool { return len(processes(h, "sleep")) == count+1 })
	c.stop(h)
	c.start(h)
	lab.WaitFor(t, "every command", func() bool { return len(processes(h, "sleep")) == count+1 })
	if log := c.parents[h].Log(); strings.Contains(log, "msg=ended") || c.kept("slow").LastExit != "exit 3" {
		t.Errorf("%+v\n%s", c.kept("slow"), log)
	}
}
