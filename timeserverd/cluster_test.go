package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"spoolkit/internal/clusterkey"
	"spoolkit/internal/lab"
)

// testCluster is timeserverd on the hosts of a lab.
type testCluster struct {
	*lab.Lab
	t       *testing.T
	program string
	user    string
	options []string // -c FILE or -d DIR
	parents map[*lab.Host]*lab.Cmd
}

func newLab(t *testing.T, options lab.Options, user string) *testCluster {
	t.Parallel()
	return &testCluster{Lab: lab.New(t, options), t: t, program: lab.Build(t, "spoolkit/timeserverd"), user: user,
		parents: map[*lab.Host]*lab.Cmd{}}
}

// newCluster starts three peers as root, and leaves any further hosts idle.
func newCluster(t *testing.T, hosts int, settings string) *testCluster {
	c := newLab(t, lab.Options{Hosts: hosts}, "root")
	c.options = []string{"-c", filepath.Join(c.Dir, "timeserverd.toml")}
	_, err := clusterkey.Create(filepath.Join(c.Dir, "key"))
	lab.Must(t, err)
	settings += fmt.Sprintf("\npeers = ['node[0-2]']\nkey = 'key'\nstate = '%s/state'\n", c.Disk)
	lab.Must(t, os.WriteFile(c.options[1], []byte(settings), 0o644))
	for _, h := range c.Hosts[:3] {
		c.start(h)
	}
	c.awaitWhole(3)
	return c
}

// newLocalCluster starts three replicas on one host, as an ordinary user.
func newLocalCluster(t *testing.T) (*testCluster, *lab.Host) {
	c := newLab(t, lab.Options{}, "ada")
	c.options = []string{"-d", "clock"}
	c.start(c.Hosts[0])
	c.awaitWhole(3)
	return c, c.Hosts[0]
}

func (c *testCluster) start(h *lab.Host, args ...string) {
	c.parents[h] = h.Start(c.user, c.program, slices.Concat(c.options, args)...)
}

// stop ends a host's daemon in order.
func (c *testCluster) stop(h *lab.Host) {
	c.t.Helper()
	c.signalParent(h, syscall.SIGTERM)
	lab.Must(c.t, c.parents[h].Wait())
}

func (c *testCluster) signalParent(h *lab.Host, signal syscall.Signal) {
	c.t.Helper()
	lab.Must(c.t, c.parents[h].Process.Signal(signal))
}

// signal signals the processes of a host whose command lines start so.
func (c *testCluster) signal(h *lab.Host, prefix string, signal syscall.Signal) {
	c.t.Helper()
	lab.WaitFor(c.t, prefix+" on "+h.Name, func() (found bool) {
		for _, pid := range processes(h, prefix) {
			found = h.Signal(pid, signal) == nil || found
		}
		return found
	})
}

func processes(h *lab.Host, prefix string) (pids []int) {
	for _, p := range h.Processes() {
		if strings.HasPrefix(strings.Join(p.Args, " "), prefix) {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func (c *testCluster) command(h *lab.Host, args ...string) *lab.Cmd {
	return h.Command(c.user, c.program, slices.Concat(c.options, args)...)
}

func (c *testCluster) run(h *lab.Host, args ...string) string {
	c.t.Helper()
	return h.Run(c.user, c.program, slices.Concat(c.options, args)...)
}

// refuses checks that a command ends with a status, and says why.
func (c *testCluster) refuses(cmd *lab.Cmd, status int, reason string) {
	c.t.Helper()
	if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != status || !strings.Contains(string(out), reason) {
		c.t.Fatalf("%s: status %d, want %d and %q:\n%s", cmd, cmd.ProcessState.ExitCode(), status, reason, out)
	}
}

func (c *testCluster) status(h *lab.Host) (status clusterStatus) {
	out, _ := c.command(h, "status", "--json").Output()
	_ = json.Unmarshal(out, &status) // it stays empty while there is no cluster
	return status
}

func (c *testCluster) awaitStatus(h *lab.Host, what string, passes func(clusterStatus) bool) (status clusterStatus) {
	c.t.Helper()
	lab.WaitFor(c.t, what, func() bool {
		status = c.status(h)
		return status.Leader != "" && passes(status)
	})
	return status
}

// awaitWhole waits until so many members all vote and the highest leads, and returns it.
func (c *testCluster) awaitWhole(members int) replicaStatus {
	c.t.Helper()
	return c.awaitStatus(c.Hosts[0], "a whole cluster", func(s clusterStatus) bool {
		return len(s.Replicas) == members && s.Replicas[members-1].Role == "leader" &&
			!slices.ContainsFunc(s.Replicas[:members-1], func(r replicaStatus) bool { return r.Role != "follower" })
	}).Replicas[members-1]
}

// other returns a peer that is not h.
func (c *testCluster) other(h *lab.Host) *lab.Host {
	if h == c.Hosts[0] {
		return c.Hosts[1]
	}
	return c.Hosts[0]
}

// line is a connection to a host's time port, from that host.
type line struct {
	net.Conn
	in *bufio.Reader
}

func dialLine(h *lab.Host) (line, error) {
	conn, err := h.Dial("tcp", "127.0.0.1:"+timePort)
	return line{conn, bufio.NewReader(conn)}, err
}

func (l line) ask(word string) (string, error) {
	if err := l.SetDeadline(time.Now().Add(lab.Patience)); err != nil {
		return "", err
	} else if _, err := fmt.Fprintln(l, word); err != nil {
		return "", err
	}
	answer, err := l.in.ReadString('\n')
	return strings.TrimSuffix(answer, "\n"), err
}

// listen asks for stamps on one connection until hangUp is called, and fails
// the test at any error or step back. Served waits for further answers.
func (c *testCluster) listen(h *lab.Host) (served, hangUp func()) {
	l, err := dialLine(h)
	lab.Must(c.t, err)
	var answers atomic.Int64
	var over atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		for last := ""; !over.Load(); time.Sleep(2 * time.Millisecond) {
			stamp, err := l.ask("now")
			if err != nil || stamp <= last || strings.HasPrefix(stamp, "error") {
				c.t.Errorf("after %q came %q, %v", last, stamp, err)
				return
			}
			last = stamp
			answers.Add(1)
		}
	}()
	hangUp = func() {
		over.Store(true)
		<-done
		l.Close()
	}
	c.t.Cleanup(hangUp)
	return func() {
		c.t.Helper()
		goal := answers.Load() + 5
		lab.WaitFor(c.t, "more answers", func() bool { return answers.Load() >= goal || c.t.Failed() })
	}, hangUp
}
