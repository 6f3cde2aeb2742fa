package inbox

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"spoolkit/internal/identity"
	"spoolkit/spoold/internal/folder"
)

type inode struct{ device, number uint64 }

// Shared reports whether there are logins, or anyone but this process's user
// can write to IN.
func (b *Box) Shared() bool {
	var stat unix.Stat_t
	return b.logins || unix.Stat(b.path, &stat) == nil && !alone(b.path, &stat, identity.Self())
}

func alone(path string, stat *unix.Stat_t, user identity.User) bool {
	hasACL := false
	if stat.Mode&0o020 != 0 {
		_, err := unix.Getxattr(path, folder.ACL, nil)
		hasACL = err == nil
	}
	return (int(stat.Uid) == user.UID || stat.Uid == 0) && user.Alone(stat.Mode, int(stat.Gid), hasACL)
}

// open opens IN, or a user's folder there.
func (b *Box) open(name string) (folder.Folder, error) {
	in, err := folder.Open(b.path)
	if err != nil || name == "" {
		return in, err
	}
	defer in.Close()
	return in.Sub(name)
}

// ownerOf returns the user whose inbox a folder in IN is.
func ownerOf(name string, stat *unix.Stat_t) (identity.User, bool) {
	user, err := identity.ByID(int(stat.Uid))
	return user, err == nil && user.Name == name
}

func (b *Box) fetch(key Key) (File, error) {
	dir, err := b.open(key.Folder)
	if err != nil {
		return File{}, err
	}
	defer dir.Close()
	file, err := read(dir, string(key.Name))
	file.Key, file.Token, file.Shared = key, folder.Token(), b.Shared()
	if err != nil || key.Folder == "" {
		return file, err
	}
	stat, err := dir.Stat("")
	user, isInbox := ownerOf(key.Folder, &stat)
	if err != nil || !isInbox {
		return file, fs.ErrNotExist
	}
	file.Own = file.Stat.Uid == stat.Uid && alone(dir.Short(""), &stat, user)
	return file, nil
}

func (b *Box) hear(event fsnotify.Event, scan *time.Timer) {
	path, _ := strings.CutPrefix(event.Name, b.path)
	parent, name := filepath.Split(path)
	if _, isInbox := b.watched[name]; isInbox && len(parent) <= 1 && event.Has(fsnotify.Remove|fsnotify.Rename) {
		delete(b.watched, name) // the watch has gone with it
		scan.Reset(0)
	} else if event.Has(fsnotify.Create|fsnotify.Write) && name != "" && !ignored(name) {
		if b.notice(Key{strings.Trim(parent, "/"), folder.Name(name)}) && parent == "/" {
			b.scanUser(name, map[string]bool{})
		}
	}
}

// scan finds every file that is not tracked, and keeps the watches on the
// folders that now bear the inboxes' names.
func (b *Box) scan() {
	b.networked = folder.Networked(b.path)
	inboxes := map[string]bool{"": true}
	for _, name := range b.scanFolder("") {
		b.scanUser(name, inboxes)
	}
	for name := range b.watched {
		if !inboxes[name] {
			b.unwatch(name)
		}
	}
}

func (b *Box) scanUser(name string, inboxes map[string]bool) {
	var stat unix.Stat_t
	if unix.Lstat(b.path+"/"+name, &stat) != nil {
		return
	}
	if _, isInbox := ownerOf(name, &stat); isInbox && b.Shared() {
		inboxes[name] = true
		b.scanFolder(name)
	}
}

func (b *Box) unwatch(name string) {
	if delete(b.watched, name); b.watcher != nil {
		_ = b.watcher.Remove(filepath.Join(b.path, name)) // it may be gone already
	}
}

// scanFolder tracks the files of one inbox by their age on this machine,
// which no copy can backdate. It returns the folders that may be inboxes.
func (b *Box) scanFolder(name string) (folders []string) {
	dir, err := b.open(name)
	if err != nil {
		b.complain(err)
		return nil
	}
	defer dir.Close()
	if stat, err := dir.Stat(""); err == nil && b.watched[name] != (inode{stat.Dev, stat.Ino}) && b.watcher != nil {
		if b.unwatch(name); b.watcher.Add(dir.Path) == nil {
			b.watched[name] = inode{stat.Dev, stat.Ino}
		}
	}
	list, err := os.Open(dir.Short(""))
	if err != nil {
		b.complain(err)
		return nil
	}
	defer list.Close()
	type sighting struct {
		key     Key
		uid     uint32
		changed int64
	}
	var found []sighting
	counts := map[uint32]int{}
	for err == nil {
		var names []string
		names, err = list.Readdirnames(1024)
		for _, file := range names {
			key := Key{name, folder.Name(file)}
			if ignored(file) || b.tracks(key) {
				continue
			}
			stat, err := dir.Stat(file)
			if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR && name == "" {
				if _, isInbox := ownerOf(file, &stat); isInbox {
					folders = append(folders, file)
				}
			} else if err == nil && worthALook(key, &stat) && counts[stat.Uid] < maxTracked {
				counts[stat.Uid]++
				found = append(found, sighting{key, stat.Uid, stat.Ctim.Nano()})
			}
		}
	}
	if !errors.Is(err, io.EOF) {
		b.complain(err)
	}
	slices.SortFunc(found, func(a, b sighting) int {
		return cmp.Or(cmp.Compare(a.changed, b.changed), cmp.Compare(a.key.Name, b.key.Name))
	})
	for _, s := range found {
		b.track(s.key, s.uid)
	}
	return folders
}

func (b *Box) tracks(key Key) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.entries[key] != nil
}
