package job

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"spoolkit/internal/config"
	"spoolkit/internal/text"
)

// keys are the settings of the TOML form.
var keys = []string{
	"program", "args", "timeout", "warn", "ranks", "nodes", "ranks_per_node", "threads", "stdin", "inputs",
	"env", "after", "retries", "sweep", "repeat", "login", "password",
}

// value is a TOML value of whatever type was written. Its methods convert it,
// with complaints that do not quote it as the TOML library's do.
type value struct{ raw any }

// UnmarshalTOML implements toml.Unmarshaler.
func (v *value) UnmarshalTOML(raw any) error {
	v.raw = raw
	return nil
}

var (
	token      = text.Pattern(`(?s)"""(?:\\.|[^\\])*?"{3,5}|'''.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[\w.:+-]+`)
	realNumber = text.Pattern(`^[+-]?(?:\d[\d_]*(?:\.\d[\d_]*)?[eE][+-]?\d+|\d[\d_]*\.\d[\d_]*|inf|nan)$`)
)

// quoteReals makes text of real numbers, so that 1.0 and 0.10 reach a program
// as they were typed. The TOML library keeps only their values.
func quoteReals(source string) string {
	return token().ReplaceAllStringFunc(source, func(word string) string {
		if realNumber().MatchString(word) {
			return `"` + strings.ReplaceAll(word, "_", "") + `"`
		}
		return word
	})
}

func parseTOML(source string) (File, *Error) {
	f := File{toml: source}
	var root value
	order, err := config.DecodeKeys("", quoteReals(source), &root)
	if fault, ok := errors.AsType[*config.Error](err); ok {
		return f, &Error{Line: fault.Line, Message: syntaxCure(fault.Message)}
	}
	settings, _ := root.raw.(map[string]any)
	var parameters []string // in the order written
	for _, key := range order {
		if len(key) > 1 && strings.EqualFold(key[0], "sweep") && len(parameters) <= MaxAxes && !slices.Contains(parameters, key[1]) {
			parameters = append(parameters, key[1])
		}
	}
	for _, key := range order {
		raw, fresh := settings[key[0]]
		if !fresh {
			continue
		}
		delete(settings, key[0])
		name := strings.ToLower(key[0])
		if !slices.Contains(keys, name) {
			return f, &Error{Line: f.Line(key[0]), Message: "unknown key; " + suggest(name)}
		}
		if err := f.set(name, value{raw}, parameters); err != nil {
			if fault, ok := errors.AsType[*Error](err); ok {
				return f, fault
			}
			return f, badKey(name, "%s is %v", name, err)
		}
	}
	if (f.Login == "") != (f.Password == "") {
		return f, &Error{Line: cmp.Or(f.Line("login"), f.Line("password")), Message: "login and password go together; give both"}
	}
	return f, nil
}

func (f *File) set(key string, v value, parameters []string) (err error) {
	switch key {
	case "program":
		f.Program, err = v.quoted()
	case "login":
		f.Login, err = v.word()
	case "password":
		f.Password, err = v.quoted()
	case "stdin":
		f.Stdin, err = v.quoted()
	case "args":
		f.Args, err = v.arguments()
	case "inputs":
		f.Inputs, err = v.words()
	case "after":
		f.After, err = v.words()
	case "timeout":
		f.Timeout, err = v.duration()
	case "warn":
		f.Warn, err = v.duration()
	case "ranks":
		f.Ranks, f.Sizes, err = v.sizes()
	case "nodes":
		f.Nodes, err = v.count(1)
	case "ranks_per_node":
		f.PerNode, err = v.count(1)
	case "threads":
		f.Threads, err = v.count(1)
	case "retries":
		f.Retries, err = v.count(0)
	case "repeat":
		f.Repeat, err = v.count(1)
	case "env":
		f.Env, err = v.environment()
	case "sweep":
		f.Sweep, err = v.sweep(parameters)
	}
	return err
}

func (v value) quoted() (string, error) {
	if s, ok := v.raw.(string); ok {
		return s, nil
	}
	return "", errors.New("not text; put it in quotes")
}

// word returns text, a number or a truth value as a program would be given it.
func (v value) word() (string, error) {
	switch raw := v.raw.(type) {
	case int64, bool:
		return fmt.Sprint(raw), nil
	}
	return v.quoted()
}

// number is word with any exponent written out. No word is no number either.
func (v value) number() string {
	word, _ := v.word()
	if x, err := strconv.ParseFloat(word, 64); err == nil && strings.ContainsAny(word, "eE") {
		return strconv.FormatFloat(x, 'f', -1, 64)
	}
	return word
}

// words takes a list, or one word for a list of one.
func (v value) words() (words []string, err error) {
	list, ok := v.raw.([]any)
	if !ok {
		list = []any{v.raw}
	}
	for _, raw := range list {
		word, err := value{raw}.word()
		if err != nil {
			return nil, errors.New(`not a list of texts and numbers; write it like ["a", 2]`)
		}
		words = append(words, word)
	}
	return words, nil
}

// arguments takes a list, or one text to split as the classic form does.
func (v value) arguments() ([]string, error) {
	s, ok := v.raw.(string)
	if !ok {
		return v.words()
	}
	words, err := split(s, false)
	if err != nil {
		return nil, badKey("args", "%v", err)
	}
	return words, nil
}

func (v value) duration() (time.Duration, error) {
	// TOML reads an unquoted 01:30:00 as a time of day, in year 0.
	if clock, ok := v.raw.(time.Time); ok && clock.Year() == 0 {
		return config.ParseDuration(clock.Format(time.TimeOnly))
	}
	return config.ParseDuration(v.number())
}

func (v value) count(least int) (int, error) {
	n, err := strconv.Atoi(v.number())
	if err != nil || n < least {
		return 0, fmt.Errorf("not a whole number from %d up; write it like 4", least)
	}
	return n, nil
}

func (v value) sizes() (ranks int, sizes []int, err error) {
	list, ok := v.raw.([]any)
	if !ok {
		ranks, err = v.count(1)
		return ranks, nil, err
	}
	for _, raw := range list {
		if size, err := (value{raw}).count(1); err == nil {
			sizes = append(sizes, size)
		}
	}
	if len(list) == 0 || len(sizes) < len(list) {
		return 0, nil, errors.New("not a list of whole numbers from 1 up; write it like [1, 2, 4]")
	}
	return 0, sizes, nil
}

// misplaced is for a setting written below a [table] line, which TOML puts
// inside the table. It must not pass: it may be the password.
func misplaced(key string) *Error {
	return badKey(key, "this setting is inside env or sweep; move it out, above any [table]")
}

func (v value) environment() (env map[string]string, err error) {
	table, ok := v.raw.(map[string]any)
	wrong := errors.New(`not a table of texts and numbers; write it like { MODE = "fast" }`)
	if !ok {
		return nil, wrong
	}
	for _, key := range keys {
		for name := range table {
			if strings.EqualFold(name, key) && (name != strings.ToUpper(key) || key == "password" && table["LOGIN"] != nil) {
				return nil, misplaced(key)
			}
		}
	}
	for name, raw := range table {
		if env == nil {
			env = map[string]string{}
		}
		if env[name], err = (value{raw}).word(); err != nil {
			return nil, wrong
		}
	}
	return env, nil
}

// syntaxCure replaces a message of the TOML library, which may quote the file.
func syntaxCure(message string) string {
	for _, known := range []struct{ sign, cure string }{
		{"nested more than", "brackets are nested too deep; a job needs three levels at most"},
		{"keys take more than", "the keys take more than 16 KiB in all; put the data in a file"},
		{"already", "a key is given twice; keep one"},
		{"given twice", "a key is given twice; keep one"},
		{"escape", `a backslash in double quotes starts an escape; use single quotes, as in 'C:\data'`},
		{"hexadecimal digits after", `a backslash in double quotes starts an escape; use single quotes, as in 'C:\data'`},
		{"strings cannot contain newlines", "a quote is not closed; close it on the same line"},
		{"array terminator", "a list lacks a comma or its closing ], or text in it lacks its quotes"},
	} {
		if strings.Contains(message, known.sign) {
			return known.cure
		}
	}
	return `this is not TOML; write key = value, with text in straight quotes, as in timeout = "10m"`
}

// otherNames are what other schedulers call our keys.
var otherNames = map[string]string{
	"command": "program", "cmd": "program", "exe": "program", "executable": "program", "arguments": "args",
	"time": "timeout", "walltime": "timeout", "np": "ranks", "n": "ranks", "ntasks": "ranks", "tasks": "ranks",
	"procs": "ranks", "cores": "ranks", "cpus": "ranks", "hosts": "nodes", "ppn": "ranks_per_node",
	"environment": "env", "depends": "after", "retry": "retries", "array": "sweep", "user": "login",
	"username": "login",
}

// suggest names the key that an unknown one was probably meant to be.
func suggest(unknown string) string {
	nearest, least := otherNames[unknown], 3
	if nearest == "" && len(unknown) < 20 {
		for _, key := range keys {
			if d := distance(unknown, key); d < least {
				nearest, least = key, d
			}
		}
	}
	if nearest == "" {
		return "the keys are " + strings.Join(keys, ", ")
	}
	return "did you mean " + nearest + "?"
}

// distance counts the bytes to add, drop or change to turn a into b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
