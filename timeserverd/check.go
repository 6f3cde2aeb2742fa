package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strings"

	"github.com/spf13/cobra"

	"spoolkit/internal/service"
	"spoolkit/timeserverd/internal/agent"
	"spoolkit/timeserverd/internal/paxos"
)

func newCheckCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Test the settings, the key and this machine, and start nothing",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s, err := o.load()
			if o.dir != "" && errors.Is(err, fs.ErrNotExist) {
				err = nil // the daemon makes the folder and the key
			} else if err == nil {
				_, err = s.network()
			}
			if err != nil {
				return err
			} else if err := checkPrivate(s.State); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			for _, warning := range s.warnings() {
				cmd.PrintErrln("timeserverd:", warning)
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "ok: node %s, peers %s, port %s, listen %s, ntp %s, key %q, state %q\n", orDash(s.Node),
				orDash(strings.Join(paxos.Names(s.peers), ",")), orDash(s.Port), orDash(s.Listen), orDash(s.NTP), s.Key, s.State)
			return service.WithStatus(service.IOError, err)
		},
	}
}

// warnings lists what will not stop the daemon, but may surprise its owner.
func (s setup) warnings() (warnings []string) {
	if s.Node != "" && !has(s.peers, s.Node) {
		warnings = append(warnings, s.Node+" is not among the peers, and has no vote unless member add gives it one; if it is one of them, set node")
	}
	if len(s.peers) == 2 {
		warnings = append(warnings, "two peers stop when either does; three outlive the loss of one")
	}
	for _, member := range s.peers {
		if s.sockets != "" {
			break
		} else if _, err := net.LookupHost(member.Addr); err != nil {
			warnings = append(warnings, fmt.Sprintf("peer %s has no address: %v", member.Name, err))
		}
	}
	if err := agent.Probe(); err != nil {
		warnings = append(warnings, "keep cannot run commands here: "+err.Error())
	}
	return warnings
}
