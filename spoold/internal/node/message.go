// Package node owns the processes that one job has on one host.
//
// A supervisor drives one Node for each of its job's hosts: its own directly,
// and the others through an agent at the far end of an ssh connection. Every
// process of the job descends from a Node, because launchers are given a shim
// in place of ssh, so a Node can end all that the job started, and does so by
// itself when it loses its supervisor.
//
// A Node decides nothing. It starts commands, relays what the shims on its
// host have to say, and copies output.
package node

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"spoolkit/spoold/internal/launch"
)

// AddressVariable names the variable in which shims find their Node's socket.
const AddressVariable = "SPOOLD_NODE"

// MarkVariable names the variable that marks a run's processes, so that they
// can be found if their supervisor dies where there is no cgroup.
const MarkVariable = "SPOOLD_RUN"

// Kind says what a Message means, and which of its fields count.
type Kind uint8

// Between a supervisor and a Node.
const (
	Hello  Kind = iota + 1 // up, from a new agent: Facts
	Begin                  // down: a job in Dir; shims may call if Shims
	Ready                  // up: Error, if it cannot begin
	Run                    // down: start command ID: Argv, Env, Dir, Stdin
	Signal                 // down: to command ID, or to the rank of Peer
	Exited                 // up: command ID, or the rank of Peer, ended with Status or Error
	Output                 // up, from an agent: Data on stream ID
	End                    // down: end every process
	Ended                  // up: none is left; OUT has Size, or -1
	Beat                   // down: the supervisor lives
	Lost                   // made by a Link when its ssh ends: Error
)

// Between a supervisor and a shim, which Peer names.
const (
	Launch  Kind = iota + 32 // up, from mpiexec: a script's Call; down: ID, Argv, Env, Plan
	Rank                     // up: rank Number of launch ID; down: Argv, Env, Stdin
	Remote                   // up: run Argv on Host; answered by Exited
	Release                  // down: the rank's shim may exit
	Hangup                   // up: the shim is gone
)

// Message is all that nodes, shims and supervisors say to each other.
type Message struct {
	Kind   Kind
	Peer   int
	ID     int
	Number int
	Host   string
	Argv   []string
	Env    []string
	Dir    string
	Stdin  string
	Shims  bool
	Signal syscall.Signal
	Status Status
	Error  string
	Data   []byte
	Size   int64
	Plan   *launch.Plan
	Call   *launch.Call
	Facts  *Facts
}

// Facts describe an agent's host.
type Facts struct {
	Plain  bool   // see launch.Plain
	Client string // the supervisor's address, as the host sees it
	Server string // the host's own address
}

// Status is how a process ended.
type Status syscall.WaitStatus

// Code returns the status as a shell would give it.
func (s Status) Code() int {
	if wait := syscall.WaitStatus(s); wait.Signaled() {
		return 128 + int(wait.Signal())
	}
	return syscall.WaitStatus(s).ExitStatus()
}

func (s Status) String() string {
	if wait := syscall.WaitStatus(s); wait.Signaled() {
		return fmt.Sprintf("was killed by %s (%s)", unix.SignalName(wait.Signal()), wait.Signal())
	}
	return fmt.Sprintf("exited with status %d", s.Code())
}

// NotStarted is the status of a command that could not be started.
const NotStarted = Status(127 << 8)
