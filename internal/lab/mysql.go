package lab

import (
	"database/sql"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	_ "github.com/go-sql-driver/mysql" // registers itself
)

// MySQL is a private database server, reached only through its socket, where
// root needs no password. It is MariaDB, unless the environment variable
// SPOOLKIT_MYSQLD gives the path of MySQL's mysqld.
type MySQL struct {
	Socket string

	t       T
	command []string
	server  *os.Process
	gone    chan struct{} // closed when server has ended
}

// StartMySQL starts a server with no databases. It ends with the test.
func StartMySQL(t T) *MySQL {
	t.Helper()
	self, err := user.Current()
	Must(t, err)
	dir := TempDir(t)
	common := []string{"--no-defaults", "--user=" + self.Username, "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir}
	m := &MySQL{Socket: filepath.Join(dir, "socket"), t: t}
	var install []string
	if mysqld := os.Getenv("SPOOLKIT_MYSQLD"); mysqld != "" {
		install = slices.Concat([]string{mysqld}, common, []string{"--initialize-insecure"})
		m.command = slices.Concat([]string{mysqld}, common, []string{"--mysqlx=OFF", "--skip-log-bin"})
	} else {
		common = append(common, "--innodb-log-file-size=8M")
		install = slices.Concat([]string{NeedProgram(t, "mariadb-install-db")}, common, []string{"--auth-root-authentication-method=normal", "--skip-test-db"})
		m.command = slices.Concat([]string{NeedProgram(t, "mariadbd")}, common)
	}
	m.command = append(m.command, "--socket="+m.Socket, "--pid-file="+filepath.Join(dir, "pid"), "--skip-networking")
	Must(t, quietly(exec.Command(install[0], install[1:]...)))
	t.Cleanup(m.Kill)
	m.Start()
	return m
}

// Start starts the server again after Kill, and waits until it answers.
func (m *MySQL) Start() {
	m.t.Helper()
	cmd := exec.Command(m.command[0], m.command[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, gone := make(chan error), make(chan struct{})
	go func() {
		defer close(gone)
		runtime.LockOSThread() // Pdeathsig comes when this thread ends, so no one else may have it
		defer runtime.UnlockOSThread()
		started <- cmd.Start()
		_ = cmd.Wait() // it ends by a kill
	}()
	Must(m.t, <-started)
	m.server, m.gone = cmd.Process, gone
	db := m.open("")
	defer db.Close()
	WaitFor(m.t, "the database server", func() bool { return db.Ping() == nil })
}

// Kill ends the server as kill -9 does.
func (m *MySQL) Kill() {
	if m.server != nil {
		_ = m.server.Kill() // it may be gone already
		<-m.gone
	}
}

// Signal signals the server: SIGSTOP makes it silent, and SIGCONT undoes that.
func (m *MySQL) Signal(signal syscall.Signal) { Must(m.t, m.server.Signal(signal)) }

func (m *MySQL) open(database string) *sql.DB {
	db, err := sql.Open("mysql", "root@unix("+m.Socket+")/"+database+"?multiStatements=true")
	Must(m.t, err)
	return db
}

// SQL runs statements as root, and returns the rows that they select: a line
// each, with a space between values, and NULL as such.
func (m *MySQL) SQL(t T, database, statements string) string {
	t.Helper()
	db := m.open(database)
	defer db.Close()
	rows, err := db.Query(statements)
	Must(t, err)
	defer rows.Close()
	var lines []string
	for more := true; more; more = rows.NextResultSet() {
		columns, _ := rows.Columns() // any error is also that of rows.Err
		for rows.Next() {
			values, targets := make([]sql.NullString, len(columns)), make([]any, len(columns))
			for i := range values {
				targets[i] = &values[i]
			}
			Must(t, rows.Scan(targets...))
			words := make([]string, len(values))
			for i, value := range values {
				if words[i] = value.String; !value.Valid {
					words[i] = "NULL"
				}
			}
			lines = append(lines, strings.Join(words, " "))
		}
	}
	Must(t, rows.Err())
	return strings.Join(lines, "\n")
}
