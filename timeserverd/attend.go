package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/BurntSushi/toml"

	"spoolkit/internal/clusterkey"
	"spoolkit/internal/durable"
	"spoolkit/timeserverd/internal/agent"
)

const attendCommand = "attend"

// commission tells an attendant which node to run. Without a Node, it only
// shows that the host is alive and has room for one.
type commission struct {
	Dir      string
	Settings settings
	Key      clusterkey.Key
	Replace  bool // any node that an earlier run has left there
}

// attend is the process that --hosts runs on a host. It starts a node in a
// session of its own, and ends when the node does. The node stops only if a
// second order says so: the cluster must outlive the machine that started it.
func attend() error {
	var c commission
	orders := json.NewDecoder(os.Stdin)
	if err := orders.Decode(&c); err != nil {
		return err
	} else if err := makePrivate(c.Dir); err != nil || c.Settings.Node == "" {
		return err
	} else if err := makePrivate(c.Settings.State); err != nil {
		return err
	}
	node, err := c.findNode()
	if err == nil && node != nil && c.Replace {
		err = node.Signal(syscall.SIGTERM)
		awaitExit(node)
		node = nil
	}
	if err == nil && node == nil {
		node, err = c.startNode()
	}
	if err != nil {
		return err
	}
	fmt.Println()
	go func() {
		if orders.Decode(new(*commission)) != nil {
			os.Exit(0)
		}
		_ = node.Signal(syscall.SIGTERM) // it may have ended just now
	}()
	awaitExit(node)
	return c.lastWords()
}

func (c commission) path(name string) string { return filepath.Join(c.Settings.State, name) }

// findNode returns the process that holds the node's folder, or nil.
func (c commission) findNode() (*os.Process, error) {
	lock, err := durable.Lock(lockPath(c.Settings.State))
	if holder, held := errors.AsType[*durable.LockedError](err); held && holder.PID > 0 {
		return os.FindProcess(holder.PID)
	} else if err != nil {
		return nil, err
	}
	return nil, lock.Close()
}

func (c commission) startNode() (*os.Process, error) {
	s := c.Settings
	s.Key = c.path("timeserverd.key")
	// On the machine that starts the cluster, the ports are taken already.
	var trial ports
	if trial.bind(settings{Listen: s.Listen}) != nil {
		s.Listen = ""
	}
	if trial.bind(settings{NTP: s.NTP}) != nil {
		s.NTP = ""
	}
	trial.close()
	source, err := toml.Marshal(s)
	if err := cmp.Or(err, durable.WriteFile(s.Key, c.Key, 0o600), durable.WriteFile(c.path("timeserverd.toml"), source, 0o600)); err != nil {
		return nil, err
	}
	log, err := os.OpenFile(c.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := agent.Self("-c", c.path("timeserverd.toml"))
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Setsid: true}
	err = cmd.Start()
	return cmd.Process, err
}

// awaitExit waits for a process that need not be a child.
func awaitExit(process *os.Process) {
	_ = process.WithHandle(func(pidfd uintptr) { agent.AwaitExit(int(pidfd)) }) // it has no handle once it is gone
}

// lastWords returns the error with which a node's log ends, if any.
func (c commission) lastWords() error {
	log, err := os.Open(c.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	_, _ = log.Seek(-1024, io.SeekEnd) // a shorter log is read whole
	tail, _ := io.ReadAll(log)
	lines := strings.Split(strings.TrimSpace(string(tail)), "\n")
	if fault, isFault := strings.CutPrefix(lines[len(lines)-1], "timeserverd: "); isFault {
		return errors.New(fault)
	}
	return nil
}
