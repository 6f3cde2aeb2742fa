// Package text turns the bytes that people save into text, and makes their
// text safe to show.
package text

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxFile is the largest file of settings, hosts or jobs that is read.
const MaxFile = 1 << 20

// Decode returns data as text with LF line ends. A byte order mark selects
// UTF-8 or UTF-16; other bytes pass unchanged.
func Decode(data []byte) string {
	// Neither decoder fails: each replaces what it cannot read.
	decoded, _, _ := transform.Bytes(xunicode.BOMOverride(transform.Nop), data)
	return lineEnds.Replace(string(decoded))
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ReadFile decodes a file of at most MaxFile bytes.
func ReadFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxFile+1))
	if err != nil {
		return "", err
	}
	if len(data) > MaxFile {
		return "", fmt.Errorf("%s: larger than 1 MiB", path)
	}
	return Decode(data), nil
}

// Pattern returns a regular expression that is compiled at its first use.
// Compiling them all at start-up would be most of a short command's time.
func Pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// Printable returns s as one line that cannot steer a terminal: control
// characters and invalid bytes become Go escapes.
func Printable(s string) string {
	if utf8.ValidString(s) && !strings.ContainsFunc(s, unprintable) {
		return s
	}
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unprintable(r) || r == utf8.RuneError && size == 1 {
			quoted := strconv.QuoteToASCII(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		} else {
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}

func unprintable(r rune) bool { return !unicode.IsGraphic(r) }

// Cell returns s as a CSV cell that a spreadsheet shows and never evaluates.
func Cell(s string) string {
	s = Printable(s)
	if _, err := strconv.ParseFloat(s, 64); err != nil && strings.IndexAny(s, "=+-@") == 0 {
		return "'" + s
	}
	return s
}

// Quote returns words as a line that a POSIX shell splits into those words.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if word == "" || strings.ContainsFunc(word, special) || i == 0 && strings.Contains(word, "=") {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

func special(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:,+@%=", r)
}
