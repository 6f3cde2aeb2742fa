package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"spoolkit/internal/lab"
)

// byChain pipes the file through every host with nc and tee, unencrypted and
// unchecked; a folder goes through tar. The chain is connected before the clock starts.
func (c *cluster) byChain(t lab.T, p payload) time.Duration {
	const chainPort = 9000
	lab.NeedProgram(t, "nc")
	var links []*lab.Cmd
	read, store, onward := "cat "+p.path, "tee "+c.copyOf(p), ">/dev/null"
	if info, err := os.Stat(p.path); err == nil && info.IsDir() {
		read, store = "tar -cC "+c.Dir+" "+filepath.Base(p.path), "{ tee /dev/fd/3 | tar -xC "+c.dest+"; } 3>&1"
	}
	for i := len(c.receivers) - 1; i >= 0; i-- {
		h := c.receivers[i]
		links = append(links, h.Start(user, "sh", "-c", fmt.Sprintf("nc -dl %d | %s %s", chainPort, store, onward)))
		h.WaitForPort(chainPort)
		onward = fmt.Sprintf("| nc -N %s %d", h.Addr, chainPort)
	}
	began := time.Now()
	timed(t, c.sender.Command(user, "sh", "-c", read+onward))
	return waitAll(t, began, links)
}

// byUDPCast multicasts the file, unencrypted, just under the links' rate. The
// receivers are waiting before the clock starts.
func (c *cluster) byUDPCast(t lab.T, p payload) time.Duration {
	lab.NeedProgram(t, "udp-sender")
	common := []string{"--nokbd", "--interface", "eth0", "--mcast-rdv-address", "239.73.0.1", "--no-progress"}
	for _, h := range c.Hosts {
		h.Run("root", "ip", "route", "replace", "224.0.0.0/4", "dev", "eth0")
	}
	var receivers []*lab.Cmd
	for _, h := range c.receivers {
		receivers = append(receivers, h.Start(user, "udp-receiver", append(common, "--nosync", "--exit-wait", "1", "--file", c.copyOf(p))...))
	}
	for _, receiver := range receivers {
		lab.WaitFor(t, "udp-receiver to start", func() bool { return strings.Contains(receiver.Log(), "UDP receiver for") })
	}
	began := time.Now()
	timed(t, c.sender.Command(user, "udp-sender", append(common, "--file", p.path, "--full-duplex", "--rexmit-hello-interval", "10",
		"--min-receivers", strconv.Itoa(len(receivers)), "--max-bitrate", fmt.Sprint(c.mbits*950, "k"))...))
	return waitAll(t, began, receivers)
}

// byTakTuk starts itself over ssh in a binary tree, and copies down that tree.
func (c *cluster) byTakTuk(t lab.T, p payload) time.Duration {
	lab.NeedProgram(t, "taktuk")
	return timed(t, c.sender.Command(user, "taktuk", "-d", "2", "-f", c.hosts, "broadcast", "put", "[", p.path, "]", "[", c.copyOf(p), "]"))
}

// rewrite has each host replace its copy by a copy of that, with no network and
// no check: the least work of any change that appears atomically.
func (c *cluster) rewrite(t lab.T, p payload) time.Duration {
	var copies []*lab.Cmd
	began := time.Now()
	for _, h := range c.receivers {
		copies = append(copies, h.Start(user, "sh", "-c", `cp -p "$0" "$0.new" && mv "$0.new" "$0"`, c.copyOf(p)))
	}
	return waitAll(t, began, copies)
}

func waitAll(t lab.T, began time.Time, commands []*lab.Cmd) time.Duration {
	for _, cmd := range commands {
		lab.Must(t, cmd.Wait())
	}
	return time.Since(began)
}
