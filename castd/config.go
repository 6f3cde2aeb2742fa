package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"spoolkit/castd/internal/wire"
	"spoolkit/internal/clusterkey"
	"spoolkit/internal/config"
	"spoolkit/internal/service"
)

// settings are castd.toml(5).
type settings struct {
	Roots  []string `toml:"roots"`
	Key    string   `toml:"key"`
	Listen string   `toml:"listen"`
}

// daemonOptions are the flags of serve and check, which override the file.
type daemonOptions struct {
	file string
	settings
}

func (o *daemonOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&o.file, "config", "c", "", "read settings from `FILE` (default "+config.Path("castd")+")")
	flags.StringVar(&o.Key, "key", "", "the cluster key's `FILE` (default "+clusterkey.Path("castd")+")")
	flags.StringArrayVar(&o.Roots, "root", nil, "a `DIR` that senders may write below; give it once for each")
	flags.StringVar(&o.Listen, "listen", "", fmt.Sprintf("listen on `ADDR` (default :%d)", wire.Port))
}

// load returns the settings in force, checked, and the TLS that their key gives.
func (o *daemonOptions) load() (s settings, control *tls.Config, err error) {
	defer func() { err = service.WithStatus(service.BadConfig, err) }()
	if s, err = o.merge(); err != nil {
		return s, nil, err
	}
	if _, err := net.ResolveTCPAddr("tcp", s.Listen); err != nil {
		return s, nil, fmt.Errorf("listen %q is not an address; try :%d or 10.0.0.5:%[2]d", s.Listen, wire.Port)
	}
	if len(s.Roots) == 0 {
		return s, nil, fmt.Errorf("nowhere to write; set roots in %s, or give --root", cmp.Or(o.file, config.Path("castd")))
	}
	for _, root := range s.Roots {
		if info, err := os.Stat(root); err != nil || !info.IsDir() {
			return s, nil, fmt.Errorf("root %q is not a folder; make it, for the daemon's user", root)
		}
	}
	key, err := clusterkey.Load(s.Key)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil, fmt.Errorf("no key at %s; copy the cluster's there, or make one with castd keygen", s.Key)
	} else if err != nil {
		return s, nil, err
	}
	control, err = wire.TLS(key)
	return s, control, err
}

func (o *daemonOptions) merge() (s settings, err error) {
	file := cmp.Or(o.file, config.Path("castd"))
	if err := config.Load(file, &s); err != nil && (o.file != "" || !errors.Is(err, fs.ErrNotExist)) {
		return s, err
	}
	given := settings{slices.Clone(o.Roots), o.Key, o.Listen}
	if err := errors.Join(s.resolve(file), given.resolve(".")); err != nil {
		return s, err
	}
	if given.Roots != nil {
		s.Roots = given.Roots
	}
	s.Key, s.Listen = cmp.Or(given.Key, s.Key, defaultKey()), cmp.Or(given.Listen, s.Listen, fmt.Sprint(":", wire.Port))
	return s, nil
}

// resolve makes the paths absolute, starting at the folder of file.
func (s *settings) resolve(file string) error {
	paths := []*string{&s.Key}
	for i := range s.Roots {
		paths = append(paths, &s.Roots[i])
	}
	return config.Resolve(file, paths...)
}

// defaultKey is the installed key or, under systemd, the copy of it that the
// daemon's user may read.
func defaultKey() string {
	if dir := os.Getenv("CREDENTIALS_DIRECTORY"); dir != "" {
		return filepath.Join(dir, "castd.key")
	}
	return clusterkey.Path("castd")
}

func newCheckCommand() *cobra.Command {
	var o daemonOptions
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Test the daemon's settings and key, and start nothing",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, _, err := o.load()
			if err == nil {
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "ok: key %q, roots %q, listen %q\n", s.Key, s.Roots, s.Listen)
			}
			return err
		},
	}
	o.addFlags(cmd)
	return cmd
}
