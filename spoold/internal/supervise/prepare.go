package supervise

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/shim"
)

// maxHashes bounds the programs whose hashes a supervisor remembers.
const maxHashes = 256

// stamp changes whenever a file's contents may have.
type stamp struct {
	inode    uint64
	size     int64
	modified syscall.Timespec
	changed  syscall.Timespec
}

func stampOf(info fs.FileInfo) stamp {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return stamp{stat.Ino, stat.Size, stat.Mtim, stat.Ctim}
}

type hash struct {
	stamp stamp
	sum   string
}

// input is a file that was copied into the working directory.
type input struct {
	path  string
	stamp stamp // zero for a folder
}

// prepare makes the run's files. Whatever the user named is opened with the
// user's rights.
func (r *run) prepare(ctx context.Context) error {
	work, err := folder.Open(r.Site.Work)
	if err != nil {
		return err
	}
	defer work.Close()
	if err := r.makeDir(work); err != nil {
		return err
	}
	if r.Spec.Script != "" || len(r.others) > 0 || r.Record.Ranks > 1 {
		if r.tools, err = shim.Install(r.Site.Work); err != nil {
			return err
		}
	}
	if r.Spec.Script != "" {
		var nodes []byte
		for _, host := range r.Hosts {
			nodes = append(nodes, strings.Repeat(host.Name+"\n", host.Ranks)...)
		}
		err = cmp.Or(work.Write(r.Site.Stem+outbox.Shell, []byte(r.Spec.Script), 0o600, r.Site.RunAs),
			work.Write(r.Site.Stem+outbox.Nodes, nodes, 0o600, r.Site.RunAs))
	} else if r.stdin() == r.Site.Path(outbox.Stdin) {
		err = work.Write(r.Site.Stem+outbox.Stdin, nil, 0o600, r.Site.RunAs)
	}
	if err != nil {
		return err
	}
	return r.Site.RunAs.Do(func() error {
		r.Record.Hash = r.hash(r.argv()[len(r.interpreter())])
		return r.copyInputs(ctx)
	})
}

// makeDir makes the working directory. To rename a spare one costs a tenth of
// removing it and making another.
func (r *run) makeDir(work folder.Folder) error {
	name := r.Site.Stem + outbox.Dir
	if s := r.spare; s != nil && s.Work == r.Site.Work && s.Owner.UID == r.Site.Owner.UID && s.RunAs.UID == r.Site.RunAs.UID &&
		len(r.others) == 0 && work.Move(s.Stem+outbox.Dir, work, name) == nil {
		r.spare = nil
		return nil
	}
	r.dropSpare()
	dir, err := work.Make(name, 0o700, r.Site.RunAs)
	if err == nil {
		dir.Close()
	}
	return err
}

// spareDir keeps the working directory for the next job, if it is as new.
func (r *run) spareDir() bool {
	dir, err := folder.Open(r.Site.Path(outbox.Dir))
	if err != nil {
		return false
	}
	defer dir.Close()
	if stat, err := dir.Stat(""); err != nil || stat.Mode&0o7777 != 0o700 || len(r.others) > 0 || !dir.Empty() {
		return false
	}
	r.spare = &r.Site
	return true
}

func (s *supervisor) dropSpare() {
	if s.spare != nil {
		_ = syscall.Rmdir(s.spare.Path(outbox.Dir)) // at worst it is litter
		s.spare = nil
	}
}

func (r *run) copyInputs(ctx context.Context) error {
	if r.stdin() == r.Site.Path(outbox.Stdin) {
		if err := folder.CopyTree(ctx, r.resolve(r.Spec.Stdin), r.stdin()); err != nil {
			return fmt.Errorf("stdin: %w", err)
		}
	}
	for _, name := range r.Spec.Inputs {
		from := r.resolve(name)
		to := filepath.Join(r.Site.Path(outbox.Dir), filepath.Base(from))
		if _, err := os.Lstat(to); err == nil {
			return fmt.Errorf("inputs: two are named %s; rename one", filepath.Base(from))
		}
		err := folder.CopyTree(ctx, from, to)
		_ = filepath.Walk(to, func(path string, info fs.FileInfo, err error) error { // what is missed is kept
			if err == nil && info.IsDir() {
				r.inputs = append(r.inputs, input{path: path})
			} else if err == nil {
				r.inputs = append(r.inputs, input{path, stampOf(info)})
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("inputs: %w", err)
		}
	}
	return nil
}

// tidy removes what the job was given and did not change.
func (r *run) tidy() {
	if r.Spec.Script != "" || r.Spec.Stdin != "" {
		removeGiven(&r.Site)
	}
	if len(r.inputs) == 0 {
		return
	}
	_ = r.Site.RunAs.Do(func() error {
		for _, given := range slices.Backward(r.inputs) {
			if info, err := os.Lstat(given.path); err == nil && (info.IsDir() || stampOf(info) == given.stamp) {
				_ = os.Remove(given.path) // a folder that holds more stays
			}
		}
		return nil
	})
}

func removeGiven(site *outbox.Site) {
	for _, suffix := range []string{outbox.Stdin, outbox.Shell, outbox.Nodes} {
		_ = os.Remove(site.Path(suffix)) // most jobs have none
	}
}

// resolve starts a relative path at the folder of submission, or else at home.
func (r *run) resolve(path string) string {
	if rest, atHome := strings.CutPrefix(path, "~/"); atHome {
		return filepath.Join(r.Site.RunAs.Home, rest)
	} else if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(cmp.Or(r.Spec.Dir, r.Site.RunAs.Home), path)
}

// stdin returns the file that rank 0 reads: a copy, if that is another host's.
func (r *run) stdin() string {
	if r.Spec.Stdin == "" || r.Spec.Stdin == os.DevNull {
		return ""
	} else if len(r.others) > 0 {
		return r.Site.Path(outbox.Stdin)
	}
	return r.resolve(r.Spec.Stdin)
}

// hash returns a program's hash, or "" if it may be run but not read.
func (r *run) hash(path string) string {
	if info, err := os.Stat(path); err == nil && r.hashes[path].stamp == stampOf(info) {
		return r.hashes[path].sum
	}
	file, info, err := folder.OpenPlain(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return ""
	}
	if len(r.hashes) >= maxHashes {
		clear(r.hashes)
	}
	r.hashes[path] = hash{stampOf(info), "sha256:" + hex.EncodeToString(sum.Sum(nil))}
	return r.hashes[path].sum
}
