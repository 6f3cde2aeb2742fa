package job

import (
	"errors"
	"slices"
	"strings"
	"unicode"

	"spoolkit/internal/config"
)

// parseLines reads the classic form or the login form. The first line is no comment.
func parseLines(lines []line) (File, *Error) {
	if bare := slices.DeleteFunc(slices.Clone(lines), line.comment); len(bare) <= 2 {
		return parseClassic(bare)
	}
	// A password or an argument may start with #, so here a comment needs a space after it.
	lines = slices.DeleteFunc(lines, func(l line) bool { return l.text == "#" || strings.HasPrefix(l.text, "# ") })
	if len(lines) == 3 {
		return File{}, lines[2].fault("three lines are no form of job; " + formsCure)
	}
	timeout, err := config.ParseDuration(lines[3].text)
	if err != nil {
		return File{}, lines[3].fault("the fourth line is not a timeout, such as 90 (seconds) or 5m; " + formsCure)
	}
	f := File{
		Spec:  Spec{Program: lines[0].text, Timeout: timeout},
		Login: lines[1].text, Password: lines[2].text,
		lines: map[string]int{"program": lines[0].number, "login": lines[1].number, "password": lines[2].number, "timeout": lines[3].number},
	}
	for _, l := range lines[4:] {
		if l.text == f.Password {
			return File{}, l.fault("this argument is the password, which would be shown; write one job a file")
		}
		f.Args = append(f.Args, l.text)
		f.lines["args"] = lines[4].number
	}
	return f, nil
}

const formsCure = "write one job a file: program, arguments and timeout on one line; " +
	"or program, login, password, timeout and arguments, a line each; or a script that starts with #!/bin/sh"

func parseClassic(lines []line) (File, *Error) {
	first, last := lines[0], lines[len(lines)-1]
	words, err := split(first.text, false)
	if err != nil {
		return File{}, first.fault(err.Error())
	}
	var limit, where string
	if len(lines) == 2 {
		limit, _, _ = strings.Cut(last.text, "#")
		where = "the second line"
	} else if n := len(words) - 1; n > 0 {
		words, limit, where = words[:n], words[n], "the last word"
	} else {
		return File{}, first.fault("there is no timeout; end the line with one, as in: pi 1000000 10")
	}
	timeout, err := config.ParseDuration(limit)
	if err != nil {
		return File{}, last.fault(where + " is the timeout, and is " + err.Error())
	}
	f := File{
		Spec:  Spec{Program: words[0], Timeout: timeout},
		lines: map[string]int{"program": first.number, "args": first.number, "timeout": last.number},
	}
	f.Args = append(f.Args, words[1:]...)
	return f, nil
}

// split cuts a line into words at spaces outside quotes. Nothing expands, and
// a backslash is itself unless a quote follows it, so that C:\data survives.
// A # that is a word by itself starts a comment; in a directive, so does one
// that only starts a word.
func split(s string, directive bool) ([]string, error) {
	var words []string
	var word []rune
	var quote rune
	inWord := false
	runes := []rune(s + " ")
	for i := 0; i < len(runes); i++ {
		r, next := runes[i], runes[min(i+1, len(runes)-1)]
		switch {
		case r == '\\' && (quote != '\'' && next == '"' || quote == 0 && next == '\''):
			word, inWord = append(word, next), true
			i++
		case quote != 0 && r == quote:
			quote = 0
		case quote != 0:
			word = append(word, r)
		case r == '"' || r == '\'':
			quote, inWord = r, true
		case r == '\\' && unicode.IsSpace(next):
			return nil, errors.New("a backslash ends a word, which could mean two things; put the argument in single quotes")
		case !inWord && strings.ContainsRune("“‘„", r):
			return nil, errors.New(`an argument starts with a curly quote; type a straight one, " or '`)
		case !inWord && r == '#' && (directive || unicode.IsSpace(next)):
			return words, nil
		case !unicode.IsSpace(r):
			word, inWord = append(word, r), true
		case inWord:
			words, word, inWord = append(words, string(word)), word[:0], false
		}
	}
	if quote != 0 {
		return nil, errors.New("a quote is not closed; close it, or put a backslash before it")
	}
	return words, nil
}
