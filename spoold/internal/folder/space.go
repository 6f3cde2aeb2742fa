package folder

import (
	"errors"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"spoolkit/internal/durable"
)

// MinRoom is the free space below which no job is accepted or started.
const MinRoom = 512 << 10

// NoRoom reports whether err comes from a full disk or quota.
func NoRoom(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// Room fails with ENOSPC if the file system under path has fewer than that
// many bytes free, or is out of inodes.
func Room(path string, bytes uint64) error {
	var disk unix.Statfs_t
	if unix.Statfs(path, &disk) != nil || disk.Blocks == 0 {
		return nil // it cannot tell; a write will
	}
	if disk.Bavail*uint64(disk.Bsize) < bytes || disk.Files > 0 && disk.Ffree < 8 {
		return fmt.Errorf("%s: %w", path, unix.ENOSPC)
	}
	return nil
}

// MakeApart makes a private folder, and asks ext4 to place it away from its
// neighbours. New files in it then need not search past the inodes that removed
// job files have just freed, which can take as long as a short job.
func MakeApart(path string) error {
	const topOfHierarchy = 0x20000 // chattr +T
	parent, err := Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	if flags, err := unix.IoctlGetUint32(parent.fd, unix.FS_IOC_GETFLAGS); err == nil {
		_ = unix.IoctlSetPointerInt(parent.fd, unix.FS_IOC_SETFLAGS, int(flags|topOfHierarchy)) // only a hint
		defer func() { _ = unix.IoctlSetPointerInt(parent.fd, unix.FS_IOC_SETFLAGS, int(flags)) }()
	}
	return durable.MkdirAll(path, 0o700)
}

// Networked reports whether other machines can write below path unseen.
func Networked(path string) bool {
	const lustre, gpfs, beegfs = 0x0bd00bd0, 0x47504653, 0x19830326
	var disk unix.Statfs_t
	if unix.Statfs(path, &disk) != nil {
		return false
	}
	switch uint32(disk.Type) {
	case unix.NFS_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC, unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC,
		unix.CEPH_SUPER_MAGIC, unix.V9FS_MAGIC, unix.AFS_SUPER_MAGIC, unix.AFS_FS_MAGIC, unix.OCFS2_SUPER_MAGIC,
		lustre, gpfs, beegfs:
		return true
	}
	return false
}

// SyncUnder makes everything durable on the file systems under paths.
func SyncUnder(paths ...string) error {
	synced := map[uint64]bool{}
	for _, path := range paths {
		dir, err := Open(path)
		if errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return err
		}
		stat, err := dir.Stat("")
		if err == nil && !synced[stat.Dev] {
			synced[stat.Dev], err = true, dir.SyncAll()
		}
		dir.Close()
		if err != nil {
			return err
		}
	}
	return nil
}
