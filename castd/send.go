package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"spoolkit/castd/internal/cast"
	"spoolkit/castd/internal/store"
	"spoolkit/castd/internal/wire"
	"spoolkit/internal/clusterkey"
	"spoolkit/internal/config"
	"spoolkit/internal/hostlist"
	"spoolkit/internal/service"
	"spoolkit/internal/text"
)

// interrupted is the status of a copy that a signal ended, as a shell gives for Ctrl-C.
const interrupted = 130

type sendOptions struct {
	files                    []string
	out, key, timeout        string
	ssh, json, plan, partial bool
	port                     uint16
	mbits                    float64
}

func newSendCommand() *cobra.Command {
	var o sendOptions
	cmd := &cobra.Command{
		Use:   "castd -f FILE [-f FILE...] [-o DIR] HOSTS...",
		Short: "Copy files to many hosts in about the time of one copy",
		Long: "Copy files and folders to many hosts in about the time of one copy.\n" +
			"Each HOSTS word is a host file, or names and ranges such as node[01-16].",
		Example: "  castd -f data.bin hosts\n  castd -f app -o /opt 'node[01-16]'",
		Args: func(_ *cobra.Command, hosts []string) error {
			if len(hosts) == 0 {
				return errors.New("name the hosts, or a file that lists them")
			}
			return nil
		},
		RunE: o.run,
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&o.files, "file", "f", nil, "a `FILE` or folder to copy; give it once for each")
	flags.StringVarP(&o.out, "out", "o", "", "put the copies in `DIR` (default: at their own paths)")
	flags.StringVar(&o.key, "key", "", "use only the resident daemons, with the key in `FILE`")
	flags.BoolVar(&o.ssh, "ssh", false, "use only ssh")
	flags.Uint16Var(&o.port, "port", 0, fmt.Sprintf("the hosts' TCP `PORT` (default: %d for daemons, any over ssh)", wire.Port))
	flags.StringVar(&o.timeout, "timeout", "30s", "give up on a host that is silent or stuck for this `TIME`")
	flags.BoolVar(&o.partial, "partial", false, "after Ctrl-C, keep what has arrived for the next copy")
	flags.BoolVar(&o.plan, "plan", false, "print the trees and the predicted time, and copy nothing")
	flags.Float64Var(&o.mbits, "rate", 1000, "the links' speed in `MBIT`/s, for the chunk size and the prediction")
	flags.BoolVar(&o.json, "json", false, "print the verdicts, or the plan, as JSON")
	_ = cmd.MarkFlagRequired("file") // the flag exists
	cmd.MarkFlagsMutuallyExclusive("key", "ssh")
	return cmd
}

func (o *sendOptions) run(cmd *cobra.Command, words []string) error {
	for _, name := range []string{"out", "key"} { // an unset variable must not choose the default
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return service.WithStatus(service.Usage, fmt.Errorf("--%s is given an empty name", name))
		}
	}
	options, err := o.read(words)
	if err != nil {
		return err
	}
	screen := newScreen(cmd.ErrOrStderr())
	for _, path := range options.Source.Skipped {
		screen.notice(path + ": skipped; not a file, folder or link")
	}
	if o.plan {
		return printPlan(cmd.OutOrStdout(), options, o.json)
	}
	if options.Key, err = o.chooseKey(screen); err != nil {
		return err
	}
	ctx, stop := untilSignal(cmd.Context(), syscall.SIGHUP)
	defer stop()
	options.Notice, options.Progress = screen.notice, screen.startBar(options.Source.Size)
	verdicts, err := cast.Run(ctx, options)
	screen.endBar()
	if err != nil && ctx.Err() != nil {
		err = service.WithStatus(interrupted, errors.New("interrupted"))
	} else if errors.Is(err, store.ErrChanged) {
		err = service.WithStatus(service.TryAgain, err)
	}
	return errors.Join(service.WithStatus(service.IOError, err), printVerdicts(cmd.OutOrStdout(), verdicts, o.json), failures(verdicts))
}

// read checks the command line, and lists the hosts and the files.
func (o *sendOptions) read(words []string) (cast.Options, error) {
	options := cast.Options{SSH: o.key == "", Port: int(o.port), Rate: o.mbits * 1e6 / 8, Partial: o.partial}
	var err error
	if options.Timeout, err = config.ParseDuration(o.timeout); err != nil {
		return options, service.WithStatus(service.Usage, fmt.Errorf("--timeout: %w", err))
	}
	switch {
	case options.Timeout < time.Second || options.Timeout > wire.MaxTimeout:
		err = errors.New("--timeout must be from 1s to 1d")
	case !(o.mbits >= 0.001 && o.mbits <= 1e7):
		err = errors.New("--rate must be a speed in Mbit/s, such as 1000")
	case slices.Contains(o.files, ""):
		err = errors.New("-f is given an empty name")
	}
	if err != nil {
		return options, service.WithStatus(service.Usage, err)
	}
	if options.Hosts, err = readHosts(words); err != nil {
		return options, service.WithStatus(service.BadInput, err)
	}
	options.Source, err = store.Scan(o.files, o.out)
	return options, service.WithStatus(service.NoInput, err)
}

// readHosts joins the hosts of every word, keeping the first mention of each.
func readHosts(words []string) ([]hostlist.Host, error) {
	var hosts []hostlist.Host
	seen := map[string]bool{}
	for _, word := range words {
		found, err := readWord(word)
		if err != nil {
			return nil, err
		}
		for _, host := range found {
			if !seen[host.Name] {
				seen[host.Name] = true
				hosts = append(hosts, host)
			}
		}
		if len(hosts) > hostlist.MaxHosts {
			return nil, fmt.Errorf("more than %d hosts", hostlist.MaxHosts)
		}
	}
	return hosts, nil
}

// readWord reads a host file, or names and ranges. Those who know cp and scp
// may have meant the word as a source or a destination.
func readWord(word string) ([]hostlist.Host, error) {
	if info, err := os.Stat(word); err == nil && !info.IsDir() || strings.Contains(word, "/") {
		hosts, err := hostlist.Load(word)
		if err != nil {
			err = fmt.Errorf("%w\n%s was taken for a host file; each source needs its own -f, and the destination -o", err, word)
		}
		return hosts, err
	}
	hosts, err := hostlist.Parse("", word)
	if err != nil {
		err = fmt.Errorf("%s: no such host file, and%s", word, strings.TrimLeft(err.Error(), ":0123456789"))
	}
	return hosts, err
}

// chooseKey returns the daemons' key, or nil for ssh alone.
func (o *sendOptions) chooseKey(screen *screen) (clusterkey.Key, error) {
	if o.ssh {
		return nil, nil
	} else if o.key != "" {
		key, err := clusterkey.Load(o.key)
		return key, service.WithStatus(service.Denied, err)
	}
	path := clusterkey.Path("castd")
	key, err := clusterkey.Load(path)
	if errors.Is(err, fs.ErrNotExist) {
		screen.notice("using ssh, as there is no " + path)
	} else if err != nil {
		screen.notice("using ssh: " + err.Error())
	}
	return key, nil
}

// failures returns an error that lists the hosts with no copy, ready to paste.
func failures(verdicts []cast.Verdict) error {
	var failed []string
	for _, verdict := range verdicts {
		word := verdict.Host.Login()
		if verdict.Host.Addr != "" {
			word += " ifhn=" + verdict.Host.Addr
		}
		if verdict.Err != nil {
			failed = append(failed, word)
		}
	}
	if failed == nil {
		return nil
	}
	return service.WithStatus(service.Unavailable,
		fmt.Errorf("%d of %d hosts failed; to retry, give: %s", len(failed), len(verdicts), text.Quote(failed...)))
}
