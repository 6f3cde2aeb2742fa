package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// maxStages is how many transfers may write to one folder of a host at once.
const maxStages = 16

// A stage's name holds the version of what is in it, a tag and a number.
const stagePrefix = ".castd1-"

var stageName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[0-9a-f]{12}-\d+$`) })

func isStage(name string) bool {
	rest, found := strings.CutPrefix(name, stagePrefix)
	return found && stageName().MatchString(rest)
}

// place is one of a transfer's folders on this host.
type place struct {
	path   string
	dir    *os.File
	made   []string // the folders that were made to reach it
	tag    string   // tells apart the hosts and users that share it
	copied bool     // the folder is itself an entry, so its mode is ours to set

	mu       sync.Mutex
	stage    *os.File // locked; nil until it is needed
	resumed  bool     // the stage is an earlier transfer's
	readOnly uint32   // the folder's mode, if it shuts out its owner
}

func openPlace(roots Roots, where Dir, host string) (*place, error) {
	path := where.String()
	dir, made, err := roots.open(path, unix.O_RDONLY|unix.O_DIRECTORY, where.Closed...)
	if err != nil {
		return nil, pathError(path, err)
	}
	machine, _ := os.Hostname()
	tag := sha256.Sum256(fmt.Appendln(nil, host, machine, os.Geteuid()))
	p := &place{path: path, dir: dir, made: made, tag: fmt.Sprintf("%s%.6x-", stagePrefix, tag)}
	if stat := new(unix.Stat_t); unix.Fstat(fd(dir), stat) == nil && stat.Mode&0o700 != 0o700 {
		p.readOnly = stat.Mode
	}
	// A daemon refuses at once what it cannot write, so the sender can try ssh.
	if err := unix.Faccessat(fd(dir), ".", unix.W_OK, 0); roots != nil && err != nil && (err != unix.EACCES || !ours(dir)) {
		if p.close(false); errors.Is(err, unix.EROFS) {
			err = fmt.Errorf("%w; under systemd, see ReadWritePaths in castd(8)", err)
		}
		return nil, pathError(path, err)
	}
	return p, nil
}

func ours(file *os.File) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd(file), &stat) == nil && int(stat.Uid) == os.Geteuid()
}

// openStage returns the stage, taking the first that no other transfer holds.
func (p *place) openStage() (*os.File, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for number := 0; p.stage == nil; number++ {
		if number == maxStages {
			return nil, fmt.Errorf("%d other transfers are writing here", maxStages)
		}
		name := fmt.Sprint(p.tag, number)
		err := insist(p.dir, p.copied, func() error { return unix.Mkdirat(fd(p.dir), name, 0o700) })
		if p.resumed = errors.Is(err, unix.EEXIST); err != nil && !p.resumed {
			return nil, err
		}
		p.stage = p.lock(name, !p.resumed)
	}
	return p.stage, nil
}

// lock returns the named stage, if it is free, and this user's or just made.
func (p *place) lock(name string, made bool) *os.File {
	stage, err := openAt(fd(p.dir), name, folderFlags)
	if err != nil {
		return nil
	}
	var held, named unix.Stat_t
	if unix.Flock(fd(stage), unix.LOCK_EX|unix.LOCK_NB) == nil && unix.Fstat(fd(stage), &held) == nil &&
		unix.Fstatat(fd(p.dir), name, &named, unix.AT_SYMLINK_NOFOLLOW) == nil && held.Ino == named.Ino && (made || ours(stage)) {
		return stage
	}
	_ = stage.Close()
	return nil
}

// insist makes a change in a folder. One that is being copied may be read-only,
// and is opened to its owner until finishFolder: more than once, if a host that
// shares it finishes meanwhile.
func insist(folder *os.File, copied bool, change func() error) error {
	const maxTries = 100
	for tries := 1; ; tries++ {
		var stat unix.Stat_t
		err := change()
		if !errors.Is(err, unix.EACCES) || !copied || tries == maxTries ||
			unix.Fstat(fd(folder), &stat) != nil || unix.Fchmod(fd(folder), stat.Mode&0o7777|0o700) != nil {
			return err
		}
	}
}

// removeStages removes the stage, and those that earlier transfers abandoned.
func (p *place) removeStages() error {
	err := p.remove(p.takeStage())
	for number := range maxStages {
		_ = p.remove(p.lock(fmt.Sprint(p.tag, number), false)) // this copy is right either way
	}
	return err
}

func (p *place) takeStage() (stage *os.File) {
	p.mu.Lock()
	defer p.mu.Unlock()
	stage, p.stage = p.stage, nil
	return stage
}

// remove removes a locked stage, if any, and all that is left in it.
func (p *place) remove(stage *os.File) error {
	if stage == nil {
		return nil
	}
	defer stage.Close()
	names, err := stage.Readdirnames(0)
	for _, name := range names {
		err = errors.Join(err, unix.Unlinkat(fd(stage), name, 0))
	}
	return errors.Join(err, insist(p.dir, p.copied, func() error { return unix.Unlinkat(fd(p.dir), stage.Name(), unix.AT_REMOVEDIR) }))
}

// close leaves the folder as it was found, but for a stage that is kept.
// Whatever cannot be removed is the next transfer's to take over.
func (p *place) close(keep bool) {
	if !keep {
		_ = p.remove(p.takeStage())
	} else if p.stage != nil {
		_ = p.stage.Close()
	}
	if p.readOnly != 0 && p.copied {
		_ = unix.Fchmod(fd(p.dir), p.readOnly&0o7777)
	}
	_ = p.dir.Close()
	for _, path := range p.made {
		_ = unix.Rmdir(path) // only if it is empty
	}
}
