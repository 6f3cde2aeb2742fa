package main

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"spoolkit/internal/clusterkey"
	"spoolkit/internal/lab"
)

// Among five receivers, node4 is the top of one tree.
const five, top = 5, 4

func TestAHostIsOff(t *testing.T) {
	bothWays(t, five, func(c *cluster) {
		c.Hosts[top].Cut()
		c.send().failsAlone(c.Hosts[top], map[string]string{"--key": "no answer", "--ssh": "timed out"}[c.way[0]])
	})
}

func TestAHostDies(t *testing.T) {
	bothWays(t, five, func(c *cluster) {
		c.midCopy(func(*sending) { c.Hosts[top].Kill() }).failsAlone(c.Hosts[top], "died during the copy")
	})
}

func TestAHostFreezes(t *testing.T) {
	c := newCluster(t, five, byDaemon)
	freeze := func(*sending) { lab.Must(t, c.daemons[c.Hosts[top]].Process.Signal(syscall.SIGSTOP)) }
	c.midCopy(freeze, "--timeout", "3s").failsAlone(c.Hosts[top], "no word for 3s")
}

func TestADiskHangs(t *testing.T) {
	c := newCluster(t, five, byDaemon)
	c.midCopy(func(s *sending) {
		lab.Must(t, s.Process.Signal(syscall.SIGINT))
		s.expect(130)
	}, "--partial")
	// While this lease is held, the daemon's open of its unfinished file blocks.
	staged, _ := filepath.Glob(c.Hosts[top].Path(c.Memory) + "/.castd1-*/*")
	file, err := os.Open(staged[0])
	lab.Must(t, err)
	defer file.Close()
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	lab.Must(t, err)
	c.send("--timeout", "2s").failsAlone(c.Hosts[top], "stalled")
}

func TestADiskFills(t *testing.T) {
	bothWays(t, five, func(c *cluster) {
		old := c.plantOld()
		c.Hosts[top].Tmpfs(c.Memory, 2*mib)
		c.send().failsAlone(c.Hosts[top], "no space left on device")
		c.hold(old, c.Hosts[top])
	})
}

func TestConnectionsDropForAMoment(t *testing.T) {
	bothWays(t, five, func(c *cluster) {
		s := c.midCopy(func(*sending) { c.Hosts[top].Cut() })
		c.waitForCopies(c.allBut(c.Hosts[top]))
		c.Hosts[top].Restore()
		s.expect(0)
		c.hold(c.data, c.receivers...)
	})
}

func TestConnectionsAreReset(t *testing.T) {
	c := newCluster(t, five, byDaemon)
	verdicts := c.midCopy(func(s *sending) {
		if shut := shutConnections(t, c.daemons[c.Hosts[top]]) + shutConnections(t, s.Cmd); shut < five {
			t.Errorf("found only %d connections", shut)
		}
	}).expect(0)
	c.hold(c.data, c.receivers...)
	for _, v := range verdicts {
		if v.Received != len(c.data) {
			t.Errorf("%s received %d bytes, and so did not go on from where it was", v.Host, v.Received)
		}
	}
}

func (c *cluster) waitForCopies(hosts []*lab.Host) {
	for _, h := range hosts {
		lab.WaitFor(c, h.Name+" to finish", func() bool { _, err := os.Stat(h.Path(c.copy)); return err == nil })
	}
}

// At its own pace, the slow host would keep the others for over a minute.
func TestASlowHostHoldsNoOneBack(t *testing.T) {
	c := newCluster(t, five, byDaemon)
	c.setData(48 * mib)
	c.Hosts[top].Shape(5)
	s := c.send()
	c.waitForCopies(c.allBut(c.Hosts[top]))
	c.Hosts[top].Shape(10000)
	s.expect(0)
	c.hold(c.data, c.receivers...)
}

func TestHostsCannotReachEachOther(t *testing.T) {
	c := newCluster(t, 2, byDaemon)
	c.Hosts[1].DropTo(c.Hosts[2])
	c.send().expect(0)
	c.hold(c.data, c.receivers...)
}

func TestCtrlCLeavesNothing(t *testing.T) {
	bothWays(t, 3, func(c *cluster) {
		old := c.plantOld()
		c.midCopy(func(s *sending) {
			lab.Must(c, s.Process.Signal(syscall.SIGINT))
			s.expect(130)
		})
		c.hold(old, c.receivers...)
		c.waitForNoProcess()
	})
}

func TestAnInterruptedCopyResumes(t *testing.T) {
	bothWays(t, 3, func(c *cluster) {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
			old := c.plantOld()
			c.midCopy(func(s *sending) {
				lab.Must(c, s.Process.Signal(signal))
				_ = s.Wait()
			}, "--partial")
			c.waitForNoProcess()
			if got := c.shell(c.receivers[0], "cat "+c.copy); got != string(old) {
				c.Errorf("after %v the file holds %.20q", signal, got)
			}
			for _, v := range c.send().expect(0) {
				if v.Received >= len(c.data) {
					c.Errorf("after %v, %s received everything again", signal, v.Host)
				}
			}
			c.hold(c.data, c.receivers...)
		}
	})
}

func TestTheSourceChanges(t *testing.T) {
	c := newCluster(t, 3, byDaemon)
	old := c.plantOld()
	s := c.midCopy(func(*sending) {
		c.sender.Run("root", "sh", "-c", "printf x 1<>"+c.source) // in a part that is already sent
	})
	if s.expect(75); !strings.Contains(s.stderr.String(), "data: changed during the copy") {
		t.Errorf("it says: %s", &s.stderr)
	}
	c.hold(old, c.receivers...)
}

func TestTheSourceChangesWhileTheLastHostLags(t *testing.T) {
	c := newCluster(t, five, byDaemon)
	c.Hosts[top].Shape(1)
	s := c.send()
	c.waitForCopies(c.allBut(c.Hosts[top]))
	c.sender.Run("root", "sh", "-c", "printf x 1<>"+c.source)
	if v := s.expect(75)[c.Hosts[top].Name]; v.OK {
		t.Errorf("the verdict is %+v", v)
	}
	c.hold(c.data, c.allBut(c.Hosts[top])...)
}

func TestADaemonRefusesAndGoesOn(t *testing.T) {
	c := newCluster(t, 1, byDaemon)
	_, err := clusterkey.Create(c.Dir + "/other")
	lab.Must(t, err)
	lab.Must(t, os.Chown(c.Dir+"/other", lab.Users["ada"], -1))
	c.shell(c.Hosts[1], "ln -s "+c.Disk+" away")
	c.send("--key", c.Dir+"/other").failsAlone(c.Hosts[1], "a different key")
	for _, out := range []string{c.Disk, c.Memory + "/../disk", "away/below"} {
		c.start("-f", c.source, "-o", out, "node1").failsAlone(c.Hosts[1], "outside the daemon's roots")
	}
	if left := c.shell(c.Hosts[1], "ls -A "+c.Disk); left != "" {
		t.Errorf("it wrote %s", left)
	}
	c.send().expect(0)
	c.hold(c.data, c.receivers...)
}

// shutConnections breaks every TCP connection of a command, and counts them.
func shutConnections(t lab.T, cmd *lab.Cmd) (shut int) {
	process, err := unix.PidfdOpen(cmd.Process.Pid, 0)
	lab.Must(t, err)
	defer unix.Close(process)
	for number := range 64 {
		if socket, err := unix.PidfdGetfd(process, number, 0); err == nil {
			if _, notConnected := unix.Getpeername(socket); notConnected == nil && unix.Shutdown(socket, unix.SHUT_RDWR) == nil {
				shut++
			}
			unix.Close(socket)
		}
	}
	return shut
}
