package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"spoolkit/internal/identity"
	"spoolkit/spoold/internal/cluster"
	"spoolkit/spoold/internal/schedule"
	"spoolkit/spoold/internal/settings"
	"spoolkit/spoold/internal/shim"
)

// setup is one reading of the configuration and the host file.
type setup struct {
	*settings.Settings
	hosts      []cluster.Host
	sizes      []schedule.Host
	launchable sync.Map // programs that are known to have a launcher
}

func loadSetup(source settings.Source) (*setup, error) {
	c, err := source.Load()
	if err != nil {
		return nil, err
	}
	if exposed := c.Exposed(source.Path()); exposed != "" {
		if err := os.Chmod(exposed, 0o600); err != nil {
			return nil, fmt.Errorf("others can read the database's password: %w", err)
		}
		slog.Warn("others could read the database's password, so its file now has mode 600", "file", exposed)
	}
	s := &setup{Settings: c}
	s.hosts, err = cluster.Load(c.Hosts, c.Original)
	for _, host := range s.hosts {
		s.sizes = append(s.sizes, schedule.Host{Name: host.Name, Slots: host.Slots})
	}
	return s, err
}

func (d *daemon) configure(c *setup) {
	d.setup.Store(c)
	d.inbox.SetSettle(time.Duration(c.Settle))
	d.scheduler.SetFair(c.Policy == "fair")
	d.monitor.Set(c.hosts)
	d.setHosts()
}

// reload changes all of the configuration, or nothing.
func (d *daemon) reload() {
	c, err := loadSetup(d.source)
	if old := d.setup.Load(); err == nil && !sameSpool(c.Settings, old.Settings) {
		err = errors.New("in, out, state, work and database change only at a restart")
	}
	d.post(func() {
		if d.unloaded = err; err != nil {
			slog.Error("the configuration stays as it was", "error", err)
			return
		}
		d.configure(c)
		slog.Info("reloaded", "hosts", len(c.hosts))
	})
}

func sameSpool(a, b *settings.Settings) bool {
	return a.In == b.In && a.Out == b.Out && a.State == b.State && a.Work == b.Work &&
		(a.Database == b.Database || a.Database != nil && b.Database != nil && *a.Database == *b.Database)
}

// setHosts tells the scheduler which hosts take jobs.
func (d *daemon) setHosts() {
	var hosts []schedule.Host
	d.hosts, d.probing = map[string]cluster.State{}, false
	for _, state := range d.monitor.States() {
		drained := d.queue.Drained[state.Name]
		d.hosts[state.Name], d.probing = state, d.probing || !state.Known && !drained
		hosts = append(hosts, schedule.Host{Name: state.Name, Slots: state.Slots, Usable: state.Up && !drained})
	}
	d.scheduler.SetHosts(hosts)
}

func (d *daemon) probeLogin() (identity.User, string, error) {
	c := d.setup.Load()
	user, err := c.Deputy(d.inbox.Shared())
	if err != nil {
		return user, "", err
	}
	tools, err := shim.Install(c.Work)
	return user, tools.Agent(), err
}
