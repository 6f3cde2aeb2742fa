package node

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"spoolkit/internal/identity"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/wire"
)

// Node runs one job at a time. A process has at most one Node, and only one
// goroutine calls its methods.
type Node struct {
	family   *family
	emit     func(Message)
	null     *os.File
	cgroup   string // "" once it proves unusable
	cgroupFD int
	streams  [2]stream

	// From Begin to End.
	user     identity.User
	dir      string
	listener *net.UnixListener
	commands map[int]int    // ID → pid
	busy     sync.WaitGroup // commands, the listener and peers

	mu       sync.Mutex // guards the rest
	peers    map[int]*wire.Conn[Message]
	lastPeer int
}

// New returns this process's Node, which reports through emit. Its jobs run
// in a cgroup at that path, if it can make one.
func New(cgroup string, emit func(Message)) (*Node, error) {
	null, err := os.Open(os.DevNull)
	return &Node{family: newFamily(), emit: emit, null: null, cgroup: cgroup, cgroupFD: -1, commands: map[int]int{}}, err
}

// Begin prepares for a job that runs as user and prints to stdout and stderr.
// End must follow, even after an error.
func (n *Node) Begin(m Message, user identity.User, stdout, stderr io.Writer) error {
	n.user, n.dir = user, m.Dir
	if n.cgroupFD < 0 {
		if n.cgroupFD = openCgroup(n.cgroup); n.cgroupFD < 0 {
			n.cgroup = ""
		}
	}
	if err := cmp.Or(n.streams[0].open(user, stdout), n.streams[1].open(user, stderr)); err != nil || !m.Shims {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: "@spoold-" + folder.Token()})
	if err == nil {
		n.listener, n.peers = listener, map[int]*wire.Conn[Message]{}
		n.busy.Go(func() { n.accept(listener) })
	}
	return err
}

// Send carries out a Run or a Signal, or passes a message on to its Peer.
func (n *Node) Send(m Message) {
	switch {
	case m.Peer != 0:
		n.mu.Lock()
		peer := n.peers[m.Peer]
		n.mu.Unlock()
		if peer != nil {
			peer.Send(m)
		}
	case m.Kind == Signal:
		n.family.signal(n.commands[m.ID], m.Signal)
	case m.Kind == Run:
		n.busy.Add(1)
		exited := func(status Status, problem string) {
			defer n.busy.Done()
			n.emit(Message{Kind: Exited, ID: m.ID, Status: status, Error: problem})
		}
		if err := n.run(m, func(status Status) { exited(status, "") }); err != nil {
			go exited(NotStarted, err.Error())
		}
	}
}

func (n *Node) run(m Message, exited func(Status)) error {
	stdin := n.null
	if m.Stdin != "" {
		if err := n.user.Do(func() (err error) {
			stdin, _, err = folder.OpenPlain(m.Stdin)
			return err
		}); err != nil {
			return fmt.Errorf("stdin: %w", err)
		}
		defer stdin.Close()
	}
	if n.listener != nil {
		m.Env = append(m.Env[:len(m.Env):len(m.Env)], AddressVariable+"="+n.listener.Addr().String())
	}
	attr := &syscall.ProcAttr{
		Dir: m.Dir, Env: m.Env, Files: []uintptr{stdin.Fd(), uintptr(n.streams[0].writer), uintptr(n.streams[1].writer)},
		Sys: &syscall.SysProcAttr{Setpgid: true, Credential: n.user.Credential(), UseCgroupFD: n.cgroupFD >= 0, CgroupFD: n.cgroupFD},
	}
	pid, err := n.family.start(m.Argv, attr, exited)
	if err != nil && attr.Sys.UseCgroupFD { // a sandbox may forbid clone3
		attr.Sys.UseCgroupFD = false
		pid, err = n.family.start(m.Argv, attr, exited)
	}
	if err != nil {
		return fmt.Errorf("cannot start %s in %s: %w", m.Argv[0], m.Dir, err)
	}
	n.commands[m.ID] = pid
	return nil
}

func (n *Node) accept(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			_ = listener.Close() // shims must fail, not wait
			return
		}
		peer := wire.New[Message](conn, conn)
		uid, err := wire.PeerUID(conn)
		n.mu.Lock()
		if err == nil && uid == n.user.UID && n.peers != nil {
			n.lastPeer++
			number := n.lastPeer
			n.peers[number] = peer
			n.busy.Go(func() { n.relay(number, peer) })
		} else {
			peer.Close()
		}
		n.mu.Unlock()
	}
}

func (n *Node) relay(number int, peer *wire.Conn[Message]) {
	for {
		m, err := peer.Receive()
		if err != nil {
			break
		}
		m.Peer = number
		n.emit(m)
	}
	peer.Close()
	n.mu.Lock()
	delete(n.peers, number)
	n.mu.Unlock()
	n.emit(Message{Kind: Hangup, Peer: number})
}

// End ends every descendant of this process but the spared children, and
// emits Ended, last, once all their output is written. Other messages may
// come first, so whoever reads them must not wait for End.
func (n *Node) End(spared []int) {
	killAll(func() []int {
		left := n.family.descendants(spared)
		if len(left) > 0 {
			n.Close() // a cgroup that has been killed may kill newcomers too
		}
		return left
	})
	if n.listener != nil {
		_ = n.listener.Close() // accept may have closed it
		n.mu.Lock()
		for _, peer := range n.peers {
			peer.Close()
		}
		n.peers = nil
		n.mu.Unlock()
	}
	n.busy.Wait()
	n.streams[0].close()
	n.streams[1].close()
	n.listener = nil
	clear(n.commands)
	ended := Message{Kind: Ended, Size: -1}
	var stat unix.Stat_t
	if n.dir != "" && unix.Lstat(n.dir+"/OUT", &stat) == nil {
		ended.Size = stat.Size
	}
	n.emit(ended)
}

// Close removes the Node's cgroup, with all that is in it.
func (n *Node) Close() {
	if n.cgroupFD >= 0 {
		_ = unix.Close(n.cgroupFD) // a path, with nothing to flush
		n.cgroupFD = -1
		RemoveCgroup(n.cgroup)
	}
}
