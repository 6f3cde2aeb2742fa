// Package settings reads spoold's configuration, in TOML or in the original
// scheduler's form.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"spoolkit/internal/config"
	"spoolkit/internal/identity"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/accounts"
	"spoolkit/spoold/internal/folder"
)

const (
	systemSpool = "/var/spool/spoold"
	// SystemLink leads to the system spool's state, for users who may not read
	// its configuration.
	SystemLink = "/run/spoold"
)

// Settings is the configuration, with every default filled in and every path absolute.
type Settings struct {
	In, Out, Exe, State, Work string

	Hosts          string
	Mpiexec        string
	JobUser        string `toml:"job_user"`
	Scripts        bool
	Policy         string
	DefaultTimeout config.Duration `toml:"default_timeout"`
	MaxTimeout     config.Duration `toml:"max_timeout"`
	MaxOutput      config.Size     `toml:"max_output"`
	Settle         config.Duration
	OnFinish       string `toml:"on_finish"`
	Database       *accounts.Settings

	// Original is set for a scheduler.conf.
	Original bool `toml:"-"`
}

// Source is where the settings come from: -c or -d.
type Source struct {
	File string
	Dir  string
}

// Path returns the configuration file, which under -d need not exist.
func (s Source) Path() string {
	if s.Dir != "" {
		return filepath.Join(s.Dir, "spoold.toml")
	}
	return cmp.Or(s.File, config.Path("spoold"))
}

// System reports whether this is the machine's own spool.
func (s Source) System() bool { return s.Path() == config.Path("spoold") }

// Load reads the settings.
func (s Source) Load() (*Settings, error) {
	path := s.Path()
	source, err := text.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) && s.File == "" && s.Dir == "" {
		return nil, fmt.Errorf("%s does not exist; name a configuration with -c FILE, or use -d DIR, which needs none", path)
	} else if errors.Is(err, os.ErrPermission) {
		return nil, fmt.Errorf("%w; this is for the daemon's user, so try sudo", err)
	} else if err != nil && (s.Dir == "" || folder.Absent(err) != nil) {
		return nil, err
	}
	c := &Settings{In: "in", Out: "out", Exe: "exe", State: "state", JobUser: "spoold-job", Scripts: s.Dir != "", Policy: "fifo",
		MaxOutput: 4 << 30, Settle: config.Duration(3 * time.Second)}
	if s.System() {
		c.In, c.Out, c.Exe, c.State = systemSpool+"/in", systemSpool+"/out", systemSpool+"/exe", systemSpool+"/state"
	}
	if isOriginal(source) {
		err = c.readOriginal(path, source)
	} else {
		err = config.Decode(path, source, c)
	}
	if fault, ok := errors.AsType[*config.Error](err); ok && fault.Line > 0 && fault.Line == config.Line(source, "password") && !fault.Unknown {
		fault.Message = `a fault in the line that has the password; write password = "text"` // the parser would quote it
	} else if err == nil {
		err = c.complete(path, source)
	}
	return c, err
}

// StateDir returns where the daemon's socket is, even if the settings are
// faulty or not for the caller's eyes.
func (s Source) StateDir() string {
	if c, err := s.Load(); err == nil {
		return c.State
	} else if s.System() {
		return SystemLink
	}
	return filepath.Join(filepath.Dir(s.Path()), "state")
}

// Deputy returns the account for whatever runs for no user of its own: probes,
// on_finish, and the jobs of root and of logins.
func (c *Settings) Deputy(shared bool) (identity.User, error) {
	if !shared || os.Geteuid() != 0 {
		return identity.Self(), nil
	}
	user, err := identity.ByName(c.JobUser)
	if err != nil {
		return user, fmt.Errorf("job_user: %w; the administrator must make that account", err)
	} else if user.UID == 0 {
		return user, errors.New("job_user is root; the administrator must name an account without privileges")
	}
	return user, nil
}

// Exposed returns the file that holds the database's password, if others than
// its owner can read it. Path is the configuration's.
func (c *Settings) Exposed(path string) string {
	if c.Database == nil || c.Database.Password+c.Database.PasswordFile == "" {
		return ""
	}
	path = cmp.Or(c.Database.PasswordFile, path)
	if info, err := os.Stat(path); err == nil && info.Mode()&0o044 != 0 {
		return path
	}
	return ""
}

func (c *Settings) complete(path, source string) error {
	fault := func(key, message string) error {
		return &config.Error{File: path, Line: config.Line(source, key), Message: key + " " + message}
	}
	paths := []*string{&c.In, &c.Out, &c.Exe, &c.State, &c.Work, &c.Hosts}
	if strings.Contains(c.Mpiexec, "/") {
		paths = append(paths, &c.Mpiexec)
	}
	if c.Database != nil {
		paths = append(paths, &c.Database.PasswordFile)
	}
	if err := config.Resolve(path, paths...); err != nil {
		return err
	}
	c.Work = cmp.Or(c.Work, c.Out+"/.work")
	seen := map[string]string{}
	for _, dir := range [][2]string{{"in", c.In}, {"out", c.Out}, {"exe", c.Exe}, {"state", c.State}, {"work", c.Work}} {
		if dir[1] == "" {
			return fault(dir[0], "is empty; name a folder")
		} else if other := seen[dir[1]]; other != "" {
			return fault(dir[0], "is the same folder as "+other+"; give each its own")
		}
		seen[dir[1]] = dir[0]
	}
	if c.Policy = strings.ToLower(c.Policy); c.Policy != "fifo" && c.Policy != "fair" {
		return fault("policy", `must be "fifo" or "fair"`)
	}
	if c.DefaultTimeout == 0 {
		c.DefaultTimeout = min(config.Duration(time.Hour), cmp.Or(c.MaxTimeout, config.Duration(time.Hour)))
	} else if c.MaxTimeout != 0 && c.DefaultTimeout > c.MaxTimeout {
		return fault("default_timeout", "is above max_timeout")
	}
	return nil
}
