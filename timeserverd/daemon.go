package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"spoolkit/internal/clusterkey"
	"spoolkit/internal/service"
	"spoolkit/timeserverd/internal/client"
	"spoolkit/timeserverd/internal/paxos"
	"spoolkit/timeserverd/internal/peer"
)

// daemon is the parent process. It owns the public ports, so that a client's
// connection outlives any replica.
type daemon struct {
	*options
	given     func(flag string) bool
	listen    string
	ntp       string
	replicas  int
	hostsFile string
	port      int

	setup   setup
	network *peer.Network
	cluster *client.Client
	ports   ports
}

func newDaemonCommand(o *options) *cobra.Command {
	d := daemon{options: o}
	cmd := &cobra.Command{
		Use:   "timeserverd",
		Short: "Serve one clock through failures, and keep commands alive",
		Long:  "With no command, timeserverd runs the daemon: one node of a cluster or, with -d, a whole one.",
		Example: "  timeserverd -d /tmp/clock &\n" +
			"  timeserverd -d /tmp/clock ask now",
		RunE: func(cmd *cobra.Command, _ []string) error { return d.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	d.given = flags.Changed
	flags.StringVar(&d.listen, "listen", "", "serve time on `ADDR` (default :"+timePort+"; with -d alone, 127.0.0.1:"+timePort+")")
	flags.StringVar(&d.ntp, "ntp", "", "serve SNTP on `ADDR`")
	flags.IntVar(&d.replicas, "replicas", 3, "with -d, fork `N` replicas on this machine")
	flags.StringVar(&d.hostsFile, "hosts", "", "with -d, fork a replica on each live host in `FILE`, over ssh")
	flags.IntVar(&d.port, "port", peer.Port, "with --hosts, the `PORT` on which the replicas meet")
	cmd.MarkFlagsMutuallyExclusive("replicas", "hosts")
	return cmd
}

// configure returns the settings in force: the file's or the folder's, under the flags.
func (d *daemon) configure() (s setup, err error) {
	switch {
	case d.dir == "" && (d.given("replicas") || d.given("hosts")):
		return s, failf(service.Usage, "--replicas and --hosts need a folder; add -d DIR")
	case d.given("port") && d.hostsFile == "":
		return s, failf(service.Usage, "--port goes with --hosts; for the time port, give --listen")
	case d.replicas < 1 || d.replicas > paxos.MaxMembers:
		return s, failf(service.Usage, "--replicas must be from 1 to %d", paxos.MaxMembers)
	}
	if s, err = d.load(); d.dir != "" && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		err = d.configureFolder(&s)
	}
	if err != nil {
		return s, err
	}
	var badListen, badNTP error
	if d.given("listen") {
		s.Listen, badListen = address(d.listen, timePort)
	}
	if d.given("ntp") {
		s.NTP, badNTP = address(d.ntp, ntpPort)
	}
	return s, service.WithStatus(service.Usage, errors.Join(badListen, badNTP, checkPort(d.port)))
}

func (d *daemon) configureFolder(s *setup) error {
	remote, founded := d.hostsFile != "", s.peers != nil
	switch {
	case founded && remote && s.sockets != "":
		return failf(service.Usage, "%s holds a cluster on this machine; for --hosts, choose a new folder", d.dir)
	case founded && !remote && s.sockets == "":
		return failf(service.Usage, "%s holds a cluster on other hosts; add --hosts FILE", d.dir)
	case founded && d.given("replicas") && d.replicas != len(s.peers):
		return failf(service.Usage, "%s began with %d replicas; leave out --replicas, and use member add or member remove", d.dir, len(s.peers))
	case remote:
		if s.Listen = ":" + timePort; !founded || d.given("port") {
			s.Port = d.port
		}
		return nil
	}
	s.Listen, s.sockets = "127.0.0.1:"+timePort, s.State
	for i := 1; !founded && i <= d.replicas; i++ {
		s.peers = append(s.peers, paxos.Member{Name: fmt.Sprint("replica", i)})
	}
	return nil
}

func (d *daemon) run(ctx context.Context) (err error) {
	service.StartLog()
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	outliveReader()

	if d.setup, err = d.configure(); err != nil {
		return err
	}
	var crew crew = &forks{}
	if d.hostsFile != "" {
		if crew, err = newFleet(d.hostsFile); err != nil {
			return err
		}
	}
	lock, err := claim(d.setup.State)
	if err != nil {
		return err
	}
	defer lock.Close()
	defer d.close(stop, crew)
	if err := d.open(ctx, crew); err != nil {
		return err
	}
	slog.Info("ready", "listen", d.ports.lines.bound, "ntp", cmp.Or(d.ports.sntp.bound, "off"), "state", d.setup.State)
	service.Ready()
	d.watch(ctx, crew, hangups)
	service.Stopping()
	return nil
}

// crew is the processes that run the replicas: forks, or a fleet.
type crew interface {
	// muster may name the peers of a cluster that has none yet.
	muster(ctx context.Context, s *setup) error
	// start runs the replicas until ctx ends.
	start(ctx context.Context, s setup, network *peer.Network, cluster *client.Client) error
	// follow takes note of the members.
	follow(ctx context.Context, members []paxos.Member)
	wait()
}

// open takes the ports before all else, so that a failure leaves nothing behind.
func (d *daemon) open(ctx context.Context, crew crew) (err error) {
	if err := d.ports.bind(d.setup.settings); err != nil {
		return err
	} else if err := crew.muster(ctx, &d.setup); err != nil {
		return err
	}
	if d.dir != "" {
		if _, err := clusterkey.Create(d.setup.Key); err != nil && !errors.Is(err, fs.ErrExist) {
			return service.WithStatus(service.IOError, err)
		}
		if err := d.setup.saveFolder(d.ports.lines.bound); err != nil {
			return service.WithStatus(service.IOError, err)
		}
	}
	if d.network, err = d.setup.network(); err != nil {
		return err
	}
	d.cluster = client.New(d.network, d.setup.Node)
	d.ports.serve(d.cluster)
	return crew.start(ctx, d.setup, d.network, d.cluster)
}

// watch follows the cluster, and answers systemd, until ctx ends.
func (d *daemon) watch(ctx context.Context, crew crew, hangups <-chan os.Signal) {
	watchdog, shown, logged := service.Watchdog(), "", ""
	var lasted <-chan time.Time // so that a passing election is not logged
	for {
		state, news := d.cluster.State()
		crew.follow(ctx, state.Members)
		if line := headline(state); line != shown {
			shown, lasted = line, time.After(time.Second)
			service.SetStatus(line)
		}
		select {
		case <-ctx.Done():
			return
		case <-news:
		case <-lasted:
			if shown != logged && state.Leader == "" {
				slog.Warn(shown)
			} else if shown != logged {
				slog.Info(shown)
			}
			logged = shown
		case <-watchdog:
			service.Alive()
		case <-hangups:
			if err := d.reload(); err != nil {
				slog.Error("cannot reload; the old settings stand", "error", err)
			}
		}
	}
}

func headline(state client.State) string {
	if state.Leader == "" {
		return state.Trouble().Error()
	}
	return fmt.Sprintf("%s leads; %d of %d members are up", state.Leader, len(state.Members)-len(state.Missing()), len(state.Members))
}

// reload moves the public ports. Open connections stay.
func (d *daemon) reload() error {
	if d.dir != "" {
		return nil
	}
	next, err := d.configure()
	if err != nil {
		return err
	}
	defer d.ports.serve(d.cluster)
	if err := d.ports.bind(next.settings); err != nil {
		return err
	}
	slog.Info("reloaded", "listen", d.ports.lines.bound, "ntp", cmp.Or(d.ports.sntp.bound, "off"))
	old := d.setup
	if key, _ := clusterkey.Load(next.Key); !slices.Equal(key, d.network.Key) || !slices.Equal(next.peers, old.peers) ||
		next.Node != old.Node || next.Port != old.Port || next.State != old.State {
		slog.Warn("a change to node, peers, port, key or state takes effect at the next start")
	}
	return nil
}

// close sends the clients to other nodes, then ends the kept commands and the replicas.
func (d *daemon) close(stop func(), crew crew) {
	stop()
	d.ports.close()
	if crew.wait(); d.cluster != nil {
		d.cluster.Close()
	}
}

// outliveReader lets a process go on when whatever read its log has gone.
func outliveReader() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
