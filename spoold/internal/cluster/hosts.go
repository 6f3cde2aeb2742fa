// Package cluster knows the hosts, and which of them are alive.
package cluster

import (
	"context"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"spoolkit/internal/hostlist"
)

const resolveLimit = 2 * time.Second

// Host is a machine of the cluster. Its Slots are never 0.
type Host struct {
	hostlist.Host
	Local bool
}

// Load reads a host file, or with none describes this machine. All the names
// of this machine become one host. With withHead it joins even if unlisted.
func Load(path string, withHead bool) ([]Host, error) {
	own, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	own = strings.ToLower(own)
	if path == "" {
		return []Host{{hostlist.Host{Name: own, Slots: runtime.NumCPU()}, true}}, nil
	}
	listed, err := hostlist.Load(path)
	if err != nil {
		return nil, err
	}
	var hosts []Host
	head := -1
	for i, local := range areLocal(listed, own) {
		host := Host{listed[i], local}
		if host.Slots = max(1, host.Slots); local && head >= 0 {
			hosts[head].Slots += host.Slots
			continue
		}
		if local {
			head = len(hosts)
			if ip := net.ParseIP(host.Name); host.Name == "localhost" || ip.IsLoopback() {
				host.Name = own
			}
		}
		hosts = append(hosts, host)
	}
	if withHead && head < 0 {
		hosts = slices.Insert(hosts, 0, Host{hostlist.Host{Name: own, Slots: 1}, true})
	}
	return hosts, nil
}

func areLocal(hosts []hostlist.Host, own string) []bool {
	ctx, cancel := context.WithTimeout(context.Background(), resolveLimit)
	defer cancel()
	short, _, _ := strings.Cut(own, ".")
	local := make([]bool, len(hosts))
	var lookups sync.WaitGroup
	for i, host := range hosts {
		if local[i] = slices.Contains([]string{own, short, "localhost"}, host.Name); !local[i] {
			lookups.Go(func() {
				found, _ := net.DefaultResolver.LookupHost(ctx, host.Name) // ssh may know it still
				local[i] = slices.ContainsFunc(found, IsOwn)
			})
		}
	}
	lookups.Wait()
	return local
}

// IsOwn reports whether an address is one of this machine's.
func IsOwn(address string) bool {
	own, _ := net.InterfaceAddrs()
	return net.ParseIP(address).IsLoopback() ||
		slices.ContainsFunc(own, func(a net.Addr) bool { return strings.HasPrefix(a.String(), address+"/") })
}
