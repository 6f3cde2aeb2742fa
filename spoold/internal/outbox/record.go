package outbox

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"strconv"
	"strings"
	"time"

	"spoolkit/internal/config"
	"spoolkit/internal/text"
)

// State is where a job stands.
type State string

// The states of a job that has not ended.
const (
	Waiting State = "waiting"
	Held    State = "held"
	Running State = "running"
)

// The states that a log can give.
const (
	Done        State = "done"
	Failed      State = "failed"
	Timeout     State = "timeout"
	Cancelled   State = "cancelled"
	Interrupted State = "interrupted"
	Rejected    State = "rejected"
)

// Endings lists the states that a log can give. Stored data counts on the order.
var Endings = []State{Done, Failed, Timeout, Cancelled, Interrupted, Rejected}

// Exit is an exit status, if there was one. In JSON it is a number or null.
type Exit struct {
	Code  int
	Known bool
}

// Exited returns a known exit status.
func Exited(code int) Exit { return Exit{code, true} }

func (e Exit) String() string {
	if !e.Known {
		return ""
	}
	return strconv.Itoa(e.Code)
}

// MarshalJSON implements json.Marshaler.
func (e Exit) MarshalJSON() ([]byte, error) {
	if !e.Known {
		return []byte("null"), nil
	}
	return []byte(e.String()), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (e *Exit) UnmarshalJSON(data []byte) error {
	e.Known = string(data) != "null"
	return json.Unmarshal(data, &e.Code)
}

// Verdict says how a job ended.
type Verdict struct {
	State  State  `json:"state"`
	Reason string `json:"reason,omitempty"`
	Exit   Exit   `json:"exit"`
}

// Record is the head of a log, and a job as listings show it.
type Record struct {
	ID      uint64 `json:"id"`
	Name    string `json:"name"`
	User    string `json:"user"`
	Login   string `json:"login,omitempty"`
	Command string `json:"command,omitempty"`
	Verdict
	Ranks     int       `json:"ranks,omitempty"`
	Hosts     string    `json:"hosts,omitempty"`
	Timeout   float64   `json:"timeout,omitempty"` // in seconds
	Submitted time.Time `json:"submitted"`
	Started   time.Time `json:"started,omitzero"`
	Ended     time.Time `json:"ended,omitzero"`
	Seconds   float64   `json:"seconds"`
	Point     int       `json:"point,omitempty"` // from 1
	Points    int       `json:"points,omitempty"`
	Hash      string    `json:"hash,omitempty"`
	Title     string    `json:"title,omitempty"`
	Ignored   string    `json:"ignored,omitempty"`
}

// Keys are the keys that every log has, in order.
var Keys = []string{"id", "name", "user", "command", "state", "reason", "exit", "ranks", "hosts", "timeout",
	"submitted", "started", "ended", "seconds"}

// Values returns the value of each of Keys.
func (r *Record) Values() []string {
	timeout := ""
	if r.Timeout > 0 {
		timeout = strconv.FormatFloat(r.Timeout, 'f', -1, 64)
	}
	return []string{strconv.FormatUint(r.ID, 10), r.Name, r.User, r.Command, string(r.State), r.Reason, r.Exit.String(),
		count(r.Ranks), r.Hosts, timeout, stamp(r.Submitted), stamp(r.Started), stamp(r.Ended),
		strconv.FormatFloat(r.Seconds, 'f', 3, 64)}
}

// Head returns the lines that open the log, and the blank one after them.
func (r *Record) Head() []byte {
	head := bytes.NewBuffer(make([]byte, 0, 512))
	put := func(key, value string) {
		head.WriteString(strings.TrimRight(key+": "+text.Printable(value), " ") + "\n")
	}
	for i, value := range r.Values() {
		put(Keys[i], value)
	}
	for _, extra := range [][2]string{{"login", r.Login}, {"point", count(r.Point)}, {"points", count(r.Points)},
		{"hash", r.Hash}, {"title", r.Title}, {"ignored", r.Ignored}} {
		if extra[1] != "" {
			put(extra[0], extra[1])
		}
	}
	return append(head.Bytes(), '\n')
}

// Limit returns the timeout as people write it.
func (r *Record) Limit() string {
	return config.FormatDuration(time.Duration(r.Timeout * float64(time.Second)))
}

func count(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format("2006-01-02T15:04:05.000Z07:00")
}

// readHead returns the id, state, exit status and seconds that a log gives.
func readHead(log io.Reader) (record Record) {
	lines := bufio.NewScanner(io.LimitReader(log, 8*text.MaxFile))
	lines.Buffer(nil, 8*text.MaxFile)
	for lines.Scan() && lines.Text() != "" {
		// The owner may have edited the log; what does not parse stays zero.
		switch key, value, _ := strings.Cut(lines.Text(), ": "); key {
		case "id":
			record.ID, _ = strconv.ParseUint(value, 10, 64)
		case "state":
			record.State = State(value)
		case "exit":
			code, err := strconv.Atoi(value)
			record.Exit = Exit{code, err == nil}
		case "seconds":
			record.Seconds, _ = strconv.ParseFloat(value, 64)
		}
	}
	return record
}
