// Package folder works inside folders that other users can change meanwhile.
// Every operation names one entry of an open folder and follows no link.
package folder

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"spoolkit/internal/identity"
)

// Folder is an open folder.
type Folder struct {
	Path string
	fd   int
}

// Open opens a folder that the administrator named, so links are followed.
func Open(path string) (Folder, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return Folder{path, fd}, fault("open", path, err)
}

// Close releases the folder.
func (f Folder) Close() { _ = unix.Close(f.fd) } // nothing was written through it

// Join returns an entry's path, for messages.
func (f Folder) Join(name string) string { return filepath.Join(f.Path, name) }

// Short returns a path to an entry that fits a socket's address. It holds in
// this process while f is open.
func (f Folder) Short(name string) string { return "/proc/self/fd/" + strconv.Itoa(f.fd) + "/" + name }

func fault(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

func (f Folder) fault(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return fault(op, f.Join(name), err)
}

// Stat describes an entry, or with "" the folder itself.
func (f Folder) Stat(name string) (stat unix.Stat_t, err error) {
	err = unix.Fstatat(f.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH)
	return stat, f.fault("stat", name, err)
}

// Has reports whether there is an entry of that name.
func (f Folder) Has(name string) bool {
	var stat unix.Stat_t
	return unix.Fstatat(f.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil
}

// Empty reports whether the folder holds nothing. It can be asked only once.
func (f Folder) Empty() bool {
	var list [1024]byte
	size, err := unix.ReadDirent(f.fd, list[:])
	_, count, _ := unix.ParseDirent(list[:max(0, size)], 1, nil)
	more, unread := unix.ReadDirent(f.fd, list[:])
	return err == nil && unread == nil && count+more == 0
}

// Sub opens a folder in f.
func (f Folder) Sub(name string) (Folder, error) {
	fd, err := unix.Openat(f.fd, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	return Folder{f.Join(name), fd}, f.fault("open", name, err)
}

// Make makes and opens a new folder for owner.
func (f Folder) Make(name string, mode uint32, owner identity.User) (Folder, error) {
	if err := unix.Mkdirat(f.fd, name, mode); err != nil {
		return Folder{}, f.fault("mkdir", name, err)
	}
	made, err := f.Sub(name)
	if err != nil || owner.UID == os.Geteuid() {
		return made, err
	}
	// Whoever can write to f may have swapped in a folder of a third user's.
	stat, err := made.Stat("")
	if err == nil && int(stat.Uid) != os.Geteuid() {
		err = f.fault("mkdir", name, unix.EEXIST)
	} else if err == nil {
		err = f.fault("chown", name, owner.Give(made.fd))
	}
	if err != nil {
		made.Close()
	}
	return made, err
}

// Ensure opens owner's folder of that name, and reports whether it had to
// make it. Anything else that bears the name is renamed out of the way.
func (f Folder) Ensure(name string, mode uint32, owner identity.User) (sub Folder, made bool, err error) {
	sub, err = f.Sub(name)
	if err == nil {
		// Without root we give nothing away, and some file systems choose the owner.
		stat, err := sub.Stat("")
		top, _ := f.Stat("")
		if uid := int(stat.Uid); err == nil && (uid == owner.UID || os.Geteuid() != 0 && (uid == os.Geteuid() || stat.Uid == top.Uid)) {
			return sub, false, nil
		}
		sub.Close()
	}
	if err == nil || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		if _, err := f.Keep(name, f, name+".found"); err != nil {
			return sub, false, err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return sub, false, err
	}
	sub, err = f.Make(name, mode, owner)
	return sub, true, err
}

// ErrNotPlain says that an entry is a link, a folder, a pipe or a device.
var ErrNotPlain = errors.New("not a plain file")

// Read opens a plain file, and never blocks.
func (f Folder) Read(name string) (*os.File, unix.Stat_t, error) {
	var stat unix.Stat_t
	fd, err := unix.Openat(f.fd, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENXIO) {
		err = ErrNotPlain
	}
	if err != nil {
		return nil, stat, f.fault("open", name, err)
	}
	if err = unix.Fstat(fd, &stat); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = ErrNotPlain
	} else if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, 0) // keeps it out of the runtime's poller
	}
	if err != nil {
		return nil, stat, f.fault("open", name, cmp.Or(err, unix.Close(fd)))
	}
	return os.NewFile(uintptr(fd), f.Join(name)), stat, nil
}

// Create makes an empty file for owner, in place of any other of that name.
func (f Folder) Create(name string, mode uint32, owner identity.User) (*os.File, error) {
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL | unix.O_CLOEXEC
	fd, err := unix.Openat(f.fd, name, flags, mode)
	if errors.Is(err, unix.EEXIST) && f.Remove(name) == nil {
		fd, err = unix.Openat(f.fd, name, flags, mode)
	}
	if err != nil {
		return nil, f.fault("create", name, err)
	}
	if owner.UID != os.Geteuid() {
		if err := owner.Give(fd); err != nil {
			return nil, f.fault("chown", name, cmp.Or(err, unix.Close(fd)))
		}
	}
	return os.NewFile(uintptr(fd), f.Join(name)), nil
}

// Write is Create with contents.
func (f Folder) Write(name string, data []byte, mode uint32, owner identity.User) error {
	file, err := f.Create(name, mode, owner)
	if err != nil {
		return err
	}
	if len(data) > 0 {
		_, err = file.Write(data)
	}
	return cmp.Or(err, file.Close())
}

// Remove removes a file, if it is there.
func (f Folder) Remove(name string) error {
	return Absent(f.fault("remove", name, unix.Unlinkat(f.fd, name, 0)))
}

// RemoveEmpty removes a folder that holds nothing, if it is there.
func (f Folder) RemoveEmpty(name string) error {
	return Absent(f.fault("rmdir", name, unix.Unlinkat(f.fd, name, unix.AT_REMOVEDIR)))
}

// Replace renames an entry over whatever file has the new name.
func (f Folder) Replace(name string, to Folder, newName string) error {
	return to.fault("rename to", newName, unix.Renameat(f.fd, name, to.fd, newName))
}

// Move renames an entry, and fails with fs.ErrExist if the new name is taken.
func (f Folder) Move(name string, to Folder, newName string) error {
	err := unix.Renameat2(f.fd, name, to.fd, newName, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) { // NFS and most of FUSE lack the flag
		if !f.Has(name) || !to.Has(newName) {
			return f.Replace(name, to, newName)
		}
		err = unix.EEXIST
	}
	return to.fault("rename to", newName, err)
}

// Keep is Move that adds a suffix to a name that is taken. It returns the name.
func (f Folder) Keep(name string, to Folder, newName string) (string, error) {
	err := f.Move(name, to, newName)
	if errors.Is(err, fs.ErrExist) {
		newName = newName[:min(len(newName), 240)] + "." + Token()
		err = f.Move(name, to, newName)
	}
	return newName, err
}

// Link gives a file a second name: a hard link if it can, else a symbolic one.
func (f Folder) Link(name string, to Folder, newName string) error {
	err := unix.Linkat(f.fd, name, to.fd, newName, 0)
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EPERM) {
		err = unix.Symlinkat(f.Join(name), to.fd, newName)
	}
	return to.fault("link", newName, err)
}

// Sync makes the names in the folder durable.
func (f Folder) Sync() error { return fault("sync", f.Path, unix.Fsync(f.fd)) }

// SyncAll makes everything on the folder's file system durable.
func (f Folder) SyncAll() error { return fault("sync", f.Path, unix.Syncfs(f.fd)) }

// Chmod sets the folder's mode.
func (f Folder) Chmod(mode uint32) error { return fault("chmod", f.Path, unix.Fchmod(f.fd, mode)) }

// ACL is the extended attribute that holds a file's access control list.
const ACL = "system.posix_acl_access"

// Admit lets one more user read the folder, by an access control list.
func (f Folder) Admit(uid int) error {
	const owner, user, group, mask, other = 0x01, 0x02, 0x04, 0x10, 0x20
	list := binary.LittleEndian.AppendUint32(nil, 2)
	for _, entry := range [][2]uint32{{owner, 7}, {user, 5}, {group, 0}, {mask, 5}, {other, 0}} {
		list = binary.LittleEndian.AppendUint32(list, entry[0]|entry[1]<<16)
		list = binary.LittleEndian.AppendUint32(list, uint32(uid))
	}
	return fault("set the access list of", f.Path, unix.Fsetxattr(f.fd, ACL, list, 0))
}

// Absent returns err, or nil if it says only that a file is not there.
func Absent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Token returns ten characters that no one can guess, for use in names.
func Token() string { return rand.Text()[:10] }
