package inbox

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"spoolkit/internal/identity"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/step"
)

// Rejects is the folder, in each inbox, that keeps rejected files.
const Rejects = ".rejected"

// CancelSuffix ends the name of a file that cancels a job. It may be empty.
const CancelSuffix = ".cancel"

// ErrBusy says that someone has the file open for writing.
var ErrBusy = errors.New("it is open for writing")

// Key names a file: in IN, or in a user's folder there.
type Key struct {
	Folder string      `json:"folder,omitempty"`
	Name   folder.Name `json:"file"`
}

// File is a complete file, or something else in a file's place.
type File struct {
	Claim
	Data   []byte // no more than text.MaxFile, and one byte
	Fault  error  // why there is no Data
	Stat   unix.Stat_t
	HasACL bool
	Shared bool // the spool is
	Own    bool // it lies in its owner's own inbox, to which no one else can write

	leased bool
}

// Claim is all that Remove needs, also after a restart.
type Claim struct {
	Key
	// Print tells this file from any other, and from itself at another size.
	Print string `json:"print"`
	// Sum is a hash of the contents. It would help to guess a password in
	// them, so it may be left out of a claim that is stored.
	Sum string `json:"sum,omitempty"`
	// Token is part of the name under which the file is checked before removal.
	Token  string `json:"token"`
	Reject bool   `json:"reject,omitempty"`
}

// ignored reports whether a name is hidden, or one that an editor, a browser
// or a file manager uses for its own ends.
func ignored(name string) bool {
	lower := strings.ToLower(name)
	if strings.IndexAny(name, ".#~") == 0 || lower == "thumbs.db" || lower == "desktop.ini" || name == "4913" {
		return true
	}
	for _, suffix := range []string{"~", ".filepart", ".part", ".partial", ".tmp", ".swp", ".swx", ".bak", ".crdownload", ":zone.identifier"} {
		if strings.HasSuffix(lower, suffix) {
			return true
		}
	}
	return false
}

// read fails with ErrBusy if a lease shows a writer. The lease is dropped at
// once, because it holds up whoever opens the file next.
func read(dir folder.Folder, name string) (found File, err error) {
	file, stat, err := dir.Read(name)
	if errors.Is(err, folder.ErrNotPlain) || errors.Is(err, fs.ErrPermission) {
		found.Fault = errors.Unwrap(err)
		found.Stat, err = dir.Stat(name)
		found.Print = fmt.Sprintf("%x-%x", found.Stat.Ino, found.Stat.Mtim.Sec)
		return found, err
	} else if errors.Is(err, unix.EWOULDBLOCK) { // Samba holds a lease of its own
		return found, ErrBusy
	} else if err != nil {
		return found, err
	}
	defer file.Close()
	fd := int(file.Fd())
	if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); errors.Is(err, unix.EAGAIN) && !folder.Networked(dir.Path) {
		return found, ErrBusy
	}
	found.leased, found.Stat = err == nil, stat
	if found.Data, err = io.ReadAll(io.LimitReader(file, text.MaxFile+1)); err != nil {
		return found, err
	}
	if stat.Mode&0o020 != 0 {
		_, err := unix.Fgetxattr(fd, folder.ACL, nil)
		found.HasACL = err == nil
	}
	var born unix.Statx_t
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &born) // not every file system knows
	sum := sha256.Sum256(found.Data)
	found.Print = fmt.Sprintf("%x-%x-%x", stat.Ino, born.Btime.Sec*1e9+int64(born.Btime.Nsec), len(found.Data))
	found.Sum = hex.EncodeToString(sum[:8])
	return found, nil
}

// conceal keeps others from reading a file's password while it waits.
func (b *Box) conceal(key Key) {
	dir, err := b.open(key.Folder)
	if err != nil {
		return
	}
	defer dir.Close()
	if file, stat, err := dir.Read(string(key.Name)); err == nil {
		if stat.Nlink == 1 && stat.Mode&0o044 != 0 {
			_ = file.Chmod(fs.FileMode(stat.Mode & 0o733)) // some file systems have no modes
		}
		_ = file.Close()
	}
}

func (c *Claim) matches(file *File) bool {
	return c.Print == file.Print && (c.Sum == "" || c.Sum == file.Sum)
}

// Remove takes a claimed file out of its inbox, if it is still there and
// unchanged. A rejected one is kept in Rejects. After a failure or a crash,
// Remove may be repeated.
//
// The file is renamed before it is checked, so that what is removed is what
// was checked, and a newer file of the same name is never lost.
func (b *Box) Remove(claim Claim) error {
	dir, err := b.open(claim.Folder)
	if folder.Absent(err) == nil && err != nil || errors.Is(err, unix.ENOTDIR) {
		b.release(claim.Key, false)
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	name, hidden := string(claim.Name), ".taken-"+claim.Token
	superseded := func() bool {
		now, unread := read(dir, name)
		return unread == nil && !claim.matches(&now)
	}
	// After a restart, the name is often a later file's, which is best left alone.
	if b.entry(claim.Key).holds == 0 || !superseded() {
		if err := folder.Absent(dir.Move(name, dir, hidden)); err != nil && !dir.Has(hidden) && !superseded() {
			b.stick(claim.Key)
			return err
		}
	}
	step.Reached("hidden")
	now, err := read(dir, hidden)
	switch {
	case err == nil && claim.matches(&now) && claim.Reject:
		err = reject(dir, hidden, claim)
	case err == nil && claim.matches(&now):
		err = dir.Remove(hidden)
	}
	if dir.Has(hidden) {
		_, stuck := dir.Keep(hidden, dir, name)
		err = cmp.Or(err, stuck)
	}
	if err = folder.Absent(err); err == nil {
		b.release(claim.Key, dir.Has(name))
	}
	return err
}

func reject(dir folder.Folder, hidden string, claim Claim) error {
	owner, mode := identity.Self(), uint32(0o700)
	if stat, err := dir.Stat(""); err != nil {
		return err
	} else if claim.Folder != "" {
		owner = identity.User{UID: int(stat.Uid), GID: int(stat.Gid)}
	} else if stat.Mode&0o022 != 0 || int(stat.Uid) != os.Geteuid() {
		mode = 0o1733 // users reach their own files by name, and list none
	}
	rejects, _, err := dir.Ensure(Rejects, 0o700, owner)
	if err != nil {
		return err
	}
	defer rejects.Close()
	if file, stat, err := dir.Read(hidden); err == nil {
		// Without root, another's file keeps its mode, so the folder must hide it.
		if stat.Nlink == 1 && file.Chmod(0o600) != nil {
			mode = 0
		}
		_ = file.Close()
	}
	if os.Geteuid() != 0 || mode == 0 {
		mode = 0o700
	}
	_ = rejects.Chmod(mode) // some file systems have no modes
	_, err = dir.Keep(hidden, rejects, string(claim.Name))
	return err
}
