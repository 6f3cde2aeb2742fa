package accounts

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"spoolkit/internal/text"
)

const maxClass = 10_000

// The headings of the two columns. The login's are in order of preference.
var (
	loginHeadings   = []string{"login", "uslogin", "loginname", "username", "user", "userid", "account", "utente", "name"}
	passwordHeading = text.Pattern(`^(us|initial|new)?(passwords?|passwd|pass|pwd|pw)$`)
	notLetters      = text.Pattern(`\PL`)
)

// record is a row that is not empty, without the space around its cells.
type record struct {
	line  int
	cells []string
}

// ParseClass reads logins and passwords from a table as a spreadsheet saves
// it, below the headings "login" and "password". Without those, any two columns
// could pass for them. Commas, semicolons, tabs or bars part the cells, and
// accents become what a keyboard types. No error quotes the text.
func ParseClass(source string) ([]User, error) {
	source = norm.NFC.String(source)
	for _, separator := range ",;\t|" {
		records, err := readRecords(source, separator)
		for i, r := range records {
			if login, password := r.headings(); login >= 0 && password >= 0 {
				if err != nil {
					return nil, err
				}
				return usersOf(records[i+1:], login, password, r)
			}
		}
	}
	return nil, errors.New(`no row heads the columns; put "login" and "password" above those two`)
}

// readRecords returns the records up to any error.
func readRecords(source string, separator rune) (records []record, err error) {
	reader := csv.NewReader(strings.NewReader(source))
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	for {
		cells, err := reader.Read()
		if fault, ok := errors.AsType[*csv.ParseError](err); ok {
			return records, fmt.Errorf("line %d: a quote is out of place; put the cell in quotes, and double each quote inside it", fault.StartLine)
		} else if err == io.EOF {
			return records, nil
		}
		line, _ := reader.FieldPos(0)
		for i := range cells {
			cells[i] = strings.TrimSpace(cells[i])
		}
		for len(cells) > 0 && cells[len(cells)-1] == "" {
			cells = cells[:len(cells)-1]
		}
		if len(cells) > 0 && !strings.HasPrefix(cells[0], "# ") {
			records = append(records, record{line, cells})
		}
	}
}

// headings returns the columns that r names as the login and the password, or -1.
func (r record) headings() (login, password int) {
	words := make([]string, len(r.cells))
	for i, cell := range r.cells {
		if !strings.ContainsAny(cell, "0123456789") { // user1 and pass1 are no headings
			words[i] = notLetters().ReplaceAllString(strings.ToLower(cell), "")
		}
	}
	password = slices.IndexFunc(words, passwordHeading().MatchString)
	for _, heading := range loginHeadings {
		if login = slices.Index(words, heading); login >= 0 {
			break
		}
	}
	return login, password
}

func usersOf(records []record, login, password int, first record) (users []User, err error) {
	if len(records) == 0 || len(records) > maxClass {
		return nil, fmt.Errorf("there are %d users; give from 1 to %d", len(records), maxClass)
	}
	seen := map[string]int{}
	for _, r := range records {
		if slices.Equal(r.cells, first.cells) {
			continue // the headings again, as on a second page
		}
		cells := append(r.cells, make([]string, len(first.cells))...)
		u := User{cells[login], cells[password]}
		if len(r.cells) > len(first.cells) {
			err = errors.New("there are more cells than headings; put a cell that holds the separator in quotes")
		} else if err = u.check(); seen[u.Login] > 0 {
			err = fmt.Errorf("this login is also on line %d; keep one", seen[u.Login])
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", r.line, err)
		}
		users, seen[u.Login] = append(users, u), r.line
	}
	return users, nil
}
