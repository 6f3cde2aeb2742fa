package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

func (h *Host) port() string { return fmt.Sprint("port", h.index) }
func (h *Host) mac() string  { return fmt.Sprintf("02:73:00:00:00:%02x", h.index+1) }

// batch runs lines of ip or tc in a network namespace.
func (l *Lab) batch(ns *os.File, program string, lines ...string) {
	l.t.Helper()
	cmd := exec.Command(NeedProgram(l.t, program), "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	Must(l.t, inNetwork(ns, func() error { return quietly(cmd) }))
}

// wire joins the hosts to the switch.
func (l *Lab) wire() {
	// Netfilter, where the bridge has it, costs time on every frame.
	_ = inNetwork(l.net, func() error { return os.WriteFile("/proc/sys/net/bridge/bridge-nf-call-iptables", []byte("0"), 0) })
	lines := []string{"link add switch up type bridge"}
	for _, h := range l.Hosts {
		if l.options.Delay > 0 {
			h.wireSlowly()
		} else {
			// If both ends had one index, the kernel would take a second to see the carrier.
			lines = append(lines, fmt.Sprintf("link add %s index %d type veth peer name eth0 netns /proc/%d/fd/%d",
				h.port(), 1000+h.index, os.Getpid(), h.net.Fd()))
		}
		lines = append(lines, "link set "+h.port()+" addrgenmode none", "link set "+h.port()+" master switch up")
	}
	l.batch(l.net, "ip", lines...)
	for _, h := range l.Hosts {
		l.batch(h.net, "ip", append([]string{
			"link set lo up",
			"link set eth0 addrgenmode none address " + h.mac(),
			"link set eth0 up",
			"address add " + h.Addr + "/24 dev eth0 noprefixroute",
			"route add 10.73.0.0/24 dev eth0 congctl cubic",
		}, h.neighbours()...)...)
	}
}

// neighbours returns the lines that fix the host's ARP table, so that a cut is
// silent and a restored link works at once.
func (h *Host) neighbours() (lines []string) {
	for _, peer := range h.lab.Hosts {
		lines = append(lines, neighbour(peer.Addr, peer.mac()))
	}
	return lines
}

func neighbour(addr, mac string) string {
	return "neighbour replace " + addr + " lladdr " + mac + " dev eth0 nud permanent"
}

// Cut drops, in silence, all that the host sends or is sent.
func (h *Host) Cut() { h.lab.batch(h.lab.net, "ip", "link set "+h.port()+" nomaster") }

// Restore joins the host to the main switch again, after Cut or Partition.
func (h *Host) Restore() { h.lab.batch(h.lab.net, "ip", "link set "+h.port()+" master switch") }

// Partition leaves the given hosts able to reach each other and no one else.
func (l *Lab) Partition(hosts ...*Host) {
	l.islands++
	island := fmt.Sprint("island", l.islands)
	lines := []string{"link add " + island + " up type bridge"}
	for _, h := range hosts {
		lines = append(lines, "link set "+h.port()+" master "+island)
	}
	l.batch(l.net, "ip", lines...)
}

// DropTo drops what the host sends to one peer. The other way is unaffected.
func (h *Host) DropTo(peer *Host) {
	h.lab.batch(h.net, "ip", neighbour(peer.Addr, h.mac())) // a switch returns no frame to its sender
}

// Heal undoes every Cut, Partition and DropTo.
func (l *Lab) Heal() {
	for _, h := range l.Hosts {
		l.batch(h.net, "ip", h.neighbours()...)
		h.Restore()
	}
}

// Shape limits the host's link to so many Mbit/s each way.
func (h *Host) Shape(mbits int) {
	burst := min(max(500*mbits, 4000), 140000)
	for device, ns := range map[string]*os.File{"eth0": h.net, h.port(): h.lab.net} {
		h.lab.batch(ns, "ip", fmt.Sprintf("link set %s gso_max_size %d", device, min(burst/2, 65536)))
		h.lab.batch(ns, "tc", fmt.Sprintf("qdisc replace dev %s root tbf rate %dmbit burst %d latency 20ms", device, mbits, burst))
	}
}

// Shape shapes every host's link.
func (l *Lab) Shape(mbits int) {
	for _, h := range l.Hosts {
		h.Shape(mbits)
	}
}

// Traffic returns how many bytes the host's link has carried, headers included.
func (h *Host) Traffic() (sent, received int64) {
	h.lab.t.Helper()
	read := func(name string, n *int64) error {
		content, err := os.ReadFile(h.Path("/sys/class/net/eth0/statistics/" + name))
		if err == nil {
			_, err = fmt.Sscan(string(content), n)
		}
		return err
	}
	Must(h.lab.t, errors.Join(read("tx_bytes", &sent), read("rx_bytes", &received)))
	return sent, received
}

// WaitForPort waits until the host listens on a TCP port. It does not connect.
func (h *Host) WaitForPort(port int) {
	h.lab.t.Helper()
	WaitFor(h.lab.t, fmt.Sprintf("%s to listen on port %d", h.Name, port), func() bool {
		v4, _ := os.ReadFile(h.Path("/proc/1/net/tcp"))
		v6, _ := os.ReadFile(h.Path("/proc/1/net/tcp6"))
		for line := range strings.Lines(string(v4) + string(v6)) {
			const listening = "0A"
			if f := strings.Fields(line); strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) && f[3] == listening {
				return true
			}
		}
		return false
	})
}
