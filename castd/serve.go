package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/spf13/cobra"

	"spoolkit/castd/internal/relay"
	"spoolkit/internal/service"
)

const statusEvery = time.Second

func newServeCommand() *cobra.Command {
	var o daemonOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Receive copies, as a resident daemon",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return o.serve(cmd.Context()) },
	}
	o.addFlags(cmd)
	return cmd
}

func (o *daemonOptions) serve(ctx context.Context) error {
	service.StartLog()
	ctx, stop := untilSignal(ctx)
	defer stop()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	current, control, err := o.load()
	if err != nil {
		return err
	}
	listeners, err := listen(current.Listen)
	if err != nil {
		return service.WithStatus(service.Unavailable, err)
	}
	server := relay.NewServer(slog.Default())
	server.Configure(control, current.Roots)
	var serving sync.WaitGroup
	defer serving.Wait()
	for _, listener := range listeners {
		slog.Info("listening", "addr", listener.Addr(), "roots", current.Roots)
		serving.Go(func() { server.Serve(ctx, listener) })
	}
	service.Ready()
	for watchdog, refresh, shown := service.Watchdog(), time.Tick(statusEvery), ""; ; {
		// Active takes the lock that every link needs, so the watchdog vouches for it.
		if status := fmt.Sprintf("transfers: %d; roots: %s", server.Active(), strings.Join(current.Roots, " ")); status != shown {
			service.SetStatus(status)
			shown = status
		}
		select {
		case <-ctx.Done():
			service.Stopping()
			return nil
		case <-watchdog:
			service.Alive()
		case <-refresh:
		case <-reload:
			current = o.reload(server, current)
		}
	}
}

// reload applies new settings to the transfers that follow, if they are sound.
func (o *daemonOptions) reload(server *relay.Server, old settings) settings {
	fresh, control, err := o.load()
	if err != nil {
		slog.Error("keeping the old settings", "error", err)
		return old
	}
	if fresh.Listen != old.Listen {
		slog.Warn("a change of listen needs a restart")
		fresh.Listen = old.Listen
	}
	server.Configure(control, fresh.Roots)
	slog.Info("reloaded", "roots", fresh.Roots)
	return fresh
}

// listen returns the sockets that systemd passed, or else one on addr.
func listen(addr string) ([]net.Listener, error) {
	passed, err := activation.Listeners()
	if err != nil || len(passed) > 0 {
		if slices.Contains(passed, nil) {
			return nil, errors.New("systemd passed a socket that is not ListenStream")
		}
		return passed, err
	}
	listener, err := net.Listen("tcp", addr)
	return []net.Listener{listener}, err
}
