package accounts

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"
	"time"

	"spoolkit/internal/text"
)

// batchRows keeps a statement far below the smallest max_allowed_packet.
const batchRows = 250

// Job is a job as JOB and TAIL show it. What is zero is stored as NULL.
type Job struct {
	ID              uint64
	Login, Owner    string // Login only if its password was right
	Program         string
	NameIn, NameOut string
	Timeout         time.Duration
	Ranks           int
	State, Reason   string
	Exit            *int
	Seconds         float64

	Submitted, Started, Ended time.Time // it is in TAIL until Ended is set
}

// HighestID returns the highest JOB_ID that has ever been used, as far as the
// tables show.
func (db *DB) HighestID(ctx context.Context) (id uint64, err error) {
	err = db.use(ctx, func() error {
		return db.pool.QueryRowContext(ctx, `SELECT GREATEST(
			(SELECT COALESCE(MAX(JOB_ID), 0) FROM JOB), (SELECT COALESCE(MAX(TA_ID), 0) FROM TAIL),
			(SELECT COALESCE(MAX(AUTO_INCREMENT), 1) - 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 'JOB'))`).Scan(&id)
	})
	return id, err
}

// The first seven columns of JOB are those of TAIL.
var (
	tailColumns = []string{"TA_ID", "TA_US_ID", "TA_PR_NAME", "TA_NAMEIN", "TA_NAMEOUT", "TA_TIMEOUT", "TA_STARTDATE"}
	jobColumns  = []string{
		"JOB_ID", "JOB_US_ID", "JOB_PR_NAME", "JOB_NAMEIN", "JOB_NAMEOUT", "JOB_TIMEOUT", "JOB_STARTTIME", "JOB_ENDTIME", "JOB_EXTIME",
		"JOB_RESULT", "JOB_LOGIN", "JOB_OWNER", "JOB_STATE", "JOB_REASON", "JOB_RANKS", "JOB_SUBMITTIME",
	}
)

func (j Job) values(userID string) []any {
	cell := func(s string) any { return orNull(text.Printable(s[:min(len(s), 1024)])) }
	return []any{
		j.ID, orNull(userID), cell(j.Program), cell(j.NameIn), cell(j.NameOut), orNull(j.Timeout.Seconds()), orNull(j.Started), orNull(j.Ended),
		orNull(j.Seconds), j.Exit, cell(j.Login), cell(j.Owner), cell(j.State), cell(j.Reason), orNull(j.Ranks), orNull(j.Submitted),
	}
}

func orNull[T comparable](value T) any {
	if value == *new(T) {
		return nil
	}
	return value
}

// Write makes JOB and TAIL show these jobs, each of which comes once, as they
// are now. Writing a job again changes nothing, and a site's own columns keep
// their values. A job is left out if the original scheduler used its id, as it
// may have if the job was queued before the spool had this database.
func (db *DB) Write(ctx context.Context, jobs []Job) error {
	for batch := range slices.Chunk(jobs, batchRows) {
		if err := db.transact(ctx, func(tx *sql.Tx) error { return write(ctx, tx, batch) }); err != nil {
			return err
		}
	}
	return nil
}

func write(ctx context.Context, tx *sql.Tx, jobs []Job) error {
	userIDs, err := userIDsOf(ctx, tx, jobs)
	if err != nil {
		return err
	}
	var ids, all, queued, ended []any
	for _, j := range jobs {
		ids = append(ids, j.ID)
	}
	taken, err := query(ctx, tx, "SELECT JOB_ID FROM JOB WHERE JOB_SUBMITTIME IS NULL AND JOB_ID IN "+marks(len(ids)), ids...)
	if err != nil {
		return err
	}
	for _, j := range jobs {
		if slices.ContainsFunc(taken, func(row []string) bool { return row[0] == strconv.FormatUint(j.ID, 10) }) {
			continue
		}
		values := j.values(userIDs[j.Login])
		if all = append(all, values...); j.Ended.IsZero() {
			queued = append(queued, values[:len(tailColumns)]...)
		} else {
			ended = append(ended, j.ID)
		}
	}
	if err := upsert(ctx, tx, "JOB", jobColumns, all); err != nil {
		return err
	}
	if err := upsert(ctx, tx, "TAIL", tailColumns, queued); err != nil || len(ended) == 0 {
		return err
	}
	_, err = tx.ExecContext(ctx, "DELETE FROM TAIL WHERE TA_ID IN "+marks(len(ended)), ended...)
	return err
}

func userIDsOf(ctx context.Context, tx *sql.Tx, jobs []Job) (map[string]string, error) {
	var logins []any
	for _, j := range jobs {
		if !slices.Contains(logins, any(j.Login)) {
			logins = append(logins, j.Login)
		}
	}
	rows, err := query(ctx, tx, "SELECT US_LOGIN, US_ID FROM USER WHERE US_LOGIN IN "+marks(len(logins))+" ORDER BY US_ID DESC", logins...)
	ids := map[string]string{}
	for _, row := range rows {
		ids[row[0]] = row[1]
	}
	delete(ids, "")
	return ids, err
}

// upsert inserts or updates rows. The first column is the key. The second is
// the user's id, which stays as it was when the job came.
func upsert(ctx context.Context, tx *sql.Tx, table string, columns []string, values []any) error {
	if len(values) == 0 {
		return nil
	}
	updates := columns[1] + " = COALESCE(" + columns[1] + ", VALUES(" + columns[1] + "))"
	for _, name := range columns[2:] {
		updates += ", " + name + " = VALUES(" + name + ")"
	}
	rows := strings.Repeat(","+marks(len(columns)), len(values)/len(columns))[1:]
	_, err := tx.ExecContext(ctx, "INSERT INTO "+table+" ("+strings.Join(columns, ", ")+") VALUES "+rows+" ON DUPLICATE KEY UPDATE "+updates, values...)
	return err
}

func marks(n int) string { return "(?" + strings.Repeat(",?", n-1) + ")" }

// Prune removes from TAIL the jobs that are not in the queue, such as those
// that the original scheduler left, and marks them in JOB as interrupted.
func (db *DB) Prune(ctx context.Context, queued func(id uint64) bool) error {
	return db.transact(ctx, func(tx *sql.Tx) error {
		ids, err := names(ctx, tx, "TA_ID FROM TAIL")
		var strays []any
		for _, word := range ids {
			if id, err := strconv.ParseUint(word, 10, 64); err == nil && !queued(id) {
				strays = append(strays, id)
			}
		}
		for batch := range slices.Chunk(strays, batchRows) {
			for _, statement := range []string{
				"UPDATE JOB SET JOB_STATE = 'interrupted', JOB_REASON = 'it was in TAIL, but not in the queue' " +
					"WHERE COALESCE(JOB_ENDTIME + 0, 0) = 0 AND JOB_ID IN ",
				"DELETE FROM TAIL WHERE TA_ID IN ",
			} {
				if _, err := tx.ExecContext(ctx, statement+marks(len(batch)), batch...); err != nil {
					return err
				}
			}
		}
		return err
	})
}
