// Package accounts is spoold's MySQL edition: the logins and programs that are
// allowed, and a mirror of the queue and its history.
//
// The database is asked at the door (Check) and told afterwards (Write). Any
// error other than a Refusal means that it is unavailable for now, and every
// call can be made again. No password is ever sent to the server.
package accounts

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-sql-driver/mysql"

	"spoolkit/internal/text"
)

const (
	dialTimeout    = 3 * time.Second
	replyTimeout   = 10 * time.Second
	maxConnections = 4
	localSocket    = "/run/mysqld/mysqld.sock"
)

// Settings is the [database] table of the configuration.
type Settings struct {
	Host         string `toml:"host"` // HOST, HOST:PORT or the path of a socket
	Name         string `toml:"name"`
	User         string `toml:"user"`
	Password     string `toml:"password"`
	PasswordFile string `toml:"password_file"`
}

// DB is a database that may or may not be reachable. It is safe for concurrent use.
type DB struct {
	config   *mysql.Config
	pool     *sql.DB
	verified atomic.Bool // the schema was right, and nothing has failed since
	door     door
}

// Open checks the settings. It does not connect.
func Open(s Settings) (*DB, error) {
	if s.Name == "" || s.User == "" {
		return nil, errors.New("the database needs a name and a user; give both")
	}
	if s.PasswordFile != "" {
		if s.Password != "" {
			return nil, errors.New("the database has both password and password_file; keep one")
		}
		content, err := text.ReadFile(s.PasswordFile)
		if err != nil {
			return nil, fmt.Errorf("password_file: %w", err)
		}
		s.Password = strings.TrimSpace(content)
	}
	c := mysql.NewConfig()
	c.User, c.Passwd, c.DBName = s.User, s.Password, s.Name
	if c.Net, c.Addr = address(s.Host); c.Net == "tcp" {
		c.TLSConfig = "preferred"
	}
	c.Timeout, c.ReadTimeout, c.WriteTimeout = dialTimeout, replyTimeout, replyTimeout
	c.Loc, c.InterpolateParams, c.ClientFoundRows, c.Logger = time.Local, true, true, &mysql.NopLogger{}
	// Not strict: a site's own column with no default must not stop every insert.
	c.Params = map[string]string{"sql_mode": "'NO_ENGINE_SUBSTITUTION'", "autocommit": "1"}
	pool, err := connect(c)
	if err != nil {
		return nil, err
	}
	return &DB{config: c, pool: pool, door: newDoor()}, nil
}

func address(host string) (network, address string) {
	if strings.Contains(host, "/") {
		return "unix", host
	}
	if host == "" || host == "localhost" { // as MySQL's own clients take it
		if _, err := os.Stat(localSocket); err == nil {
			return "unix", localSocket
		}
		host = "localhost"
	}
	if _, _, err := net.SplitHostPort(host); err != nil {
		host = net.JoinHostPort(strings.Trim(host, "[]"), "3306")
	}
	return "tcp", host
}

func connect(c *mysql.Config) (*sql.DB, error) {
	connector, err := mysql.NewConnector(c)
	if err != nil {
		return nil, err
	}
	pool := sql.OpenDB(connector)
	pool.SetMaxOpenConns(maxConnections)
	pool.SetMaxIdleConns(maxConnections)
	pool.SetConnMaxLifetime(3 * time.Minute)
	return pool, nil
}

// Close closes the connections.
func (db *DB) Close() error { return db.pool.Close() }

// use runs f if the schema is right, which it looks at again after any failure.
func (db *DB) use(ctx context.Context, f func() error) (err error) {
	if !db.verified.Load() {
		err = db.verify(ctx)
		db.verified.Store(err == nil)
	}
	if err == nil {
		err = f()
	}
	if _, refused := errors.AsType[Refusal](err); err == nil || refused {
		return err
	}
	db.verified.Store(false)
	return db.explain(err)
}

// transact is use, in a transaction. A transaction that we gave up on keeps
// its locks until it ends, so it cannot overtake its own retry.
func (db *DB) transact(ctx context.Context, f func(*sql.Tx) error) error {
	return db.use(ctx, func() error {
		tx, err := db.pool.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		if err := f(tx); err != nil {
			_ = tx.Rollback() // a lost connection rolls back too
			return err
		}
		return tx.Commit()
	})
}

// The server's error numbers.
const (
	noDatabase = 1049
	noTable    = 1146
)

func errorNumber(err error) uint16 {
	if answer, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return answer.Number
	}
	return 0
}

func (db *DB) explain(err error) error {
	switch {
	case errorNumber(err) == noDatabase || errorNumber(err) == noTable:
		err = errNotSetUp
	case errors.Is(err, mysql.ErrInvalidConn) || errors.Is(err, context.DeadlineExceeded):
		err = errors.New("the server does not answer")
	}
	return fmt.Errorf("database %s: %w", db.config.DBName, err)
}

// querier is a pool or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// query returns the selected rows as text, with NULL as "".
func query(ctx context.Context, q querier, statement string, args ...any) (table [][]string, err error) {
	rows, err := q.QueryContext(ctx, statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values, targets := make([]sql.NullString, len(columns)), make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = value.String
		}
		table = append(table, row)
	}
	return table, rows.Err()
}
