package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"spoolkit/internal/service"
	"spoolkit/internal/text"
	"spoolkit/timeserverd/internal/serve"
)

const (
	// hedge is how long one server has to answer before the next is asked too.
	hedge = 20 * time.Millisecond
	// askLimit is how long a server may be silent. It refuses before that.
	askLimit = serve.Hold + time.Second
	maxCount = 1_000_000
)

func newAskCommand(o *options) *cobra.Command {
	var count int
	cmd := &cobra.Command{
		Use:       "ask WORD [ADDR...]",
		Short:     "Print the cluster's " + strings.Join(serve.Words, ", "),
		Args:      cobra.MinimumNArgs(1),
		ValidArgs: serve.Words,
		RunE: func(cmd *cobra.Command, args []string) error {
			word := strings.ToLower(args[0])
			if !slices.Contains(serve.Words, word) {
				return failf(service.Usage, "unknown word %q; try %s", args[0], strings.Join(serve.Words, ", "))
			} else if count < 1 || count > maxCount {
				return failf(service.Usage, "--count must be from 1 to %d", maxCount)
			}
			servers, err := o.servers(args[1:])
			if err != nil {
				return err
			}
			answers, err := askAny(cmd.Context(), servers, word, count)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(answers)
			}
			return err
		},
	}
	cmd.Flags().IntVarP(&count, "count", "n", 1, "print `N` answers")
	return cmd
}

// servers returns the addresses that were given or, with none, this machine's
// and then the peers'.
func (o *options) servers(given []string) (servers []string, err error) {
	for _, word := range given {
		server, err := address(word, timePort)
		if err != nil {
			return nil, service.WithStatus(service.Usage, err)
		}
		servers = append(servers, server)
	}
	if servers != nil {
		return servers, nil
	}
	s, err := o.load()
	if err != nil {
		return nil, err
	}
	host, port, err := net.SplitHostPort(s.Listen)
	if err != nil {
		port = timePort
	} else if net.ParseIP(host).IsUnspecified() {
		servers = []string{":" + port}
	} else {
		servers = []string{s.Listen}
	}
	for _, member := range slices.Backward(s.peers) {
		if s.sockets == "" && (member.Name != s.Node || s.Listen == "") {
			servers = append(servers, net.JoinHostPort(member.Addr, port))
		}
	}
	return servers, nil
}

// askAny returns the first whole answer. It turns to the next server when one
// fails or is slow, and goes on waiting for the slow one.
func askAny(ctx context.Context, servers []string, word string, count int) ([]byte, error) {
	type outcome struct {
		answers []byte
		err     error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan outcome, len(servers))
	faults := []error{errors.New("no server gives the time")}
	for asked := 0; len(faults) <= len(servers); {
		var slow <-chan time.Time
		if asked < len(servers) {
			server := servers[asked]
			go func() {
				answers, err := askOne(ctx, server, word, count)
				outcomes <- outcome{answers, err}
			}()
			asked, slow = asked+1, time.After(hedge+time.Duration(count)*time.Microsecond)
		}
		select {
		case <-slow:
		case o := <-outcomes:
			if o.err == nil {
				return o.answers, nil
			}
			faults = append(faults, o.err)
		}
	}
	return nil, service.WithStatus(service.Unavailable, errors.Join(faults...))
}

func askOne(ctx context.Context, server, word string, count int) (answers []byte, err error) {
	defer func() {
		if failed, is := errors.AsType[*net.OpError](err); is {
			err = failed.Err
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", server, err)
		}
	}()
	conn, err := (&net.Dialer{Timeout: askLimit}).DialContext(ctx, "tcp", server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	go func() { _, _ = io.WriteString(conn, strings.Repeat(word+"\n", count)) }() // the reader meets any failure
	for in := bufio.NewReader(conn); count > 0; count-- {
		if in.Buffered() < serve.MaxLine {
			_ = conn.SetReadDeadline(time.Now().Add(askLimit)) // fails only once closed
		}
		line, err := in.ReadSlice('\n')
		if err != nil {
			return nil, err
		} else if len(line) < 2 || len(bytes.TrimLeft(line, "0123456789-:.TZ")) != 1 {
			return nil, errors.New(text.Printable(strings.TrimPrefix(strings.TrimSpace(string(line)), serve.Refused)))
		}
		answers = append(answers, line...)
	}
	return answers, nil
}
