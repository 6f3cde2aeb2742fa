package job

import (
	"path"
	"strings"

	"spoolkit/internal/config"
	"spoolkit/internal/text"
)

// File is a job file that has parsed. Login and Password are both set, or neither.
type File struct {
	Spec
	Login    string `json:"-"`
	Password string `json:"-"`

	lines map[string]int // by key
	toml  string         // the source of a TOML file, searched for a line only on demand
}

// Line returns the line that gave a setting, named by its TOML key, or 0.
func (f File) Line(key string) int {
	if f.toml != "" {
		return config.Line(f.toml, key)
	}
	return f.lines[key]
}

// line is a line that is not blank, without the space around it.
type line struct {
	number int
	text   string
}

func (l line) comment() bool { return l.text[0] == '#' }

func (l line) fault(message string) *Error { return &Error{Line: l.number, Message: message} }

var tomlStart = text.Pattern(`^(\[|["']?[\w.-]+["']?\s*=)`)

// Parse reads a job file of any form. Every error is an *Error.
func Parse(data []byte) (File, error) {
	f, fault := parse(data)
	if fault == nil {
		fault = f.check()
	}
	if fault != nil {
		if fault.key != "" {
			fault.Line = f.Line(fault.key)
		}
		return File{}, fault
	}
	if f.Program != "" {
		f.Program = path.Clean(f.Program)
	}
	return f, nil
}

func parse(data []byte) (File, *Error) {
	if len(data) > text.MaxFile {
		return File{}, &Error{Message: "the file is larger than 1 MiB; a job file names its program and data, and does not hold them"}
	}
	source := text.Decode(data)
	var lines []line
	number, script := 0, false
	for raw := range strings.Lines(source) {
		number++
		l := line{number, strings.TrimSpace(raw)}
		if !isText(raw) {
			return File{}, l.fault("this is not UTF-8 text; save the file as plain text in UTF-8")
		}
		if l.text != "" {
			lines = append(lines, l)
			script = script || dialect(l.text) != ""
		}
	}
	if script || len(lines) > 0 && strings.HasPrefix(lines[0].text, "#!") {
		return parseScript(source, lines)
	}
	for i, l := range lines {
		if l.comment() {
			continue
		} else if tomlStart().MatchString(l.text) {
			return parseTOML(source)
		}
		return parseLines(lines[i:])
	}
	return File{}, &Error{Line: 1, Message: "the file holds no job; write a program, its arguments and a timeout, as in: pi 1000000 10"}
}
