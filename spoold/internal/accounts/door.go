package accounts

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"hash/crc32"
	"slices"
	"sync"
	"time"
)

// Refusal is a definite no, as opposed to a database that cannot be asked.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// The refusals of Check. All but ErrLogin imply that the password was right.
const (
	ErrLogin     Refusal = "the login or the password is wrong; mind capitals, or ask the administrator for a new password"
	ErrProgram   Refusal = "the program is not among those allowed; ask the administrator to run spoold program add"
	ErrLoginForm Refusal = "this login cannot name a folder for its results; ask the administrator for another: " + loginRule
)

// guessDelay is how long a wrong guess takes, whether or not the login exists
// and a hash is computed.
const guessDelay = time.Second

// Attempt is a job at the door.
type Attempt struct {
	Owner                    string // the Unix account that it comes from
	Login, Password, Program string
}

// proof stands for a password together with the stored value that it was
// compared to. It means nothing outside this process.
type proof [sha256.Size]byte

// gate lines up the attempts of one Unix account at one login. Right ones
// queue too, or the one guess that did not would give itself away.
type gate struct {
	turn    chan struct{} // held by the attempt being checked, which owns the fields below
	waiting int           // guarded by door.mu
	wrong   proof         // the last wrong guess; to repeat it is no new guess
}

type door struct {
	secret []byte
	delay  time.Duration

	mu    sync.Mutex
	gates map[[2]string]*gate    // those in use, by owner and login
	right map[string]proof       // by login
	turns map[string]*sync.Mutex // by owner; held while one of theirs waits for a hash
}

func newDoor() door {
	return door{secret: []byte(rand.Text()), delay: guessDelay, gates: map[[2]string]*gate{}, right: map[string]proof{}, turns: map[string]*sync.Mutex{}}
}

// Check returns nil if the attempt may pass, a Refusal if it may not, and any
// other error if the database cannot say. A wrong guess takes a second, and
// holds up only the same owner's attempts at the same login.
func (db *DB) Check(ctx context.Context, a Attempt) error {
	g, leave, err := db.door.enter(ctx, a)
	if err != nil {
		return err
	}
	defer leave()
	began := time.Now()
	stored, allowed, err := db.lookUp(ctx, a.Login, a.Program)
	if err != nil {
		return err
	}
	if p := db.door.prove(a.Password, stored); p == g.wrong {
		return ErrLogin
	} else if !db.door.admits(a, stored, p) {
		g.wrong = p
		select {
		case <-time.After(time.Until(began.Add(db.door.delay))):
			return ErrLogin
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	switch {
	case !validLogin(a.Login):
		return ErrLoginForm
	case !allowed:
		return ErrProgram
	}
	return nil
}

func (d *door) enter(ctx context.Context, a Attempt) (g *gate, leave func(), err error) {
	key := [2]string{a.Owner, a.Login}
	d.mu.Lock()
	if g = d.gates[key]; g == nil {
		g = &gate{turn: make(chan struct{}, 1)}
		d.gates[key] = g
	}
	g.waiting++
	d.mu.Unlock()
	forget := func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if g.waiting--; g.waiting == 0 {
			delete(d.gates, key)
		}
	}
	select {
	case g.turn <- struct{}{}:
		return g, func() { <-g.turn; forget() }, nil
	case <-ctx.Done():
		forget()
		return nil, nil, ctx.Err()
	}
}

// lookUp returns a login's US_PASSWD, or "", and whether a program is allowed.
// Either may be a password on the wrong line, so the server learns only one byte
// of each one's checksum.
func (db *DB) lookUp(ctx context.Context, login, program string) (stored string, allowed bool, err error) {
	var rows [][]string
	err = db.use(ctx, func() (err error) {
		rows, err = query(ctx, db.pool, `SELECT 'user', CONVERT(US_LOGIN USING utf8mb4), US_PASSWD FROM USER
				WHERE CRC32(CONVERT(US_LOGIN USING utf8mb4)) & 255 = ?
			UNION ALL SELECT 'program', CONVERT(PR_NAME USING utf8mb4), NULL FROM PROGRAM
				WHERE CRC32(CONVERT(PR_NAME USING utf8mb4)) & 255 = ?`,
			crc32.ChecksumIEEE([]byte(login))&255, crc32.ChecksumIEEE([]byte(program))&255)
		return err
	})
	for _, row := range slices.Backward(rows) {
		if row[0] == "user" && row[1] == login {
			stored = row[2]
		}
		allowed = allowed || row[0] == "program" && row[1] == program
	}
	return stored, allowed, err
}

func (d *door) prove(password, stored string) proof {
	mac := hmac.New(sha256.New, d.secret)
	mac.Write([]byte(stored + "\x00" + password))
	return proof(mac.Sum(nil))
}

// admits computes a hash only for a password that has not yet proved right.
func (d *door) admits(a Attempt, stored string, p proof) bool {
	d.mu.Lock()
	known, turn := d.right[a.Login] == p, cmp.Or(d.turns[a.Owner], new(sync.Mutex))
	d.turns[a.Owner] = turn
	d.mu.Unlock()
	if known {
		return true
	}
	turn.Lock()
	defer turn.Unlock()
	if !matches(a.Password, stored) {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.right[a.Login] = p
	return true
}
