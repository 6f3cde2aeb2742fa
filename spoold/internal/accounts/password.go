package accounts

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"database/sql"
	"encoding/base64"
	"fmt"
	"strings"

	"golang.org/x/crypto/argon2"
)

// The cost of a new hash, as OWASP advises, and the most that a stored one may ask.
const (
	hashKiB, maxHashKiB       = 19 << 10, 256 << 10
	hashPasses, maxHashPasses = 2, 16

	hashPrefix = "$argon2id$"
	hashFormat = hashPrefix + "v=19$m=%d,t=%d,p=%d$%s"
)

var base64Raw = base64.RawStdEncoding

// hashing is held while a hash is computed, to leave the cores and the memory to jobs.
var hashing = make(chan struct{}, 1)

func derive(password string, salt []byte, kib, passes uint32, threads uint8, size int) []byte {
	hashing <- struct{}{}
	defer func() { <-hashing }()
	return argon2.IDKey([]byte(password), salt, passes, kib, threads, uint32(size))
}

// hash returns a password's hash in the PHC format, which other tools read too.
func hash(password string) string {
	salt := make([]byte, 16)
	rand.Read(salt)
	key := derive(password, salt, hashKiB, hashPasses, 1, 32)
	return fmt.Sprintf(hashFormat, hashKiB, hashPasses, 1, base64Raw.EncodeToString(salt)+"$"+base64Raw.EncodeToString(key))
}

func isClear(stored string) bool { return stored != "" && !strings.HasPrefix(stored, hashPrefix) }

// matches compares a password with a value of US_PASSWD. An empty or damaged
// value matches nothing.
func matches(password, stored string) bool {
	if isClear(stored) {
		return subtle.ConstantTimeCompare([]byte(password), []byte(stored)) == 1
	}
	var kib, passes uint32
	var threads uint8
	var rest string
	if _, err := fmt.Sscanf(stored, hashFormat, &kib, &passes, &threads, &rest); err != nil {
		return false
	}
	encodedSalt, encodedKey, _ := strings.Cut(rest, "$")
	salt, saltErr := base64Raw.DecodeString(encodedSalt)
	key, keyErr := base64Raw.DecodeString(encodedKey)
	if saltErr != nil || keyErr != nil || len(key) < 16 || kib > maxHashKiB || passes < 1 || passes > maxHashPasses || threads < 1 {
		return false
	}
	return subtle.ConstantTimeCompare(derive(password, salt, kib, passes, threads, len(key)), key) == 1
}

// HashClearText replaces each password that was inserted in clear with its
// hash, and returns how many it replaced.
func (db *DB) HashClearText(ctx context.Context) (replaced int, err error) {
	const selectClear = "SELECT US_ID, US_PASSWD FROM USER WHERE LENGTH(US_PASSWD) > 0 AND US_PASSWD NOT LIKE '" + hashPrefix + "%'"
	var users [][]string
	err = db.use(ctx, func() (err error) {
		if users, err = query(ctx, db.pool, selectClear); len(users) > 0 {
			return db.verify(ctx) // a hash that was cut short would lose the password
		}
		return err
	})
	for i := 0; i < len(users) && err == nil; i++ {
		id, password := users[i][0], users[i][1]
		hashed := hash(password)
		err = db.transact(ctx, func(tx *sql.Tx) error {
			// Compared here, so that the password stays out of the server's logs.
			now, err := query(ctx, tx, selectClear+" AND US_ID = ? FOR UPDATE", id)
			if err != nil || len(now) == 0 || now[0][1] != password {
				return err
			}
			replaced++
			_, err = tx.ExecContext(ctx, "UPDATE USER SET US_PASSWD = ? WHERE US_ID = ?", hashed, id)
			return err
		})
	}
	return replaced, err
}
