// Package outbox collects what a job wrote and publishes it in OUT.
//
// Publishing is renames, the log last. It syncs nothing: the queue keeps each
// result until a later sync has made the renames durable, and publishes it again
// after a crash.
package outbox

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"spoolkit/internal/identity"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/step"
)

// Old is the suffix of the folder that keeps a name's earlier results.
const Old = ".old"

// Place is where one result goes: OUT/Folders.../Base.log and its fellows.
type Place struct {
	Out     string
	Folders []string
	Base    string
	Owner   identity.User
	Mode    uint32 // of files
}

// Within returns the place of base in p's folder with that suffix.
func (p Place) Within(suffix, base string) Place {
	p.Folders, p.Base = append(p.Folders[:len(p.Folders):len(p.Folders)], p.Base+suffix), base
	return p
}

// Path returns the path of the result's file with that suffix.
func (p Place) Path(suffix string) string {
	return filepath.Join(p.Out, filepath.Join(p.Folders...), p.Base+suffix)
}

// open returns the place's folder, made if need be.
func (p Place) open() (folder.Folder, error) {
	dir, err := folder.Open(p.Out)
	for i := 0; err == nil && i < len(p.Folders); i++ {
		parent := dir
		dir, err = p.enter(parent, p.Folders[i])
		parent.Close()
	}
	return dir, err
}

func (p Place) enter(parent folder.Folder, name string) (folder.Folder, error) {
	guest := os.Geteuid() != 0 && p.Owner.UID != os.Geteuid()
	mode := p.Mode | p.Mode>>2&0o111
	if guest {
		mode = 0o700
	}
	dir, made, err := parent.Ensure(name, mode, p.Owner)
	if err == nil && made && guest {
		if err := dir.Admit(p.Owner.UID); err != nil {
			slog.Warn("a user cannot read their results; run spoold as root", "user", p.Owner.Name, "error", err)
		}
	}
	return dir, err
}

// Displace moves the results at p, those with these suffixes, to its Old
// folder. They are named for the id in their log, or else for id.
func (p Place) Displace(id uint64, suffixes ...string) error {
	dir, err := p.open()
	if err != nil {
		return err
	}
	defer dir.Close()
	if !slices.ContainsFunc(suffixes, func(suffix string) bool { return dir.Has(p.Base + suffix) }) {
		return nil
	}
	return p.displace(dir, cmp.Or(p.head(dir).ID, id), suffixes)
}

func (p Place) displace(dir folder.Folder, id uint64, suffixes []string) error {
	var old folder.Folder
	for _, suffix := range suffixes {
		if !dir.Has(p.Base + suffix) {
			continue
		}
		if old.Path == "" {
			var err error
			if old, err = p.enter(dir, p.Base+Old); err != nil {
				return err
			}
			defer old.Close()
		}
		if _, err := dir.Keep(p.Base+suffix, old, strconv.FormatUint(id, 10)+suffix); folder.Absent(err) != nil {
			return err
		}
		step.Reached("displacing")
	}
	return nil
}

// Publish moves a result to p. With again, it may be there already, in whole
// or in part, and what a power cut damaged is written anew.
func (p Place) Publish(site *Site, result *Result, again bool) error {
	dir, err := p.open()
	if err != nil {
		return err
	}
	defer dir.Close()
	stage, err := folder.Open(site.Stage)
	if err != nil {
		return err
	}
	defer stage.Close()
	if result.Started {
		if err := p.publishOutput(stage, dir, site, result, again); err != nil {
			return err
		}
	}
	step.Reached("output-published")
	if !result.Staged || result.Logless {
		return p.put(stage, dir, site.Stem, Log, append(result.Record.Head(), result.Stderr...), again)
	}
	return folder.Absent(p.move(stage, dir, site.Stem, Log))
}

func (p Place) publishOutput(stage, dir folder.Folder, site *Site, result *Result, again bool) error {
	if result.Staged || result.Copied {
		_ = os.Remove(site.Path(Err)) // at worst it is litter
	}
	if result.Staged {
		return cmp.Or(folder.Absent(p.move(stage, dir, site.Stem, Res)), folder.Absent(p.move(stage, dir, site.Stem, Dir)))
	} else if result.Copied {
		_ = os.Remove(site.Path(Res))
	}
	return p.put(stage, dir, site.Stem, Res, result.Stdout, again)
}

// put publishes a file from memory.
func (p Place) put(stage, dir folder.Folder, stem, suffix string, data []byte, again bool) error {
	damaged := false
	if again {
		if file, _, err := dir.Read(p.Base + suffix); err == nil {
			defer file.Close()
			found, err := io.ReadAll(io.LimitReader(file, int64(len(data))+1))
			if err == nil && bytes.Equal(found, data) {
				return nil
			}
			damaged = bytes.HasPrefix(data, bytes.TrimRight(found, "\x00"))
		}
	}
	if err := stage.Write(stem+suffix, data, p.Mode, p.Owner); err != nil {
		return err
	}
	if damaged {
		return stage.Replace(stem+suffix, dir, p.Base+suffix)
	}
	return p.move(stage, dir, stem, suffix)
}

// move publishes a staged file. Whatever is in its way is kept as earlier.
func (p Place) move(stage, dir folder.Folder, stem, suffix string) error {
	err := stage.Move(stem+suffix, dir, p.Base+suffix)
	if errors.Is(err, fs.ErrExist) {
		if err = p.displace(dir, p.head(dir).ID, []string{suffix}); err == nil {
			err = stage.Move(stem+suffix, dir, p.Base+suffix)
		}
	}
	return err
}

// Put writes one more file of a result, in place of any other.
func (p Place) Put(suffix string, data []byte) error {
	dir, err := p.open()
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Write(p.Base+suffix, data, p.Mode, p.Owner)
}

// OpenLog opens the log at p if it is the owner's own.
func (p Place) OpenLog() (*os.File, error) {
	dir, err := p.open()
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return p.openLog(dir)
}

func (p Place) openLog(dir folder.Folder) (*os.File, error) {
	log, stat, err := dir.Read(p.Base + Log)
	if err == nil && os.Geteuid() == 0 && int(stat.Uid) != p.Owner.UID {
		return nil, cmp.Or(fs.ErrPermission, log.Close())
	}
	return log, err
}

// Head returns the id, state, exit status and seconds in the log at p.
func (p Place) Head() Record {
	dir, err := p.open()
	if err != nil {
		return Record{}
	}
	defer dir.Close()
	return p.head(dir)
}

func (p Place) head(dir folder.Folder) Record {
	log, err := p.openLog(dir)
	if err != nil {
		return Record{}
	}
	defer log.Close()
	return readHead(log)
}
