package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

// visible returns a path at which the hosts can run a program in PATH.
func visible(t lab.T, l *lab.Lab, name string) string {
	path := lab.NeedProgram(t, name)
	if _, err := os.Stat(l.Hosts[0].Path(path)); err == nil {
		return path
	}
	program, err := os.ReadFile(path)
	lab.Must(t, err)
	path = filepath.Join(l.Dir, name)
	lab.Must(t, os.WriteFile(path, program, 0o755))
	return path
}

type etcd struct {
	*lab.Lab
	t       lab.T
	program string
	tuning  []string
}

func newEtcd(t lab.T, tuning ...string) *etcd {
	l := newLab(t)
	e := &etcd{l, t, visible(t, l, "etcd"), tuning}
	for _, h := range e.Hosts[:3] {
		e.start(h)
	}
	return e
}

func (e *etcd) start(h *lab.Host) {
	var members []string
	for _, h := range e.Hosts[:3] {
		members = append(members, fmt.Sprintf("%s=http://%s:2380", h.Name, h.Addr))
	}
	peers, clients := "http://"+h.Addr+":2380", "http://"+h.Addr+":2379"
	h.Start("root", e.program, append([]string{"--name", h.Name, "--data-dir", e.Disk + "/etcd", "--log-level", "error",
		"--initial-cluster", strings.Join(members, ","), "--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers,
		"--listen-client-urls", clients, "--advertise-client-urls", clients}, e.tuning...)...)
}

// dial returns a connection on which a member has answered.
func (e *etcd) dial(h *lab.Host) (c *grpcConn) {
	lab.WaitFor(e.t, "etcd on "+h.Name, func() bool {
		conn, err := e.Hosts[3].Dial("tcp", h.Addr+":2379")
		if err != nil {
			return false
		}
		e.t.Cleanup(func() { conn.Close() })
		c = newGRPC(conn)
		return c.get(time.Second) == nil
	})
	return c
}

func (e *etcd) leader() (leader *lab.Host) {
	lab.WaitFor(e.t, "etcd's leader", func() bool {
		for _, h := range e.Hosts[:3] {
			if e.dial(h).leads() {
				leader = h
			}
		}
		return leader != nil
	})
	return leader
}

func (e *etcd) followers(leader *lab.Host) []*lab.Host {
	return slices.DeleteFunc(slices.Clone(e.Hosts[:3]), func(h *lab.Host) bool { return h == leader })
}

func etcdGap(t lab.T, silent bool) float64 {
	e := newEtcd(t, "--heartbeat-interval", "10", "--election-timeout", "100")
	leader := e.leader()
	conn := e.dial(e.followers(leader)[0])
	// A read that was sent to the lost leader stalls all later ones, and a write does not.
	return gap(t, func() error {
		_, err := conn.call(putPath, putRequest(0), 10*time.Millisecond)
		return err
	}, strike(t, leader, silent, "etcd"))
}

func etcdCatchUp(t lab.T) float64 {
	e := newEtcd(t)
	leader := e.leader()
	followers, conn := e.followers(leader), e.dial(leader)
	followers[0].Kill()
	followers[0].Boot()
	var all errgroup.Group
	for i := range 64 {
		all.Go(func() (err error) {
			for n := i; n < 100_000 && err == nil; n += 64 {
				err = conn.put(i)
			}
			return err
		})
	}
	lab.Must(t, all.Wait())
	return bench.Milliseconds(func() { // with both others up, which spares it an election
		e.start(followers[0])
		e.dial(followers[0])
	})
}

// keepalivedGap moves an address among hosts that each echo datagrams.
func keepalivedGap(t lab.T, silent bool) float64 {
	l := newLab(t)
	program, master := visible(t, l, "keepalived"), l.Hosts[2]
	bytes := netip.MustParseAddr(master.Addr).As4()
	bytes[3] = 254
	floating := netip.AddrFrom4(bytes).String()
	var echo net.PacketConn
	for i, h := range l.Hosts[:3] {
		settings := fmt.Sprintf("global_defs {\nvrrp_version 3\n}\nvrrp_instance time {\ninterface eth0\nvirtual_router_id 1\n"+
			"priority %d\nadvert_int 0.01\nvirtual_ipaddress {\n%s\n}\n}\n", 50+100*i, floating)
		lab.Must(t, os.WriteFile(h.Path("/tmp/keepalived.conf"), []byte(settings), 0o644))
		h.Start("root", program, "--dont-fork", "--log-console", "--vrrp", "-f", "/tmp/keepalived.conf")
		lab.Must(t, h.Do(func() (err error) {
			echo, err = net.ListenPacket("udp", ":7")
			return err
		}))
		conn := echo
		t.Cleanup(func() { conn.Close() })
		go func() {
			for buffer := make([]byte, 1); ; {
				_, from, err := conn.ReadFrom(buffer)
				if err != nil {
					return
				}
				_, _ = conn.WriteTo([]byte{byte(i)}, from) // the client asks again
			}
		}()
	}
	var client net.PacketConn
	lab.Must(t, l.Hosts[3].Do(func() (err error) {
		client, err = net.ListenPacket("udp", ":0")
		return err
	}))
	defer client.Close()
	to, answer := &net.UDPAddr{IP: bytes[:], Port: 7}, make([]byte, 1)
	ping := func() error {
		_, unsent := client.WriteTo(answer, to)
		err := errors.Join(unsent, client.SetReadDeadline(time.Now().Add(time.Millisecond)))
		_, _, unanswered := client.ReadFrom(answer)
		return errors.Join(err, unanswered)
	}
	lab.WaitFor(t, "a master", func() bool { return ping() == nil && answer[0] == 2 })
	time.Sleep(200 * time.Millisecond)
	fault := strike(t, master, silent, "keepalived")
	return gap(t, ping, func() {
		fault()
		echo.Close() // the master's, whose address outlives a killed keepalived
	})
}

// newChrony starts one chronyd, which -x keeps from touching the clock.
func newChrony(t lab.T) *lab.Lab {
	l := newLab(t)
	server := l.Hosts[0].Start("root", visible(t, l, "chronyd"), "-x", "-d", "-u", "root", "local stratum 10", "allow", "cmdport 0", "pidfile /tmp/chronyd.pid")
	lab.WaitFor(t, "chronyd", func() bool { return server.Log() != "" && sntpAsker(t, l, l.Hosts[0])() == nil })
	return l
}
