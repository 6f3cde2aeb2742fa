package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"spoolkit/internal/clusterkey"
	"spoolkit/internal/config"
	"spoolkit/internal/hostlist"
	"spoolkit/internal/service"
	"spoolkit/internal/text"
	"spoolkit/timeserverd/internal/paxos"
	"spoolkit/timeserverd/internal/peer"
)

const (
	timePort = "3737"
	ntpPort  = "123"
)

var defaultFile = config.Path("timeserverd")

// settings are timeserverd.toml(5).
type settings struct {
	Node   string   `toml:"node"`
	Peers  []string `toml:"peers"`
	Port   int      `toml:"port"`
	Key    string   `toml:"key"`
	State  string   `toml:"state"`
	Listen string   `toml:"listen"`
	NTP    string   `toml:"ntp"`
}

// setup is a cluster as one machine sees it: settings, checked and completed.
// Under -d it has no Node.
type setup struct {
	settings
	peers   []paxos.Member
	sockets string // the folder in which the replicas listen, if all are on this machine
}

// load returns the cluster that the options name.
func (o *options) load() (setup, error) {
	if o.dir != "" {
		return loadFolder(o.dir)
	}
	s, err := loadFile(cmp.Or(o.file, defaultFile), o.file != "")
	return s, service.WithStatus(service.BadConfig, err)
}

func loadFile(file string, needed bool) (s setup, err error) {
	source, err := text.ReadFile(file)
	if err != nil && (needed || !errors.Is(err, fs.ErrNotExist)) {
		return s, err
	}
	s.settings = settings{Port: peer.Port, Key: clusterkey.Path("timeserverd"), State: "/var/lib/timeserverd", Listen: ":" + timePort}
	if err := config.Decode(file, source, &s.settings); err != nil {
		return s, err
	} else if key, err := s.complete(); err != nil {
		return s, &config.Error{File: file, Line: config.Line(source, key), Message: key + ": " + err.Error()}
	}
	return s, config.Resolve(file, &s.Key, &s.State)
}

// complete fills in what a file leaves out, or returns the key that is at fault.
func (s *setup) complete() (key string, err error) {
	if s.Listen, err = address(s.Listen, timePort); err != nil {
		return "listen", err
	} else if s.NTP, err = address(s.NTP, ntpPort); err != nil {
		return "ntp", err
	} else if err := checkPort(s.Port); err != nil {
		return "port", err
	} else if s.Key == "" {
		return "key", errors.New("it is empty; name a file")
	} else if s.State == "" {
		return "state", errors.New("it is empty; name a folder")
	}
	if len(s.Peers) > 0 {
		if s.peers, err = parseMembers(s.Peers...); err != nil {
			return "peers", err
		}
	}
	if i := slices.IndexFunc(s.peers, isThisMachine); s.Node == "" && i >= 0 {
		if s.Node = s.peers[i].Name; slices.ContainsFunc(s.peers[i+1:], isThisMachine) {
			return "peers", errors.New("more than one could be this host; set node")
		}
	}
	self, err := parseMember(cmp.Or(s.Node, hostName()))
	if s.Node = self.Name; s.peers == nil {
		s.peers = []paxos.Member{{Name: s.Node, Addr: "localhost"}}
	}
	return "node", err
}

func checkPort(port int) error {
	if port < 1 || port > 65535 {
		return fmt.Errorf("%d is not a port; try %d", port, peer.Port)
	}
	return nil
}

// address completes a host, a port or both. An empty word stays so.
func address(word, defaultPort string) (string, error) {
	if word = strings.TrimSpace(word); word == "" {
		return "", nil
	}
	host, port, err := net.SplitHostPort(word)
	if _, notNumber := strconv.Atoi(word); notNumber == nil {
		host, port = "", word
	} else if err != nil {
		host, port = strings.Trim(word, "[]"), defaultPort
	}
	_, notIP := netip.ParseAddr(host)
	odd := strings.ContainsAny(host, "/[],") || strings.ContainsFunc(host, unicode.IsSpace)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || odd || notIP != nil && strings.Contains(host, ":") {
		return "", fmt.Errorf("%q is not an address; try :%s or 10.0.0.5:%[2]s", word, defaultPort)
	}
	return net.JoinHostPort(host, port), nil
}

// parseMembers reads names and ranges, each perhaps with ifhn=ADDRESS.
func parseMembers(words ...string) (members []paxos.Member, err error) {
	for _, word := range words {
		hosts, err := hostlist.Parse("", word)
		if cause := errors.Unwrap(err); cause != nil {
			return nil, cause
		} else if err != nil {
			return nil, fmt.Errorf("%q names no node", word)
		}
		for _, host := range hosts {
			switch {
			case host.Slots != 0 || host.User != "":
				return nil, fmt.Errorf("%q is more than a list of names; leave out any user, port or repeat", word)
			case has(members, host.Name):
				return nil, fmt.Errorf("%s is listed twice", host.Name)
			case len(members) == paxos.MaxMembers:
				return nil, fmt.Errorf("more than %d nodes; list three or five, and the others serve time without a vote", paxos.MaxMembers)
			}
			members = append(members, memberOn(host))
		}
	}
	return members, nil
}

func parseMember(word string) (paxos.Member, error) {
	members, err := parseMembers(word)
	if err != nil {
		return paxos.Member{}, err
	} else if len(members) != 1 {
		return paxos.Member{}, fmt.Errorf("%q names %d nodes; give one", word, len(members))
	}
	return members[0], nil
}

func memberOn(host hostlist.Host) paxos.Member {
	return paxos.Member{Name: host.Name, Addr: cmp.Or(host.Addr, host.Name)}
}

// memberLine is the inverse of parseMember.
func memberLine(m paxos.Member) string { return m.Name + " ifhn=" + m.Addr }

func has(members []paxos.Member, name string) bool {
	return slices.Contains(paxos.Names(members), name)
}

func hostName() string {
	name, _ := os.Hostname() // an empty one is refused as a node's name
	return strings.ToLower(name)
}

// isThisMachine knows a member by the host's name, with or without its domain,
// or by an address of one of its interfaces.
func isThisMachine(m paxos.Member) bool {
	if host := hostName(); strings.HasPrefix(host+".", m.Name+".") || strings.HasPrefix(m.Name, host+".") {
		return true
	}
	addrs, _ := net.InterfaceAddrs()
	return m.Name == "localhost" || slices.ContainsFunc(addrs, func(a net.Addr) bool { return strings.HasPrefix(a.String(), m.Addr+"/") })
}

// network reads the key, and returns the way to the replicas.
func (s setup) network() (*peer.Network, error) {
	key, err := clusterkey.Load(s.Key)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, failf(service.BadConfig, "no key at %s; copy the cluster's there, or make one with timeserverd keygen", s.Key)
	case errors.Is(err, fs.ErrPermission):
		return nil, failf(service.Denied, "may not read %s; only ask works without the cluster's key", s.Key)
	case err != nil:
		return nil, service.WithStatus(service.BadConfig, err)
	}
	return peer.NewNetwork(peer.Settings{Key: key, Peers: s.peers, Port: s.Port, Dir: s.sockets})
}
