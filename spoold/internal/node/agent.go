package node

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"spoolkit/internal/identity"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/launch"
	"spoolkit/spoold/internal/wire"
)

const (
	// BeatEvery is how often a supervisor with a job must be heard from.
	BeatEvery = time.Second
	// busySilence is how long a job outlives the last word of its supervisor.
	busySilence = 10 * time.Second
	// IdleSilence is how long an agent without a job does.
	IdleSilence = 10 * time.Minute

	// greeting marks the end of whatever a login prints.
	greeting = "spoold agent 1\n"
)

// Agent serves a Node on standard input and output, until they close or fall
// silent. It then ends every process that it started.
func Agent() error {
	conn := wire.New[Message](os.Stdin, os.Stdout)
	n, err := New(CgroupPath(folder.Token()), conn.Send)
	if err != nil {
		return err
	}
	cgroup := n.cgroup
	leave := func() { // must not wait for the connection, which may be stuck
		RemoveCgroup(cgroup)
		killAll(func() []int { return n.family.descendants(nil) })
		os.Exit(0)
	}
	silence := time.AfterFunc(IdleSilence, leave)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGTERM, syscall.SIGINT, syscall.SIGPIPE)
	go func() { <-signals; leave() }()

	facts := &Facts{Plain: launch.Plain()}
	if ends := strings.Fields(os.Getenv("SSH_CONNECTION")); len(ends) == 4 {
		facts.Client, facts.Server = ends[0], ends[2]
	}
	fmt.Print("\n" + greeting)
	conn.Send(Message{Kind: Hello, Facts: facts})
	for limit := IdleSilence; ; silence.Reset(limit) {
		m, err := conn.Receive()
		if err != nil {
			leave()
		}
		switch m.Kind {
		case Begin:
			limit = busySilence
			conn.Send(Message{Kind: Ready, Error: begin(n, m, conn)})
		case End:
			limit = IdleSilence
			go n.End(nil)
		case Beat:
		default:
			n.Send(m)
		}
	}
}

func begin(n *Node, m Message, conn *wire.Conn[Message]) string {
	if err := n.Begin(m, identity.User{UID: os.Getuid()}, forward{conn, 0}, forward{conn, 1}); err != nil {
		return err.Error()
	}
	if _, err := os.Stat(m.Dir + "/."); err != nil {
		return fmt.Sprintf("the working directory is out of reach (%v); run spoold check", err)
	}
	return ""
}

// forward sends a stream to the supervisor.
type forward struct {
	conn   *wire.Conn[Message]
	stream int
}

func (f forward) Write(data []byte) (int, error) {
	f.conn.Send(Message{Kind: Output, ID: f.stream, Data: data})
	return len(data), nil
}
