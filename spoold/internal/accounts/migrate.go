package accounts

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"spoolkit/internal/text"
	schema "spoolkit/sql"
)

var errNotSetUp = errors.New("its tables are missing or out of date; run spoold db init")

// Ping returns nil if the server answers and the tables are right.
func (db *DB) Ping(ctx context.Context) error {
	db.verified.Store(false)
	return db.use(ctx, func() error { return nil })
}

// verify also looks at US_PASSWD, since an old dump may have been loaded over
// our tables, and a narrow column would cut a hash short.
func (db *DB) verify(ctx context.Context) error {
	version, err := versionOf(ctx, db.pool)
	if err != nil {
		return err
	}
	have, err := columnsOf(ctx, db.pool, "USER")
	if err == nil && (version < schema.Version || have["US_PASSWD"].length < 255) {
		return errNotSetUp
	} else if err != nil {
		return err
	}
	// Rows that leave such a column at its default would overwrite each other.
	keys, err := query(ctx, db.pool, `SELECT k.TABLE_NAME, INDEX_NAME
		FROM information_schema.STATISTICS k JOIN information_schema.COLUMNS c USING (TABLE_NAME, COLUMN_NAME)
		WHERE k.TABLE_SCHEMA = DATABASE() AND c.TABLE_SCHEMA = DATABASE() AND k.TABLE_NAME IN ('JOB', 'TAIL') AND NON_UNIQUE = 0
		GROUP BY k.TABLE_NAME, INDEX_NAME HAVING NOT MAX(IS_NULLABLE = 'YES' OR k.COLUMN_NAME IN ('JOB_ID', 'TA_ID')
			OR EXTRA = 'auto_increment' OR COALESCE(COLUMN_DEFAULT, '') LIKE '%(%')`)
	if len(keys) > 0 {
		return fmt.Errorf("spoold cannot fill the unique key %s of %s; let its column be NULL, or drop the key", keys[0][1], keys[0][0])
	}
	return err
}

func versionOf(ctx context.Context, pool *sql.DB) (version int, err error) {
	err = pool.QueryRowContext(ctx, "SELECT COALESCE(MAX(SC_VERSION), 0) FROM SPOOLD_SCHEMA").Scan(&version)
	if version > schema.Version {
		err = fmt.Errorf("its tables are of version %d, and this spoold knows %d; upgrade spoold", version, schema.Version)
	}
	return version, err
}

// Init makes the database and its tables, or brings them up to date, or adopts
// those of the original scheduler. It deletes no row, and may be run again.
func (db *DB) Init(ctx context.Context) error {
	if err := db.migrate(ctx); err != nil {
		return db.explain(err)
	}
	return db.Ping(ctx)
}

func (db *DB) migrate(ctx context.Context) error {
	c := db.config.Clone()
	c.ReadTimeout = 0                            // altering a long history takes a while
	c.Params["sql_mode"] = "'STRICT_ALL_TABLES'" // fail rather than lose a value, but allow zero dates
	pool, err := connect(c)
	if err != nil {
		return err
	}
	defer pool.Close()
	version, err := versionOf(ctx, pool)
	if errorNumber(err) == noDatabase {
		err = db.create(ctx)
	}
	if err != nil && errorNumber(err) != noTable {
		return err
	}
	// Version 1 always runs, for it mends tables that are not ours yet.
	for v := 1; v <= schema.Version; v++ {
		if v > 1 && v <= version {
			continue
		}
		for _, statement := range schema.Statements(v) {
			if _, err := pool.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		if v == 1 {
			if err := adopt(ctx, pool); err != nil {
				return err
			}
		}
		if _, err := pool.ExecContext(ctx, "INSERT IGNORE INTO SPOOLD_SCHEMA VALUES (?)", v); err != nil {
			return err
		}
	}
	return nil
}

func (db *DB) create(ctx context.Context) error {
	c := db.config.Clone()
	c.DBName = ""
	server, err := connect(c)
	if err != nil {
		return err
	}
	defer server.Close()
	_, err = server.ExecContext(ctx, "CREATE DATABASE IF NOT EXISTS "+quoted(db.config.DBName))
	return err
}

func quoted(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// adopt alters whatever tables were there before until they can hold all that
// those of version 1 can. Tables that already can are not touched.
func adopt(ctx context.Context, pool *sql.DB) error {
	links, err := query(ctx, pool, `SELECT TABLE_NAME, CONSTRAINT_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS
		WHERE CONSTRAINT_SCHEMA = DATABASE() AND TABLE_NAME IN ('JOB', 'TAIL') AND REFERENCED_TABLE_NAME IN ('USER', 'PROGRAM', 'JOB')`)
	if err != nil {
		return err
	}
	var steps []string
	for _, link := range links {
		steps = append(steps, "ALTER TABLE "+quoted(link[0])+" DROP FOREIGN KEY "+quoted(link[1]))
	}
	for _, statement := range schema.Statements(1) {
		table := tableName().FindStringSubmatch(statement)[1]
		changes, err := changesTo(ctx, pool, table, columnLine().FindAllStringSubmatch(statement, -1))
		if err != nil {
			return err
		} else if len(changes) > 0 {
			steps = append(steps, "ALTER TABLE "+table+" "+strings.Join(changes, ", "))
		}
	}
	for _, step := range append(steps, "UPDATE JOB JOIN USER ON US_ID = JOB_US_ID SET JOB_LOGIN = US_LOGIN WHERE JOB_LOGIN IS NULL") {
		if _, err := pool.ExecContext(ctx, step); err != nil {
			return fmt.Errorf("%w, in: %s", err, step)
		}
	}
	return nil
}

var (
	tableName  = text.Pattern(`EXISTS (\w+)`)
	columnLine = text.Pattern(`(?m)^ +(\w+_\w+) +((\w+)(?:\((\d+)\))?) (NOT NULL|NULL)`)
)

// column is a column as the server describes it.
type column struct {
	kind, full       string // varchar, and varchar(20)
	length           int
	charset          string
	nullable, serial bool
}

func columnsOf(ctx context.Context, pool *sql.DB, table string) (map[string]column, error) {
	rows, err := query(ctx, pool, `SELECT COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, CHARACTER_MAXIMUM_LENGTH, CHARACTER_SET_NAME, IS_NULLABLE, EXTRA
		FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = ?`, table)
	columns := map[string]column{}
	for _, r := range rows {
		length, _ := strconv.Atoi(r[3]) // only text has one
		columns[strings.ToUpper(r[0])] = column{strings.ToUpper(r[1]), r[2], length, r[4], r[5] == "YES", r[6] == "auto_increment"}
	}
	return columns, err
}

// changesTo returns the clauses of an ALTER TABLE that give a table the wanted
// columns, which are matches of columnLine with the key first.
func changesTo(ctx context.Context, pool *sql.DB, table string, wanted [][]string) (changes []string, err error) {
	have, err := columnsOf(ctx, pool, table)
	if err != nil {
		return nil, err
	}
	for _, want := range wanted {
		name, full, kind, nullable := want[1], want[2], want[3], want[5] == "NULL"
		length, _ := strconv.Atoi(want[4]) // only text needs one
		old, found := have[name]
		if !found {
			changes = append(changes, "ADD "+name+" "+withCharset(full)+" NULL")
		} else if wider := old.widened(kind, full, length); wider != old.full || nullable && !old.nullable {
			change := "MODIFY " + name + " " + withCharset(wider)
			if old.serial {
				change += " NOT NULL AUTO_INCREMENT"
			} else if !nullable && !old.nullable {
				change += " NOT NULL"
			} else {
				change += " NULL"
			}
			changes = append(changes, change)
		}
	}
	// Writing a row twice is harmless only with transactions and a unique id.
	var engine string
	var unique bool
	key := wanted[0][1]
	err = pool.QueryRowContext(ctx, `SELECT ENGINE, EXISTS (SELECT 1 FROM information_schema.STATISTICS
			WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = ? AND NON_UNIQUE = 0 AND COLUMN_NAME = ?)
		FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = ?`, table, key, table).Scan(&engine, &unique)
	if engine != "InnoDB" {
		changes = append(changes, "ENGINE=InnoDB", "ROW_FORMAT=DYNAMIC")
	}
	if !unique && strings.HasSuffix(key, "_ID") {
		changes = append(changes, "ADD UNIQUE ("+key+")")
	}
	return changes, err
}

// widened returns a type that holds both the column's values and those of the
// wanted type. It is the column's own if that will do, or if none is sure to:
// the server converts what we write.
func (c column) widened(kind, full string, length int) string {
	is := func(kinds ...string) bool { return slices.Contains(kinds, c.kind) }
	switch {
	case kind == "VARCHAR" && is("CHAR", "VARCHAR") && (c.length < length || c.charset != "utf8mb4"):
		return fmt.Sprintf("VARCHAR(%d)", max(c.length, length))
	case kind == "VARCHAR" && strings.HasSuffix(c.kind, "TEXT") && c.charset != "utf8mb4":
		return "LONGTEXT"
	case kind == "VARCHAR" && is("BINARY", "VARBINARY") && c.length < length:
		return fmt.Sprintf("VARBINARY(%d)", length)
	case kind == "DATETIME" && is("DATE", "DATETIME", "TIMESTAMP") && c.full != "datetime(6)",
		kind == "DOUBLE" && is("TINYINT", "SMALLINT", "MEDIUMINT", "INT", "FLOAT"),
		strings.HasSuffix(kind, "INT") && is("TINYINT", "SMALLINT", "MEDIUMINT"):
		return full
	}
	return c.full
}

// withCharset completes a type of ours, which unlike the server's is in capitals.
func withCharset(full string) string {
	if strings.HasPrefix(full, "VARCHAR") || strings.HasSuffix(full, "TEXT") {
		return full + " CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"
	}
	return full
}
