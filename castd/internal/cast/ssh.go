package cast

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"spoolkit/castd/internal/relay"
	"spoolkit/castd/internal/wire"
	"spoolkit/internal/clusterkey"
	"spoolkit/internal/remote"
)

// AgentCommand is the subcommand that must call Agent.
const AgentCommand = "agent"

const (
	// maxLogins is how many ssh connections are being set up at once.
	maxLogins = 128
	// maxExit is how long an agent has to end once it is told to.
	maxExit = 2 * time.Second
)

// sshStarter is what the hosts that are reached over ssh share.
type sshStarter struct {
	notice sync.Once
	turns  chan struct{}
}

var self = sync.OnceValues(func() (*remote.Program, error) { return remote.Self("castd") })

// overSSH starts an agent on the host, and keeps a control link to it. The
// agent is told a key of its own and answers with the address to dial.
func (l *link) overSSH(ctx context.Context) error {
	program, err := self()
	if err != nil {
		return err
	}
	// Every host holds the transfer's key, which must not let it command another.
	key := clusterkey.New()
	if l.tls, err = wire.TLS(key); err != nil {
		return err
	}
	// Until the agent runs, ctx ends ssh at once. Then it has maxExit to go by itself.
	sshCtx, kill := context.WithCancel(context.WithoutCancel(ctx))
	defer kill()
	starting := context.AfterFunc(ctx, kill)
	l.broadcast.ssh.turns <- struct{}{}
	agent, err := program.Start(sshCtx, l.host.Host, []string{AgentCommand, strconv.Itoa(l.Port)},
		"-o", fmt.Sprint("ServerAliveCountMax=", max(3, int(l.Timeout.Seconds()))))
	<-l.broadcast.ssh.turns
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(agent.Stdin, "%s\n", key) // if this fails, so does the read
	slow := time.AfterFunc(max(l.Timeout, wire.DialTimeout), kill)
	line, err := agent.Stdout.ReadString('\n')
	slow.Stop()
	starting()
	if err != nil {
		return cmp.Or(agent.Wait(), errors.New("castd did not start there"))
	}
	ip, port, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
	l.addr = net.JoinHostPort(cmp.Or(l.host.Addr, ip, l.host.Name), port)
	if err = l.keep(ctx); l.heard.IsZero() && !errors.As(err, new(refusal)) {
		err = fmt.Errorf("ssh works, but not TCP to %s (see --port): %w", l.addr, err)
	}
	l.post(ctx, event{kind: failed, err: err})
	defer time.AfterFunc(maxExit, kill).Stop()
	_ = agent.Wait() // the verdict is in
	return err
}

// Agent receives one transfer for overSSH. It lasts until in ends, which is
// when the sender is done with it or has died.
func Agent(ctx context.Context, port string, in io.Reader, out io.Writer) error {
	lines := bufio.NewReader(in)
	key, err := lines.ReadString('\n')
	if err != nil {
		return fmt.Errorf("no key on standard input: %w", err)
	}
	config, err := wire.TLS([]byte(strings.TrimSuffix(key, "\n")))
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", ":"+port)
	if err != nil {
		return err
	}
	// The name that ssh was given may be an alias that only ssh knows.
	ip := ""
	if ends := strings.Fields(os.Getenv("SSH_CONNECTION")); len(ends) == 4 {
		ip = ends[2]
	}
	_, _ = fmt.Fprintln(out, ip, listener.Addr().(*net.TCPAddr).Port) // if this fails, in ends too
	ctx, stop := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, lines)
		stop()
	}()
	server := relay.NewServer(slog.New(slog.DiscardHandler))
	server.Configure(config, nil)
	server.Serve(ctx, listener)
	return nil
}
