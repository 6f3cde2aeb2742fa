// Package hostlist reads the host files of MPICH, Open MPI and mpd, and the
// ranges of pdsh and ClusterShell.
//
// A line holds one or more hosts, then options for them:
//
//	node1                     # a comment
//	ada@node2:4 ifhn=10.0.0.2
//	node[03-16,20] slots=8
//	[fe80::1]:2
//
// A line such as [rack2] starts a group. A repeated host adds its slots.
package hostlist

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"spoolkit/internal/text"
)

// Limits on what a list may describe.
const (
	MaxHosts = 65536
	MaxSlots = 65536
)

// Host is one machine.
type Host struct {
	Name  string // in lower case; an IPv6 address has no brackets
	User  string // from user@host
	Addr  string // from ifhn=: the address that its peers should dial
	Group string // the [group] that it stands under
	Slots int    // 0 if listed once with no count
}

// Login returns the host as ssh takes it.
func (h Host) Login() string {
	if h.User == "" {
		return h.Name
	}
	return h.User + "@" + h.Name
}

// Load reads a host file.
func Load(path string) ([]Host, error) {
	source, err := text.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, source)
}

var groupLine = text.Pattern(`^\[ *([A-Za-z_][\w.-]*) *\]$`)

// Parse reads a list of hosts, keeping their order. File is for messages.
func Parse(file, source string) ([]Host, error) {
	var hosts []Host
	index := map[string]int{}
	group, number, listed := "", 0, 0
	for line := range strings.Lines(source) {
		number++
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if m := groupLine().FindStringSubmatch(line); m != nil {
			group = m[1]
			continue
		}
		found, err := parseLine(line, MaxHosts-listed)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", file, number, err)
		}
		listed += len(found)
		for _, host := range found {
			if i, repeated := index[host.Name]; repeated {
				hosts[i].Slots = min(MaxSlots, max(1, hosts[i].Slots)+max(1, host.Slots))
				continue
			}
			host.Group = group
			index[host.Name] = len(hosts)
			hosts = append(hosts, host)
		}
	}
	if len(hosts) == 0 {
		return nil, fmt.Errorf("%s: no hosts; list one a line", file)
	}
	return hosts, nil
}

var looseSign = text.Pattern(`\s*=\s*|\s+:\s+|\s+:\b|\b:\s+`)

func parseLine(line string, room int) ([]Host, error) {
	var hosts []Host
	options := map[string]string{}
	for word := range strings.FieldsSeq(looseSign().ReplaceAllStringFunc(line, strings.TrimSpace)) {
		if key, value, isOption := strings.Cut(word, "="); isOption {
			options[strings.ReplaceAll(strings.ToLower(key), "_", "-")] = value
			continue
		}
		if len(options) > 0 {
			return nil, fmt.Errorf("%q follows an option; give each host its own line", word)
		}
		for _, item := range splitOutsideBrackets(word) {
			found, err := parseItem(item, room-len(hosts))
			if err != nil {
				return nil, err
			}
			hosts = append(hosts, found...)
		}
	}
	if len(hosts) == 0 && len(options) > 0 {
		return nil, errors.New("options without a host; put its name first")
	}
	return hosts, applyOptions(hosts, options)
}

func applyOptions(hosts []Host, options map[string]string) error {
	slots := 0
	for _, key := range []string{"max-slots", "ncpus", "slots"} { // the last one wins
		if value, given := options[key]; given {
			var err error
			if slots, err = parseSlots(value); err != nil {
				return err
			}
			delete(options, key)
		}
	}
	addr := options["ifhn"]
	if _, err := netip.ParseAddr(addr); err != nil && addr != "" && !validName().MatchString(addr) {
		return fmt.Errorf("ifhn %q is not an address", addr)
	}
	delete(options, "ifhn")
	for key := range options {
		return fmt.Errorf("unknown option %q; try slots=N", key)
	}
	for i := range hosts {
		hosts[i].Addr = addr
		if slots > 0 {
			hosts[i].Slots = slots
		}
	}
	return nil
}

// validName keeps out whatever ssh or a shell could read as more than a name.
var validName = text.Pattern(`^\w[\w.-]{0,252}$`)

// parseItem reads [user@]name[:slots], where name may hold ranges.
func parseItem(item string, room int) ([]Host, error) {
	var host Host
	if user, rest, found := strings.Cut(item, "@"); found {
		if !validName().MatchString(user) {
			return nil, fmt.Errorf("%q is not a user's name", user)
		}
		host.User, item = user, rest
	}
	if _, isAddr := ipv6(item); !isAddr {
		if i := strings.LastIndexByte(item, ':'); i >= 0 {
			var err error
			if host.Slots, err = parseSlots(item[i+1:]); err != nil {
				return nil, err
			}
			item = item[:i]
		}
	}
	if addr, isAddr := ipv6(item); isAddr && room > 0 {
		host.Name = addr
		return []Host{host}, nil
	}
	names, err := expand(strings.ToLower(item), room)
	hosts := make([]Host, len(names))
	for i, name := range names {
		if _, notNumber := strconv.Atoi(name); notNumber == nil {
			return nil, fmt.Errorf("%s is not a host; for a count, write host:%[1]s", name)
		} else if !validName().MatchString(name) {
			return nil, fmt.Errorf("%q is not a host's name", name)
		}
		host.Name = name
		hosts[i] = host
	}
	return hosts, err
}

func ipv6(word string) (string, bool) {
	if strings.HasPrefix(word, "[") && strings.HasSuffix(word, "]") {
		word = word[1 : len(word)-1]
	}
	addr, err := netip.ParseAddr(word)
	return addr.String(), err == nil && addr.Is6() && (addr.Zone() == "" || validName().MatchString(addr.Zone()))
}

func parseSlots(word string) (int, error) {
	slots, err := strconv.Atoi(word)
	if err != nil || slots < 1 || slots > MaxSlots {
		return 0, fmt.Errorf("slot count %q is not a number from 1 to %d", word, MaxSlots)
	}
	return slots, nil
}
