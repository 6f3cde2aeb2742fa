// Package identity looks up Unix users and acts with their rights.
package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	firstOrdinaryUID = 1000
	nobodyUID        = 65534
	remembered       = time.Minute
	lookupLimit      = 10 * time.Second
)

// ErrUnknown says that the system answered, and has no such user.
var ErrUnknown = errors.New("no such user")

// User is a Unix account.
type User struct {
	Name   string
	Home   string
	UID    int
	GID    int
	Groups []int
	// Private is set when the user is alone in a group of the same name.
	Private bool
}

// Self returns the user that this process runs as. It needs no entry in the
// user database, which containers often lack.
var Self = sync.OnceValue(func() User {
	self, err := Lookup(strconv.Itoa(os.Getuid()))
	if err != nil {
		self = User{Name: strconv.Itoa(os.Getuid()), UID: os.Getuid(), GID: os.Getgid()}
		if current, err := user.Current(); err == nil {
			self.Name = current.Username
		}
	}
	self.Home = cmp.Or(os.Getenv("HOME"), self.Home, "/")
	return self
})

type memory struct {
	user User
	err  error
	at   time.Time
}

var known sync.Map // name or number → memory

// ByID returns the user with that number.
func ByID(uid int) (User, error) { return ByName(strconv.Itoa(uid)) }

// ByName returns the user with that name or number, as it was at most a
// minute ago. While the user database is out of reach, the last answer stands.
func ByName(name string) (User, error) {
	if self := Self(); name == self.Name || name == strconv.Itoa(self.UID) {
		return self, nil
	}
	stored, _ := known.Load(name)
	last, seen := stored.(memory)
	if age := time.Since(last.at); seen && (age < time.Second || last.err == nil && age < remembered) {
		return last.user, last.err
	}
	found, err := Lookup(name)
	if err != nil && !errors.Is(err, ErrUnknown) && seen {
		found, err = last.user, last.err
	}
	known.Store(name, memory{found, err, time.Now()})
	return found, err
}

// Lookup is ByName without its memory. It asks getent and id, since a static
// program cannot reach LDAP or NIS.
func Lookup(name string) (User, error) {
	entry, err := ask(":", "getent", "passwd", "--", name)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 2 || err == nil && len(entry) < 7 {
		err = ErrUnknown
	}
	if err != nil {
		return User{}, fmt.Errorf("user %s: %w", name, err)
	}
	found := User{Name: entry[0], Home: entry[5]}
	groups, err := ask(" ", "id", "-G", "--", found.Name)
	for _, word := range append([]string{entry[2], entry[3]}, groups...) {
		number, notNumber := strconv.Atoi(word)
		found.Groups, err = append(found.Groups, number), cmp.Or(err, notNumber)
	}
	if err != nil {
		return User{}, fmt.Errorf("groups of %s: %w", name, err)
	}
	found.UID, found.GID, found.Groups = found.Groups[0], found.Groups[1], found.Groups[2:]
	group, _ := ask(":", "getent", "group", entry[3])
	found.Private = len(group) == 4 && group[0] == found.Name && slices.Contains([]string{"", found.Name}, group[3])
	return found, nil
}

func ask(separator, program string, args ...string) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), lookupLimit)
	defer cancel()
	out, err := exec.CommandContext(ctx, program, args...).Output()
	return strings.Split(strings.TrimSpace(string(out)), separator), err
}

// System reports whether the account belongs to a service and not a person.
func (u User) System() bool { return u.UID != 0 && (u.UID < firstOrdinaryUID || u.UID == nobodyUID) }

// Alone reports whether only u, and root, can write to a file that u owns.
// An access control list shows in the group's bits, and may name anyone.
func (u User) Alone(mode uint32, gid int, hasACL bool) bool {
	return mode&0o002 == 0 && (mode&0o020 == 0 || u.Private && gid == u.GID && !hasACL)
}

// foreign reports whether acting as u takes a change of rights that this
// process can make.
func (u User) foreign() bool { return u.UID != 0 && os.Geteuid() == 0 }

// Credential is for a child that must run as u. It is nil if nothing changes.
func (u User) Credential() *syscall.Credential {
	if !u.foreign() {
		return nil
	}
	credential := &syscall.Credential{Uid: uint32(u.UID), Gid: uint32(u.GID)}
	for _, group := range u.Groups {
		credential.Groups = append(credential.Groups, uint32(group))
	}
	return credential
}

// Env returns the environment that u's processes start from.
func (u User) Env() []string {
	return []string{"PATH=" + cmp.Or(os.Getenv("PATH"), "/usr/local/bin:/usr/bin:/bin"), "HOME=" + u.Home, "USER=" + u.Name}
}

// Give makes an open file u's.
func (u User) Give(fd int) error {
	if os.Geteuid() != 0 {
		return nil
	}
	return unix.Fchownat(fd, "", u.UID, u.GID, unix.AT_EMPTY_PATH)
}

// Do calls work with u's rights over files. Only the calling goroutine has
// them, and it must start no process.
func (u User) Do(work func() error) error {
	if !u.foreign() {
		return work()
	}
	own, err := unix.Getgroups()
	if err != nil {
		return err
	}
	runtime.LockOSThread()
	become(u.UID, u.GID, u.Groups)
	empower(false) // or /proc/PID/cwd would lead into anyone's home
	defer func() {
		empower(true)
		become(0, os.Getegid(), own)
		runtime.UnlockOSThread()
	}()
	return work()
}

// empower gives this thread all the capabilities that it may have, or none.
func empower(all bool) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	err := unix.Capget(&header, &sets[0])
	for i := range sets {
		if sets[i].Effective = 0; all {
			sets[i].Effective = sets[i].Permitted
		}
	}
	if err = cmp.Or(err, unix.Capset(&header, &sets[0])); err != nil {
		panic(fmt.Sprintf("cannot change capabilities: %v", err))
	}
}

// become changes this thread alone. The calls that set the file system's ids
// report no failure, so the result is read back.
func become(uid, gid int, groups []int) {
	err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(gid), unix.Setfsuid(uid))
	if now, _ := unix.SetfsuidRetUid(-1); err != nil || now != uid {
		panic(fmt.Sprintf("cannot act as uid %d: still %d: %v", uid, now, err))
	}
}
