package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"spoolkit/internal/clusterkey"
	"spoolkit/internal/lab"
)

func TestEachLinkCarriesTheFileOnce(t *testing.T) {
	c := newCluster(t, 7, byDaemon)
	c.sender.Shape(40) // so that even a loaded machine keeps up, and no host is moved
	c.send().expect(0)
	c.hold(c.data, c.receivers...)
	for _, h := range c.Hosts {
		if sent, received := h.Traffic(); max(sent, received) > int64(len(c.data))*3/2 {
			t.Errorf("%s sent %d and received %d", h.Name, sent, received)
		}
	}
}

func TestOnlyWhatHostsLackIsSent(t *testing.T) {
	bothWays(t, 5, func(c *cluster) {
		sendsAtMost := func(what string, limit int, except string) {
			for _, v := range c.send().expect(0) {
				if v.Received > limit && v.Host != except {
					c.Errorf("%s: %s received %d bytes", what, v.Host, v.Received)
				}
			}
			c.hold(c.data, c.receivers...)
		}
		sendsAtMost("at first", 2*len(c.data), "")
		sendsAtMost("a repeat", 0, "")
		c.data[5*mib]++
		lab.Must(c, os.WriteFile(c.source, c.data, 0o644))
		sendsAtMost("one byte changed", 64<<10, "")
		lab.Must(c, os.Remove(c.receivers[0].Path(c.copy))) // a leaf, fed from its parents' disks
		sendsAtMost("one host lacks it", 0, c.receivers[0].Name)
		c.waitForNoProcess()
		if cached := c.shell(c.sender, "ls .cache/spoolkit 2>/dev/null | wc -l"); c.way[0] == "--ssh" && cached != "1" {
			c.Errorf("the cache holds %s files", cached)
		}
	})
}

func TestTextIsCompressed(t *testing.T) {
	c := newCluster(t, 3, byDaemon)
	c.data = bytes.Repeat([]byte("step 1: residual 0.001\n"), 200_000)
	lab.Must(t, os.WriteFile(c.source, c.data, 0o644))
	for _, v := range c.send().expect(0) {
		if v.Received > len(c.data)/10 {
			t.Errorf("%s received %d bytes", v.Host, v.Received)
		}
	}
	c.hold(c.data, c.receivers...)
}

// makeApp makes a folder of every kind of thing, with a list too long for an offer.
const makeApp = `mkdir -p app/empty app/many app/locked; cd app; seq 2000 | (cd many; xargs touch); seq 50000 >'two words'
	ln -s nowhere link; truncate -s 1G holes; echo x >>holes; echo x >locked/file; ln -s file locked/link; touch -d 2001-02-03 locked/file
	chmod 700 empty; chmod 444 locked/file; chmod 555 locked .; cd ..; `

// describe prints all that a copy keeps of the folder app.
const describe = `cd app; find . -printf '%p %M %T@ %l\n' | sort; find . -type f -size -9999 | sort | xargs -d'\n' cksum; du -m holes`

func TestFoldersAndTheFormsOfOut(t *testing.T) {
	bothWays(t, 4, func(c *cluster) {
		want := c.shell(c.sender, makeApp+describe)
		c.shell(c.sender, fmt.Sprintf("for dir in a/b c/; do castd -f app/ -f %s -o %s/$dir 'node[1-4]'; done", c.source, c.Memory))
		c.shell(c.sender, fmt.Sprintf("cp -a app %s; cd %[1]s; castd -f app node1,node2 node3 node4", c.Memory))
		c.shell(c.sender, fmt.Sprintf("castd -f app -o %s/c 'node[1-4]'", c.Memory)) // a repeat nests nothing
		for _, h := range c.receivers {
			for _, dir := range []string{"/a/b", "/c", ""} {
				if got := c.shell(h, "cd "+c.Memory+dir+"; "+describe); got != want {
					c.Errorf("%s%s holds:\n%.2000s\nand not:\n%.2000s", h.Name, dir, got, want)
				}
			}
			c.shell(h, fmt.Sprintf("cmp %s %s/a/b/data; cmp %[1]s %[2]s/c/data", c.source, c.Memory))
		}
	})
}

func TestFoldersMadeOnTheWayAreNoMoreOpenThanTheSources(t *testing.T) {
	c := newCluster(t, 1, byDaemon)
	const modes = "stat -c '%a %n' open open/private open/private/team open/private/team/file"
	want := c.shell(c.sender, "cd "+c.Memory+`; mkdir -p open/private/team; chmod 700 open/private; chmod 750 open/private/team
		echo secret >open/private/team/file; castd -f open/private/team/file node1 >&2; `+modes)
	if got := c.shell(c.receivers[0], "cd "+c.Memory+"; "+modes); got != want {
		t.Errorf("the host has:\n%s\nand not:\n%s", got, want)
	}
}

func TestAFileSystemWithinTheDestination(t *testing.T) {
	c := newCluster(t, 1, byDaemon)
	h := c.receivers[0]
	h.Run("ada", "mkdir", "-p", c.Memory+"/app/locked")
	h.Tmpfs(c.Memory+"/app/locked", mib)
	h.Run("root", "chown", "ada", c.Memory+"/app/locked")
	want := c.shell(c.sender, makeApp+describe)
	c.start("-f", "app", "-o", c.Memory, h.Name).expect(0)
	if got := c.shell(h, "cd "+c.Memory+"; "+describe); got != want {
		t.Errorf("the copy is:\n%.2000s", got)
	}
}

func TestAnUnreadableSourceIsNotReplaced(t *testing.T) {
	c := newCluster(t, 0, byDaemon)
	c.sender.Start("bob", "sh", "-c", c.castd+" keygen key && exec "+c.castd+" serve --key key --root "+c.Memory)
	c.sender.WaitForPort(7447)
	c.sender.Run("root", "cp", c.Home("bob")+"/key", c.key)
	c.shell(c.sender, "mkdir -m 777 "+c.Memory+"/open; umask 77; echo private >"+c.Memory+"/open/file")
	c.start("-f", c.Memory+"/open/file", "node0").failsAlone(c.sender, "it may be the source")
	c.shell(c.sender, "grep private "+c.Memory+"/open/file")
}

func TestARunningProgramRunsOn(t *testing.T) {
	c := newCluster(t, 1, byDaemon)
	h := c.receivers[0]
	h.Run("ada", "cp", "/bin/cat", c.copy)
	old := h.Command("ada", c.copy)
	input, err := old.StdinPipe()
	lab.Must(t, err)
	old.Background()
	lab.Must(t, errors.Join(os.WriteFile(c.source, []byte("#!/bin/sh\nstat -c %a $0"), 0), os.Chmod(c.source, 0o705)))
	c.send().expect(0)
	_, err = io.WriteString(input, "still here")
	lab.Must(t, errors.Join(err, input.Close(), old.Wait()))
	if mode := h.Run("ada", c.copy); old.Log() != "still here" || mode != "705" {
		t.Errorf("the old one says %q, and the new one %q", old.Log(), mode)
	}
}

// The hosts share ada's home, as over NFS.
func TestTheSenderInItsListAndASharedFolder(t *testing.T) {
	bothWays(t, 4, func(c *cluster) {
		if c.way[0] == "--key" {
			c.serve(c.sender)
		}
		const identity = "find app -printf '%i %C@ %p\\n'"
		before := c.shell(c.sender, makeApp+identity)
		want := c.shell(c.sender, describe)
		c.shell(c.sender, "castd -f app localhost 'node[0-4]'; castd -f app -o shared 'node[1-4]' localhost")
		if c.shell(c.sender, identity) != before {
			c.Error("the source was touched")
		}
		if got := c.shell(c.sender, "cd shared; ls -A; "+describe); got != "app\n"+want {
			c.Errorf("the copy is:\n%.2000s", got)
		}
		c.start("-f", c.source, "-o", c.Memory, "localhost", "node[1-4]").expect(0) // peers feed it, and it them
		c.hold(c.data, c.Hosts...)
	})
}

func TestGroupsAndLogins(t *testing.T) {
	c := newCluster(t, 5, bySSH)
	hosts := "[a]\r\nnode1:4\r\nada@NODE2 slots=2\r\n\r\n[b] # far away\r\nnode[3-4]\r\nnode5 ifhn=" + c.Hosts[5].Addr
	lab.Must(t, os.WriteFile(c.Dir+"/hosts", []byte("\ufeff"+hosts), 0o644))
	c.start("-f", c.source, "-o", c.Memory, c.Dir+"/hosts").expect(0)
	c.hold(c.data, c.receivers...)
}

func TestSSHServesWhereNoDaemonDoes(t *testing.T) {
	c := newCluster(t, 3, bySSH)
	c.way = nil
	c.serve(c.Hosts[1])
	c.Hosts[2].Start("ada", c.castd, "serve", "--key", c.key, "--root", c.Disk)
	c.Hosts[2].WaitForPort(7447)
	takes := func(ways, notice string) {
		s := c.send()
		v := s.expect(0)
		if got := v["node1"].Via + " " + v["node2"].Via + " " + v["node3"].Via; got != ways || !strings.Contains(s.stderr.String(), notice) {
			t.Errorf("took %s, and said: %s", got, &s.stderr)
		}
		c.hold(c.data, c.receivers...)
	}
	c.sender.Run("root", "install", "-Dm600", c.key, clusterkey.Path("castd"))
	takes("ssh ssh ssh", "using ssh: ")
	c.sender.Run("root", "chown", "ada", clusterkey.Path("castd"))
	c.setData(9 * mib)
	takes("daemon ssh ssh", "using ssh where no daemon serves")
}

func TestMemoryIsBounded(t *testing.T) {
	c := newCluster(t, 3, byDaemon)
	c.setData(96 * mib)
	c.receivers[0].Shape(10) // its parents must not keep for it what it cannot take
	s := c.send()
	c.waitForCopies(c.receivers[1:])
	for _, h := range c.Hosts {
		if all := h.Processes(); len(all) != 1 || all[0].PeakMemory > 64e6 {
			t.Errorf("%s runs %+v", h.Name, all)
		}
	}
	c.receivers[0].Shape(10000)
	s.expect(0)
	c.hold(c.data, c.receivers...)
}

func TestATerminalShowsProgress(t *testing.T) {
	c := newCluster(t, 1, byDaemon)
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	lab.Must(t, err)
	defer screen.Close()
	lab.Must(t, errors.Join(unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0),
		unix.IoctlSetWinsize(int(screen.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80})))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	lab.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	lab.Must(t, err)
	c.sender.Shape(4)
	cmd := c.sender.Command("ada", c.castd, "--key", c.key, "-f", c.source, "-o", c.Memory, "node1")
	cmd.Stdout, cmd.Stderr = terminal, terminal
	lab.Must(t, errors.Join(cmd.Start(), terminal.Close()))
	bar := regexp.MustCompile(`[1-9][\d.]+ .iB of 8.0 MiB \[.*\] [\d.]+ .iB/s +\w+s left`)
	for shown, buffer := "", make([]byte, 4096); !bar.MatchString(shown); {
		n, err := screen.Read(buffer)
		if shown += string(buffer[:n]); err != nil {
			t.Fatalf("the terminal shows %q", shown)
		}
	}
	c.sender.Shape(1000)
	if rest, _ := io.ReadAll(screen); cmd.Wait() != nil || !strings.Contains(string(rest), "node1  ok  8.0 MiB in") {
		t.Errorf("it ends with %q", rest)
	}
}
