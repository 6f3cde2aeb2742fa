package node

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"spoolkit/internal/hostlist"
	"spoolkit/internal/identity"
	"spoolkit/internal/remote"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/wire"
)

// Link is an ssh connection to an agent.
type Link struct {
	*wire.Conn[Message]
	PID int
	// Drop ends the connection. Lost follows.
	Drop context.CancelFunc
}

// SSH returns ssh set to run a shell line on host as user.
func SSH(ctx context.Context, host hostlist.Host, user identity.User, line string) *exec.Cmd {
	if user.UID != os.Getuid() {
		host.User = "" // a host file's user@ is the administrator's own login
	}
	// A shared connection would die with whichever job had opened it.
	cmd := remote.Command(ctx, host, line, "-o", "ControlPath=none", "-o", "LogLevel=INFO", "-o", "ClearAllForwardings=yes")
	cmd.Dir, cmd.Env = "/", user.Env()
	if agent := os.Getenv("SSH_AUTH_SOCK"); agent != "" && user.UID == os.Getuid() {
		cmd.Env = append(cmd.Env, "SSH_AUTH_SOCK="+agent)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user.Credential(), Setsid: true}
	return cmd
}

// Dial starts the agent at that path on host. Its messages go to emit, from
// another goroutine: Hello first, if it gets that far, and always Lost last.
func Dial(host hostlist.Host, user identity.User, agent string, emit func(Message)) (*Link, error) {
	stdin, toAgent, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	ctx, drop := context.WithCancel(context.Background())
	cmd := SSH(ctx, host, user, "exec "+text.Quote(agent))
	var complaints LastLine
	cmd.Stdin, cmd.Stderr = stdin, &complaints
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		drop()
		return nil, cmp.Or(err, toAgent.Close())
	}
	in := bufio.NewReader(stdout)
	link := &Link{Conn: wire.New[Message](in, toAgent), PID: cmd.Process.Pid, Drop: drop}
	go func() {
		defer context.AfterFunc(ctx, func() { _ = stdout.Close() })() // ssh's own children may hold it open
		for alive := greeted(in); alive; {
			m, err := link.Receive()
			if alive = err == nil && m.Kind != Lost; alive {
				emit(m)
			}
		}
		link.Close()
		if _, err := in.Peek(1); err != io.EOF {
			drop()
		}
		_ = cmd.Wait() // a Node's reaper may have taken the status; the last line says more
		drop()
		emit(Message{Kind: Lost, Error: cmp.Or(complaints.String(), "the connection closed")})
	}()
	return link, nil
}

func greeted(in *bufio.Reader) bool {
	for range 10000 {
		if line, err := in.ReadSlice('\n'); string(line) == greeting {
			return true
		} else if len(line) == 0 && err != nil {
			break
		}
	}
	return false
}

// LastLine keeps the end of what is written to it.
type LastLine struct{ tail []byte }

func (l *LastLine) Write(data []byte) (int, error) {
	l.tail = append(l.tail, data...)
	l.tail = l.tail[max(0, len(l.tail)-400):]
	return len(data), nil
}

func (l *LastLine) String() string {
	tail := strings.TrimSpace(string(l.tail))
	return tail[strings.LastIndexByte(tail, '\n')+1:]
}
