// Package job says what a job is, and reads the four forms of job file:
// script, TOML, classic and login. It does no I/O.
//
// Any line of a job file may be a misplaced password, so no error of this
// package holds any of the file's text.
package job

import (
	"fmt"
	"strings"
	"time"

	"spoolkit/internal/text"
)

// Spec is what a job asks for. It never holds a password. A zero number or
// duration means that the job did not say.
type Spec struct {
	Program string   `json:"prog,omitempty"` // a local path inside EXE; empty for a script
	Args    []string `json:"args,omitempty"`
	Script  string   `json:"script,omitempty"` // with LF line ends; it may lack a #! line

	Timeout time.Duration `json:"timeout,omitempty"`
	Warn    time.Duration `json:"warn,omitempty"` // how long before the timeout the ranks get SIGUSR1

	Ranks   int `json:"ranks,omitempty"`
	Nodes   int `json:"nodes,omitempty"`
	PerNode int `json:"ppn,omitempty"`     // ranks per node
	Threads int `json:"threads,omitempty"` // slots per rank

	Stdin  string            `json:"stdin,omitempty"`
	Inputs []string          `json:"inputs,omitempty"`
	Env    map[string]string `json:"env,omitempty"`

	After   []string `json:"after,omitempty"` // names or ids
	Retries int      `json:"retries,omitempty"`

	Sweep  []Axis `json:"sweep,omitempty"`  // a script's array is one axis
	Sizes  []int  `json:"sizes,omitempty"`  // the rank counts of a scaling study
	Repeat int    `json:"repeat,omitempty"` // runs of each size

	Title   string   `json:"title,omitempty"`   // a script's own name for its job
	Ignored []string `json:"ignored,omitempty"` // a script's options that have no effect
	Dir     string   `json:"dir,omitempty"`     // the folder that the job was submitted from
}

// NameOf returns the name of the job in a file.
func NameOf[Name ~string](file Name) Name {
	if cut := len(file) - len(".job"); cut > 0 && strings.EqualFold(string(file[cut:]), ".job") {
		return file[:cut]
	}
	return file
}

// Command returns the job's command as one printable line.
func (s Spec) Command() string {
	if s.Script == "" {
		return text.Printable(text.Quote(append([]string{s.Program}, s.Args...)...))
	}
	if s.Title != "" {
		return "(script " + text.Printable(s.Title) + ")"
	}
	return "(script)"
}

// Error is a fault in a job, with its cure. Line is 0 if no line is to blame.
type Error struct {
	Line    int
	Message string
	key     string // the setting at fault, from which Parse finds the line
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.Message
	}
	return fmt.Sprintf("line %d: %s", e.Line, e.Message)
}

func badKey(key, format string, args ...any) *Error {
	return &Error{key: key, Message: fmt.Sprintf(format, args...)}
}
