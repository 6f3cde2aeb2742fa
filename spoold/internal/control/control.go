// Package control is the daemon's socket: one request and one response a
// connection, each a line of JSON. The kernel says who is calling.
package control

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"spoolkit/internal/service"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/outbox"
)

// SocketName is the socket's name in the state folder.
const SocketName = "control"

// Request is a command. Op is the subcommand's name.
type Request struct {
	Op string `json:"op"`
	// Words are jobs, by id or name, or hosts. A submission's one word is its name.
	Words []folder.Name `json:"words,omitempty"`

	File []byte    `json:"file,omitempty"` // a job file, or else
	Spec *job.Spec `json:"spec,omitempty"`
	Dir  string    `json:"dir,omitempty"`

	By    time.Duration `json:"by,omitempty"`
	Point int           `json:"point,omitempty"`
	Limit int           `json:"limit,omitempty"` // 0 for none
	// Commands asks status for those of the jobs that the caller may see.
	Commands bool    `json:"commands,omitempty"`
	Filter   *Filter `json:"filter,omitempty"`
}

// Filter chooses from the history. A zero field matches all.
type Filter struct {
	User  string       `json:"user,omitempty"`
	Name  string       `json:"name,omitempty"` // a pattern
	State outbox.State `json:"state,omitempty"`
	Since time.Time    `json:"since,omitzero"`
}

// Matches reports whether a job of that name passes the filter.
func (f *Filter) Matches(record *outbox.Record, name string) bool {
	named, _ := path.Match(f.Name, name)
	return (f.Name == "" || named) && (f.User == "" || f.User == record.User || f.User == record.Login) &&
		(f.State == "" || f.State == record.State) && !record.Ended.Before(f.Since)
}

// Response is the answer: an error and its exit status, or what was asked for.
type Response struct {
	Error  string `json:"error,omitempty"`
	Status int    `json:"status,omitempty"`

	ID      uint64          `json:"id,omitempty"`
	Records []outbox.Record `json:"records,omitempty"`
	Paths   []folder.Name   `json:"paths,omitempty"` // a job's stdout and stderr, or its res and log
	Queue   *Listing        `json:"queue,omitempty"`
	Nodes   []Node          `json:"nodes,omitempty"`
}

// Node is a host as the nodes command shows it.
type Node struct {
	Name   string   `json:"name"`
	State  string   `json:"state"` // up, down, drained or probing
	Reason string   `json:"reason,omitempty"`
	Slots  int      `json:"slots"`
	Used   int      `json:"used"`
	Jobs   []uint64 `json:"jobs"`
}

var (
	// ErrNoDaemon says that no daemon took the request.
	ErrNoDaemon = errors.New("the daemon is not running")
	// ErrCutOff says that one did, and stopped before it answered.
	ErrCutOff = errors.New("the daemon has stopped")
)

// Call sends a request to the daemon whose state is in that folder. It uses a
// plain blocking socket, which a short-lived process sets up fastest.
func Call(state string, request Request) (Response, error) {
	var response Response
	conn, err := dial(state)
	if errors.Is(err, os.ErrPermission) {
		return response, service.WithStatus(service.Denied, fmt.Errorf("%s: this spool is not open to you", state))
	} else if err != nil {
		return response, service.WithStatus(service.Unavailable, fmt.Errorf("%s: %w; start it (systemctl start spoold), or name its spool with -d or -c", state, ErrNoDaemon))
	}
	defer conn.Close()
	unsent := json.NewEncoder(conn).Encode(&request) // a refusal may have come first
	if err := json.NewDecoder(conn).Decode(&response); err != nil {
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, unix.ECONNRESET) {
			err = ErrCutOff
		}
		return response, service.WithStatus(service.Unavailable, fmt.Errorf("no answer, so it may or may not have been done: %w", cmp.Or(err, unsent)))
	}
	if response.Error != "" {
		return response, service.WithStatus(response.Status, errors.New(response.Error))
	}
	return response, nil
}

// dial goes through a descriptor, since a socket's address holds only 107 bytes.
func dial(state string) (*os.File, error) {
	dir, err := unix.Open(state, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(dir)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	conn := os.NewFile(uintptr(fd), SocketName)
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir, SocketName)}); err != nil {
		return nil, cmp.Or(err, conn.Close())
	}
	return conn, nil
}
