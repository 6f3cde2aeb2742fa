package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"spoolkit/internal/clusterkey"
	"spoolkit/internal/lab"
)

// cluster is timeserverd on the first three hosts of a lab. The last of them leads.
type cluster struct {
	*lab.Lab
	t             lab.T
	program, load string
}

func newLab(t lab.T) *lab.Lab { return lab.New(t, lab.Options{Hosts: 4}) }

func newCluster(t lab.T) *cluster {
	c := &cluster{newLab(t), t, lab.Build(t, "spoolkit/timeserverd"), lab.Build(t, "spoolkit/timeserverd/internal/load")}
	_, err := clusterkey.Create(c.Dir + "/key")
	lab.Must(t, err)
	lab.Must(t, os.WriteFile(c.Dir+"/settings", fmt.Appendf(nil, "peers = ['node[0-2]']\nkey = 'key'\nntp = ':123'\nstate = '%s/state'", c.Disk), 0o644))
	for _, h := range c.Hosts[:3] {
		c.start(h)
	}
	c.awaitWhole()
	return c
}

func (c *cluster) start(h *lab.Host) { h.Start("root", c.program, "-c", c.Dir+"/settings") }

func (c *cluster) run(args ...string) string {
	return c.Hosts[3].Run("root", c.program, append([]string{"-c", c.Dir + "/settings"}, args...)...)
}

func (c *cluster) awaitWhole() {
	lab.WaitFor(c.t, "a whole cluster", func() bool {
		out, _ := c.Hosts[3].Command("root", c.program, "-c", c.Dir+"/settings", "status").Output()
		return bytes.Count(out, []byte("follower")) == 2 && bytes.Contains(out, []byte("node2  leader"))
	})
}

// fill commits entries, and returns how many a second.
func (c *cluster) fill(proposers, entries int) float64 {
	out := c.Hosts[3].Run("root", c.load, c.Dir+"/key", strconv.Itoa(proposers), strconv.Itoa(entries), "node0", "node1", "node2")
	rate, err := strconv.ParseFloat(out, 64)
	lab.Must(c.t, err)
	return rate
}

// asker returns a request for depth answers on a connection of its own.
func (c *cluster) asker(server *lab.Host, word string, depth int) request {
	conn, err := c.Hosts[3].Dial("tcp", server.Addr+":3737")
	lab.Must(c.t, err)
	c.t.Cleanup(func() { conn.Close() })
	in, lines := bufio.NewReader(conn), []byte(strings.Repeat(word+"\n", depth))
	var last []byte
	return func() error {
		if _, err := conn.Write(lines); err != nil {
			return err
		}
		for range depth {
			answer, err := in.ReadSlice('\n')
			if err != nil {
				return err
			} else if answer[0] == 'e' || word == "now" && bytes.Compare(answer, last) <= 0 {
				return fmt.Errorf("after %q came %q", last, answer)
			}
			last = append(last[:0], answer...)
		}
		return nil
	}
}

func sntpAsker(t lab.T, l *lab.Lab, server *lab.Host) request {
	conn, err := l.Hosts[3].Dial("udp", server.Addr+":123")
	lab.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	lab.Must(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
	question, answer, number := make([]byte, 48), make([]byte, 48), uint64(0)
	question[0] = 4<<3 | 3 // version 4, from a client
	return func() error {
		number++
		binary.BigEndian.PutUint64(question[40:], number)
		if _, err := conn.Write(question); err != nil {
			return err
		} else if _, err := conn.Read(answer); err != nil {
			return err
		} else if answer[1] == 0 || !slices.Equal(answer[24:32], question[40:]) {
			return fmt.Errorf("a wrong SNTP answer: %x", answer)
		}
		return nil
	}
}

// processorTime sums what the threads on a host have used.
func processorTime(h *lab.Host) (used time.Duration) {
	for _, p := range h.Processes() {
		threads, _ := filepath.Glob(h.Path(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID)))
		for _, thread := range threads {
			var nanoseconds int64
			stat, _ := os.ReadFile(thread)
			_, _ = fmt.Sscan(string(stat), &nanoseconds) // 0 for one that has ended
			used += time.Duration(nanoseconds)
		}
	}
	return used
}
