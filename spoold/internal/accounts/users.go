package accounts

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"spoolkit/internal/text"
)

// User is a login with its password in clear.
type User struct{ Login, Password string }

var (
	loginForm  = text.Pattern(`^[\pL\pN_][\pL\pN_.@+'-]{0,59}$`)
	resultName = text.Pattern(`\.(log|res|d|old)$`)
)

// validLogin reports whether a login can name a folder that lies among results.
func validLogin(login string) bool {
	return loginForm().MatchString(login) && !resultName().MatchString(login)
}

const loginRule = "a login is up to 60 letters, digits and _ . @ + ' -, starts with a letter or digit, and does not end in .log, .res, .d or .old"

func (u User) check() error {
	switch p := u.Password; {
	case !validLogin(u.Login):
		return Refusal(loginRule)
	case p == "":
		return Refusal("the password is empty; give one")
	case p != strings.TrimSpace(p) || p != text.Printable(p) || strings.HasPrefix(p+" ", "# ") || len(p) > 255:
		return Refusal(`a job file could not hold this password; use up to 255 bytes of text, with no space at either end and no "# " in front`)
	}
	return nil
}

// AddUsers adds all of the users, or none.
func (db *DB) AddUsers(ctx context.Context, users []User) error { return db.setUsers(ctx, users, true) }

// SetPasswords changes the passwords of all of the users, or of none.
func (db *DB) SetPasswords(ctx context.Context, users []User) error {
	return db.setUsers(ctx, users, false)
}

func (db *DB) setUsers(ctx context.Context, users []User, add bool) error {
	hashes := make([]string, len(users))
	for i, u := range users {
		if err := u.check(); err != nil {
			return err
		}
		hashes[i] = hash(u.Password)
	}
	statement := "UPDATE USER SET US_PASSWD = ? WHERE " + exactly("US_LOGIN")
	if add {
		statement = "INSERT INTO USER (US_PASSWD, US_LOGIN) VALUES (?, ?)"
	}
	return db.transact(ctx, func(tx *sql.Tx) error {
		known, err := names(ctx, tx, "US_LOGIN FROM USER")
		for i := 0; i < len(users) && err == nil; i++ {
			login := users[i].Login
			if _, exists := slices.BinarySearch(known, login); exists && add {
				return Refusal(fmt.Sprintf("the login %s exists; to change its password, use spoold user passwd", login))
			} else if !exists && !add {
				return Refusal(fmt.Sprintf("there is no login %s; add it with spoold user add", login))
			}
			_, err = tx.ExecContext(ctx, statement, hashes[i], login)
		}
		return err
	})
}

// exactly is a condition that, unlike =, minds case, accents and trailing spaces.
func exactly(column string) string {
	return "CAST(CONVERT(" + column + " USING utf8mb4) AS BINARY) = CAST(? AS BINARY)"
}

// names returns the values of "COLUMN FROM TABLE", sorted.
func names(ctx context.Context, q querier, source string) ([]string, error) {
	rows, err := query(ctx, q, "SELECT "+source)
	list := make([]string, len(rows))
	for i, row := range rows {
		list[i] = row[0]
	}
	slices.Sort(list)
	return list, err
}

func (db *DB) list(ctx context.Context, source string) (list []string, err error) {
	err = db.use(ctx, func() error {
		list, err = names(ctx, db.pool, source)
		return err
	})
	return list, err
}

// Logins returns every login, sorted.
func (db *DB) Logins(ctx context.Context) ([]string, error) {
	return db.list(ctx, "US_LOGIN FROM USER")
}

// Programs returns every allowed program, sorted.
func (db *DB) Programs(ctx context.Context) ([]string, error) {
	return db.list(ctx, "PR_NAME FROM PROGRAM")
}

// AddPrograms allows programs. Those that are allowed already stay so.
func (db *DB) AddPrograms(ctx context.Context, programs []string) error {
	for _, program := range programs {
		if !filepath.IsLocal(program) || program != filepath.Clean(program) || program != text.Printable(program) || len(program) > 255 {
			return Refusal(fmt.Sprintf("%q is not a name in EXE, so nothing is added; put the program there, and give its name alone", program))
		}
	}
	return db.transact(ctx, func(tx *sql.Tx) error {
		known, err := names(ctx, tx, "PR_NAME FROM PROGRAM")
		for _, program := range programs {
			if err == nil && !slices.Contains(known, program) {
				known = append(known, program)
				_, err = tx.ExecContext(ctx, "INSERT INTO PROGRAM (PR_NAME) VALUES (?)", program)
			}
		}
		return err
	})
}

// RemoveUsers removes all of the logins, or none. Their history stays.
func (db *DB) RemoveUsers(ctx context.Context, logins []string) error {
	return db.remove(ctx, "login", "DELETE FROM USER WHERE "+exactly("US_LOGIN"), logins)
}

// RemovePrograms removes all of the programs, or none. Their history stays.
func (db *DB) RemovePrograms(ctx context.Context, programs []string) error {
	return db.remove(ctx, "program", "DELETE FROM PROGRAM WHERE "+exactly("PR_NAME"), programs)
}

func (db *DB) remove(ctx context.Context, kind, statement string, list []string) error {
	return db.transact(ctx, func(tx *sql.Tx) error {
		for _, name := range slices.Compact(slices.Sorted(slices.Values(list))) {
			result, err := tx.ExecContext(ctx, statement, name)
			if err != nil {
				return err
			}
			if n, _ := result.RowsAffected(); n == 0 { // this driver always knows
				return Refusal(fmt.Sprintf("there is no %s %s, so nothing is removed; list them to see the spelling", kind, text.Printable(name)))
			}
		}
		return nil
	})
}
