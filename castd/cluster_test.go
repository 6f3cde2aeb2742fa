package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"spoolkit/castd/internal/wire"
	"spoolkit/internal/clusterkey"
	"spoolkit/internal/lab"
)

const mib = 1 << 20

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "5") // these tests mostly wait
	m.Run()
}

// cluster is a sender and its receivers, on which ada does everything.
type cluster struct {
	*testing.T
	*lab.Lab
	sender     *lab.Host
	receivers  []*lab.Host
	daemons    map[*lab.Host]*lab.Cmd
	castd, key string
	way        []string // the flags that choose the way in
	data       []byte
	source     string // a shared file that holds data
	copy       string // where it lands on each host
}

type way string

const (
	byDaemon way = "daemon"
	bySSH    way = "ssh"
)

// bothWays runs a test through the daemons and over ssh.
func bothWays(t *testing.T, receivers int, test func(*cluster)) {
	t.Parallel()
	for _, way := range []way{byDaemon, bySSH} {
		t.Run(string(way), func(t *testing.T) { test(newCluster(t, receivers, way)) })
	}
}

func newCluster(t *testing.T, receivers int, way way) *cluster {
	t.Parallel()
	l := lab.New(t, lab.Options{Hosts: receivers + 1, SSH: way == bySSH, SharedHomes: true})
	c := &cluster{T: t, Lab: l, sender: l.Hosts[0], receivers: l.Hosts[1:], daemons: map[*lab.Host]*lab.Cmd{},
		castd: lab.Build(t, "spoolkit/castd"), key: l.Dir + "/key", way: []string{"--ssh"}, source: l.Dir + "/data", copy: l.Memory + "/data"}
	_, err := clusterkey.Create(c.key)
	lab.Must(t, errors.Join(err, os.Chown(c.key, lab.Users["ada"], -1)))
	c.setData(8 * mib)
	if way == byDaemon {
		c.way = []string{"--key", c.key}
		c.serve(c.receivers...)
	}
	return c
}

func (c *cluster) setData(size int) {
	c.data = make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(c.data)
	lab.Must(c, os.WriteFile(c.source, c.data, 0o644))
}

func (c *cluster) serve(hosts ...*lab.Host) {
	for _, h := range hosts {
		c.daemons[h] = h.Start("ada", c.castd, "serve", "--key", c.key, "--root", c.Memory, "--root", c.Home("ada"))
	}
	for _, h := range hosts {
		h.WaitForPort(wire.Port)
	}
}

// sending is a run of castd on the sender.
type sending struct {
	*lab.Cmd
	c              *cluster
	stdout, stderr bytes.Buffer
}

// start runs castd with the cluster's way in, and exactly these arguments.
func (c *cluster) start(args ...string) *sending {
	s := &sending{Cmd: c.sender.Command("ada", c.castd, slices.Concat(c.way, []string{"--json"}, args)...), c: c}
	s.Stdout, s.Stderr = &s.stdout, &s.stderr
	lab.Must(c, s.Start())
	return s
}

// send starts to copy the data to every receiver.
func (c *cluster) send(flags ...string) *sending {
	return c.start(slices.Concat(flags, []string{"-f", c.source, "-o", c.Memory}, c.Names()[1:])...)
}

// midCopy calls fault when every receiver has part of the data, and the sender
// is too slow to finish.
func (c *cluster) midCopy(fault func(*sending), flags ...string) *sending {
	if c.way[0] == "--ssh" { // castd goes there at full speed
		c.start("-f", c.key, "-o", c.Disk, c.receivers[0].Name).expect(0)
	}
	c.sender.Shape(4)
	s := c.send(flags...)
	for _, h := range c.receivers {
		lab.WaitFor(c, h.Name+" to store something", func() bool {
			staged, _ := filepath.Glob(h.Path(c.Memory) + "/.castd1-*/*")
			return slices.ContainsFunc(staged, func(path string) bool {
				info, err := os.Stat(path)
				return err == nil && info.Size() > 200<<10
			})
		})
	}
	fault(s)
	c.sender.Shape(1000)
	return s
}

type verdict struct {
	Host, Error, Via string
	OK               bool
	Received         int
}

// expect waits for an exit status, and returns the verdicts by host.
func (s *sending) expect(status int) map[string]verdict {
	s.c.Helper()
	defer time.AfterFunc(2*lab.Patience, func() { _ = s.Process.Kill() }).Stop()
	_ = s.Wait()
	var list []verdict
	if err := json.Unmarshal(s.stdout.Bytes(), &list); err != nil || s.ProcessState.ExitCode() != status {
		s.c.Fatalf("%v, and not %d:\n%s%s", s.ProcessState, status, &s.stdout, &s.stderr)
	}
	verdicts := map[string]verdict{}
	for _, v := range list {
		verdicts[v.Host] = v
	}
	return verdicts
}

// failsAlone checks that one host failed for a given cause, and the others hold the data.
func (s *sending) failsAlone(victim *lab.Host, cause string) {
	s.c.Helper()
	if v := s.expect(69)[victim.Name]; v.OK || !strings.Contains(v.Error, cause) {
		s.c.Errorf("the verdict is %+v, and not %q", v, cause)
	}
	if !strings.HasSuffix(s.stderr.String(), "to retry, give: "+victim.Name+"\n") {
		s.c.Errorf("it says: %s", &s.stderr)
	}
	s.c.hold(s.c.data, s.c.allBut(victim)...)
}

func (c *cluster) allBut(odd *lab.Host) []*lab.Host {
	return slices.DeleteFunc(slices.Clone(c.receivers), func(h *lab.Host) bool { return h == odd })
}

// hold checks that the hosts' destination holds the data and nothing else.
func (c *cluster) hold(data []byte, hosts ...*lab.Host) {
	c.Helper()
	for _, h := range hosts {
		got, err := os.ReadFile(h.Path(c.copy))
		if all, _ := os.ReadDir(filepath.Dir(h.Path(c.copy))); err != nil || !bytes.Equal(got, data) || len(all) != 1 {
			c.Errorf("%s holds %v, with %d bytes that should be other %d: %v", h.Name, all, len(got), len(data), err)
		}
	}
}

// plantOld puts an old file where the copy will land.
func (c *cluster) plantOld() []byte {
	for _, h := range c.receivers {
		h.Run("ada", "sh", "-c", "printf old >"+c.copy)
	}
	return []byte("old")
}

// waitForNoProcess waits until only the daemons run.
func (c *cluster) waitForNoProcess() {
	for _, h := range c.Hosts {
		lab.WaitFor(c, h.Name+"'s processes to end", func() bool {
			return !slices.ContainsFunc(h.Processes(), func(p lab.Process) bool { return !slices.Contains(p.Args, "serve") })
		})
	}
}

// shell runs a line as ada, in which castd is a command that takes the cluster's way in.
func (c *cluster) shell(h *lab.Host, line string) string {
	c.Helper()
	return h.Run("ada", "sh", "-ec", "castd() { "+c.castd+" "+strings.Join(c.way, " ")+` "$@"; }; `+line)
}
