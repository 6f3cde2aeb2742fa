// Load fills a cluster's log for the benchmark, which may not import the client.
//
//	load KEY PROPOSERS ENTRIES PEER...
//
// Each entry is a registration of about 100 bytes that may run on no node.
// It prints the entries committed in a second, having checked the table.
package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"spoolkit/internal/clusterkey"
	"spoolkit/timeserverd/internal/client"
	"spoolkit/timeserverd/internal/core"
	"spoolkit/timeserverd/internal/keep"
	"spoolkit/timeserverd/internal/paxos"
	"spoolkit/timeserverd/internal/peer"
)

func main() {
	runtime.GOMAXPROCS(1) // as in timeserverd
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "load:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 4 {
		return errors.New("usage: load KEY PROPOSERS ENTRIES PEER")
	}
	key, badKey := clusterkey.Load(args[0])
	proposers, badProposers := strconv.Atoi(args[1])
	entries, badEntries := strconv.Atoi(args[2])
	settings := peer.Settings{Key: key, Port: peer.Port}
	for _, name := range args[3:] {
		settings.Peers = append(settings.Peers, paxos.Member{Name: name, Addr: name})
	}
	network, err := peer.NewNetwork(settings)
	if err := errors.Join(badKey, badProposers, badEntries, err); err != nil {
		return err
	}
	cluster := client.New(network, "")
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	cluster.Await(ctx, func(s client.State) bool { return s.Leader != "" })

	began, each := time.Now(), (entries+proposers-1)/proposers
	var all errgroup.Group
	for i := range proposers {
		all.Go(func() (err error) {
			name := fmt.Sprint("load", i)
			for n := 1; n <= each && err == nil; n++ {
				err = cluster.Call(ctx, core.Keep, &keep.Op{ID: rand.Uint64(), Verb: keep.Replace, Name: name, On: []string{"nowhere"},
					Command: keep.Command{Name: name, Args: []string{value(n)}}}, nil)
			}
			return err
		})
	}
	err = all.Wait()
	took := time.Since(began)
	var listing keep.Listing
	if err := errors.Join(err, cluster.Call(ctx, core.List, nil, &listing)); err != nil {
		return err
	}
	for i := range proposers {
		if g := listing.Find(fmt.Sprint("load", i)); g == nil || g.Commands[0].Args[0] != value(each) {
			return fmt.Errorf("proposer %d's last entry is lost", i)
		}
	}
	_, err = fmt.Println(float64(each*proposers) / took.Seconds())
	return err
}

func value(n int) string { return fmt.Sprintf("%060d", n) }
