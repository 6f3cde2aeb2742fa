// Package shim is the programs that stand between a job and its MPI. Each is
// spoold's executable under another name, in the folder that the hosts share:
//
//	mpiexec, mpirun, srun   start the real launcher on the job's hosts
//	spoold-rsh              stands in for the launcher's ssh
//	spoold-rank             runs one rank and reports how it ended
//
// A job's arguments go from the supervisor to spoold-rank. No launcher sees
// them, so none can take them for options or for a second program.
package shim

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"spoolkit/internal/durable"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/launch"
	"spoolkit/spoold/internal/node"
	"spoolkit/spoold/internal/wire"
)

const (
	agentName = "spoold-agent"
	rankName  = "spoold-rank"
	rshName   = "spoold-rsh"
	prefix    = ".tools-"
	self      = "/proc/self/exe"
)

var launcherNames = []string{"mpiexec", "mpirun", "srun", "mpiexec.mpich", "mpiexec.hydra", "mpiexec.openmpi", "mpirun.mpich", "mpirun.openmpi"}

// Main runs the shim that the program was called as, and exits. Called as
// anything else, it returns.
func Main() {
	var status int
	var err error
	name := filepath.Base(os.Args[0])
	switch {
	case name == agentName:
		err = node.Agent()
	case name == rankName:
		status, err = rank(os.Args[1:])
	case name == rshName:
		status, err = rsh(os.Args[1:])
	case slices.Contains(launcherNames, name):
		err = mpiexec(name, os.Args[1:])
	default:
		return
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		status = 255
	}
	os.Exit(status)
}

// Tools is the folder that holds one build's shims.
type Tools string

// Agent returns the program that a node.Link starts.
func (t Tools) Agent() string { return string(t) + "/" + agentName }

// Mpiexec returns the program that starts a job's ranks.
func (t Tools) Mpiexec() string { return string(t) + "/mpiexec" }

// Env returns what a job that may call a launcher needs, given its PATH.
func (t Tools) Env(path string) []string {
	return append(launch.Env(string(t)+"/"+rshName), "PATH="+string(t)+":"+path)
}

// Functions returns the variables that give bash the launchers as functions,
// which outlast a PATH that a profile or a module has changed.
func (t Tools) Functions() (env []string) {
	for _, name := range launcherNames[:3] {
		env = append(env, "BASH_FUNC_"+name+"%%=() { "+text.Quote(string(t)+"/"+name)+` "$@"; }`)
	}
	return env
}

// ownName returns the name of this build's folder.
func ownName() (string, error) {
	info, err := os.Stat(self)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s%x-%x", prefix, info.Size(), info.ModTime().UnixNano()), nil
}

// Install puts this build's shims in work, unless they are there.
func Install(work string) (Tools, error) {
	name, err := ownName()
	if err != nil {
		return "", err
	}
	tools := work + "/" + name
	if _, err := os.Stat(tools + "/spoold"); err == nil {
		return Tools(tools), nil
	}
	err = cmp.Or(os.MkdirAll(tools, 0o755), os.Chmod(tools, 0o755))
	for _, name := range append([]string{agentName, rankName, rshName}, launcherNames...) {
		if failed := os.Symlink("spoold", tools+"/"+name); !errors.Is(failed, os.ErrExist) {
			err = cmp.Or(err, failed)
		}
	}
	if err != nil {
		return "", err
	}
	program, err := os.ReadFile(self)
	if err != nil {
		return "", err
	}
	return Tools(tools), durable.WriteFile(tools+"/spoold", program, 0o755)
}

// Prune removes the shims of other builds. No job may be using them.
func Prune(work string) {
	own, _ := ownName()
	entries, _ := os.ReadDir(work)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) && entry.Name() != own {
			_ = os.RemoveAll(filepath.Join(work, entry.Name())) // at worst it is litter
		}
	}
}

// ask opens the shim's talk with its supervisor, and returns the first answer.
// With lasting, the connection stays open through an exec, so that the
// supervisor learns when the launcher has ended.
func ask(question node.Message, lasting bool) (*wire.Conn[node.Message], node.Message, error) {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: os.Getenv(node.AddressVariable)})
	if err == nil && lasting {
		raw, _ := socket.SyscallConn() // it is open
		err = raw.Control(func(fd uintptr) { _, _ = syscall.Dup(int(fd)) })
	}
	if err != nil {
		return nil, node.Message{}, fmt.Errorf("not inside a running job: %w", err)
	}
	conn := wire.New[node.Message](socket, socket)
	conn.Send(question)
	answer, err := conn.Receive()
	if err == nil && answer.Error != "" {
		err = errors.New(answer.Error)
	}
	return conn, answer, err
}

// rsh takes ssh's arguments, and has the host's Node run the command.
func rsh(args []string) (int, error) {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		args = args[1:]
	}
	if len(args) < 2 {
		return 0, errors.New("needs a host and a command")
	}
	_, answer, err := ask(node.Message{Kind: node.Remote, Host: args[0], Argv: []string{"/bin/sh", "-c", strings.Join(args[1:], " ")}}, false)
	return answer.Status.Code(), err
}
