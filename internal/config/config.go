// Package config reads TOML strictly, and places each complaint on its line.
package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/BurntSushi/toml"

	"spoolkit/internal/text"
)

// The TOML parser spells out the whole path of every key and bracket, so their
// cost grows faster than their length.
const (
	maxNesting  = 32       // of brackets, and of dots in a key
	maxKeyBytes = 16 << 10 // of all keys and opening brackets together
)

// Path returns where a daemon's configuration is installed.
func Path(daemon string) string { return "/etc/spoolkit/" + daemon + ".toml" }

// Error is a fault in a file. Line is 0 when no one line is to blame.
type Error struct {
	File    string
	Line    int
	Message string
	// Unknown is set when the fault is a key that the format lacks.
	Unknown bool
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return e.File + ": " + e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// Load reads the TOML file at path over the defaults in into.
func Load[T any](path string, into *T) error {
	source, err := text.ReadFile(path)
	if err != nil {
		return err
	}
	return Decode(path, source, into)
}

// Decode reads TOML over the defaults in into. Keys match in any letter case,
// and an unknown key is a fault. Every fault is an *Error.
func Decode[T any](file, source string, into *T) error {
	_, err := DecodeKeys(file, source, into)
	return err
}

// DecodeKeys is Decode, and also returns the keys in the order written.
func DecodeKeys[T any](file, source string, into *T) ([]toml.Key, error) {
	if line, excess := tooCostly(source); line > 0 {
		return nil, &Error{File: file, Line: line, Message: excess}
	}
	meta, err := toml.Decode(source, into)
	if syntax, ok := errors.AsType[toml.ParseError](err); ok {
		return nil, &Error{File: file, Line: syntax.Position.Line, Message: syntax.Message}
	} else if err != nil {
		if m := mismatch().FindStringSubmatch(err.Error()); m != nil {
			key := strings.Split(m[1], ".")
			return nil, &Error{File: file, Line: Line(source, key[len(key)-1]), Message: m[1] + ": " + m[2]}
		}
		return nil, &Error{File: file, Message: err.Error()}
	}
	if unknown := meta.Undecoded(); len(unknown) > 0 {
		key := unknown[0]
		return nil, &Error{File: file, Line: Line(source, key[len(key)-1]), Unknown: true,
			Message: fmt.Sprintf("unknown key %q", key.String())}
	}
	seen := map[string]string{}
	for _, key := range meta.Keys() {
		folded := strings.ToLower(key[0])
		if first, ok := seen[folded]; ok && first != key[0] {
			return nil, &Error{File: file, Line: Line(source, key[0]), Message: fmt.Sprintf("%s is given twice; keep one", folded)}
		}
		seen[folded] = key[0]
	}
	return meta.Keys(), nil
}

var mismatch = text.Pattern(`\(last key "(.*?)"\): (.*)`)

// Line returns the first line of source that sets key, or 0.
func Line(source, key string) int {
	setting := regexp.MustCompile(`(?im)(^|[{,.\[])[ \t]*["']?` + regexp.QuoteMeta(strings.ToValidUTF8(key, "")) + `["']?[ \t]*[=.\]]`)
	number := 0
	for line := range strings.Lines(source) {
		number++
		if !strings.HasPrefix(strings.TrimSpace(line), "#") && setting.MatchString(line) {
			return number
		}
	}
	return 0
}

// opaque matches the parts of TOML in which brackets and dots mean nothing.
var opaque = text.Pattern(`(?s:"""(?:\\.|[^\\])*?"{3,5}|'''.*?'{3,5})|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|#.*`)

// tooCostly returns the line on which source passes a limit, and which; or 0.
func tooCostly(source string) (line int, excess string) {
	if len(source) <= maxKeyBytes && strings.Count(source, "[")+strings.Count(source, "{")+strings.Count(source, ".") <= maxNesting {
		return 0, ""
	}
	bare := opaque().ReplaceAllStringFunc(source, func(s string) string {
		if s[0] == '#' {
			return ""
		}
		return strings.Repeat("x", len(s)) + strings.Repeat("\n", strings.Count(s, "\n"))
	})
	var depth, dots, word, keyBytes int // word counts the bytes since the last separator
	inValue := false
	line = 1
	for _, b := range []byte(bare) {
		switch b {
		case '[', '{':
			depth, keyBytes, word = depth+1, keyBytes+1, 0
		case ']', '}':
			if depth = max(0, depth-1); !inValue {
				keyBytes, word = keyBytes+word, 0
			}
		case '=':
			keyBytes, word, dots, inValue = keyBytes+word, 0, 0, true
		case ',':
			word, dots = 0, 0
		case '\n':
			line, word, dots, inValue = line+1, 0, 0, inValue && depth > 0
		case '.':
			dots++
		case ' ', '\t':
		default:
			word++
		}
		if depth > maxNesting || dots > maxNesting {
			return line, fmt.Sprintf("nested more than %d deep", maxNesting)
		} else if keyBytes > maxKeyBytes {
			return line, fmt.Sprintf("keys take more than %d KiB in all", maxKeyBytes>>10)
		}
	}
	return 0, ""
}

// Resolve makes each non-empty path absolute, starting at the folder of file.
func Resolve(file string, paths ...*string) error {
	dir, err := filepath.Abs(filepath.Dir(file))
	if err != nil {
		return err
	}
	for _, path := range paths {
		if filepath.IsAbs(*path) {
			*path = filepath.Clean(*path)
		} else if *path != "" {
			*path = filepath.Join(dir, *path)
		}
	}
	return nil
}
