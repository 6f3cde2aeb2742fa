package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"spoolkit/internal/config"
	"spoolkit/internal/identity"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/inbox"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/launch"
	"spoolkit/spoold/internal/queue"
	"spoolkit/spoold/internal/schedule"
)

// maxName leaves room for a result's suffix in the name of a file.
const maxName = 240

// arrival is a job at the door.
type arrival struct {
	job.File
	name    folder.Name
	owner   queue.Owner
	claim   *inbox.Claim // nil if it was submitted
	refusal error
	passed  bool // it has parsed and passed any login, so its text may be shown
	// doubtful is set if someone other than its owner may have put it there.
	doubtful bool
	// mayScript is set if it came by a way that only its owner can use.
	mayScript bool
	numbered  bool            // its id is to be added to its name
	progress  *queue.Progress // what a retried sweep keeps
}

// lookUp returns the owner of a file or a call. One with no account is known by number.
func lookUp(uid int) (user identity.User, known bool, err error) {
	if user, err = identity.ByID(uid); errors.Is(err, identity.ErrUnknown) {
		return identity.User{Name: strconv.Itoa(uid), UID: uid, GID: uid}, false, nil
	}
	return user, true, err
}

func newArrival(name folder.Name, user identity.User, known, shared bool) *arrival {
	a := &arrival{name: name, owner: queue.Owner{UID: user.UID, GID: user.GID, User: user.Name, RunAs: user.UID, Shared: shared}}
	if len(name) > maxName {
		a.name = folder.Name(strings.ToValidUTF8(string(name[:maxName]), ""))
		a.refusal = fmt.Errorf("its name is longer than %d bytes; shorten it", maxName)
	} else if os.Geteuid() == 0 && (!known || user.System()) {
		a.refusal = fmt.Errorf("its owner, %s, is no person's account; submit it as an ordinary user", user.Name)
	}
	return a
}

// offer is called by the inbox with each complete file.
func (d *daemon) offer(file inbox.File) {
	user, known, err := lookUp(int(file.Stat.Uid))
	if err != nil {
		d.inbox.Defer(file.Key)
		return
	}
	doubt := doubtOf(&file, user)
	if file.Cancels() {
		d.post(func() { d.cancelByFile(file.Claim, user.UID, doubt) })
		return
	}
	a := newArrival(job.NameOf(file.Name), user, known, file.Shared)
	claim := file.Claim // not the file's data with it
	a.claim, a.doubtful, a.mayScript = &claim, doubt != nil, file.Own || !file.Shared
	if a.refusal = cmp.Or(a.refusal, doubt); a.refusal == nil {
		a.File, a.refusal = job.Parse(file.Data)
	}
	if d.database != nil {
		d.database.offer(a, len(file.Data))
	} else {
		d.enter(a)
	}
}

// doubtOf returns why a file cannot be taken as its owner's word.
func doubtOf(file *inbox.File, owner identity.User) error {
	privileged := os.Geteuid() == 0 || file.Shared && owner.UID == os.Geteuid()
	switch {
	case errors.Is(file.Fault, folder.ErrNotPlain):
		return errors.New("it is a link, a pipe or a device; put a plain file into IN")
	case file.Fault != nil:
		return fmt.Errorf("it cannot be read (%w); let %s read it", file.Fault, identity.Self().Name)
	case file.Stat.Nlink > 1:
		return errors.New("the file has several links; copy it into IN")
	case privileged && !owner.Alone(file.Stat.Mode, int(file.Stat.Gid), file.HasACL):
		return errors.New("others could have written to the file; make it with umask 022, or use spoold submit")
	}
	return nil
}

// enter hands a dropped file, whose login has been checked, to the loop.
func (d *daemon) enter(a *arrival) {
	d.setup.Load().admit(a)
	select {
	case d.arrivals <- a:
	case <-d.ctx.Done():
	}
}

// admit decides who a job runs as, and refuses one that could not or may not run.
func (c *setup) admit(a *arrival) {
	switch a.Password = ""; {
	case a.refusal != nil:
	case a.Login != "" && c.Database == nil:
		a.refusal = a.fault("login", "this spool has no logins; write the program, its arguments and the timeout on one line")
	case a.owner.Login == "" && c.Database != nil:
		a.refusal = a.fault("", "this spool needs a login; write the program, login, password and timeout on four lines, or add login and password")
	default:
		a.passed = true
		a.Timeout = cmp.Or(a.Timeout, time.Duration(c.DefaultTimeout))
		if a.refusal = cmp.Or(c.chooseAccount(a), c.checkRights(a), c.checkSize(a)); a.refusal == nil && a.Script == "" {
			a.refusal = c.checkProgram(a)
		}
	}
}

// fault blames the line of the first of these keys that the file has.
func (a *arrival) fault(keys, format string, args ...any) error {
	fault := &job.Error{Message: fmt.Sprintf(format, args...)}
	for key := range strings.FieldsSeq(keys) {
		fault.Line = cmp.Or(fault.Line, a.Line(key))
	}
	return fault
}

func (c *setup) chooseAccount(a *arrival) error {
	if a.owner.RunAs = a.owner.UID; os.Geteuid() == 0 && a.owner.UID != 0 && a.owner.Login == "" {
		return nil
	}
	deputy, err := c.Deputy(a.owner.Shared)
	a.owner.RunAs = deputy.UID
	return err
}

func (c *setup) checkRights(a *arrival) error {
	const borrowed = "this job would run under another account, so it may have only a program from EXE and arguments"
	own := a.owner.RunAs == a.owner.UID && a.owner.Login == ""
	switch {
	case a.Script != "" && !c.Scripts:
		return errors.New("this spool takes no scripts; name a program in EXE, or ask the administrator to set scripts = true")
	case a.Script != "" && !own:
		return errors.New(borrowed + ", not a script")
	case a.Script != "" && !a.mayScript:
		return fmt.Errorf("a script must come through spoold submit, or a folder IN/%s that only you can write to", a.owner.User)
	case !own && (len(a.Env) > 0 || a.Stdin != "" || len(a.Inputs) > 0):
		return a.fault("env stdin inputs", borrowed+"; remove env, stdin and inputs")
	}
	return nil
}

func (c *setup) checkSize(a *arrival) error {
	if limit := time.Duration(c.MaxTimeout); limit != 0 && a.Timeout > limit {
		return a.fault("timeout", "the timeout is above this spool's max_timeout; ask for %s at most", config.FormatDuration(limit))
	} else if a.Warn >= a.Timeout {
		return a.fault("warn", "warn is not below the timeout, %s; set a longer timeout", config.FormatDuration(a.Timeout))
	}
	for size := range max(1, len(a.Sizes)) {
		if err := schedule.Fits(requestOf(a.Spec, size*max(1, a.Repeat), a.Timeout), c.sizes); err != nil {
			return a.fault("ranks nodes ranks_per_node threads", "%v", err)
		}
	}
	return nil
}

// build names one build of a program.
type build struct {
	path           string
	size, modified int64
}

func (c *setup) checkProgram(a *arrival) error {
	path := filepath.Join(c.Exe, a.Program)
	info, err := os.Stat(path)
	// A hidden folder in EXE may be work, which holds what other jobs wrote.
	if err != nil || !info.Mode().IsRegular() || strings.Contains("/"+a.Program, "/.") {
		return a.fault("program", "there is no program %s in EXE; put it into %s, or mind its spelling", a.Program, c.Exe)
	} else if info.Mode()&0o111 == 0 {
		return a.fault("program", "%s is not executable; run chmod +x on it", path)
	}
	if a.Point(0).Ranks == 1 && len(a.Sizes) == 0 && len(c.hosts) == 1 && c.hosts[0].Local {
		return nil
	}
	key := build{path, info.Size(), info.ModTime().UnixNano()}
	if _, known := c.launchable.Load(key); known {
		return nil
	}
	if _, err := launch.Choose(launch.Inspect(path), c.Mpiexec, os.Getenv("PATH")); err != nil {
		return a.fault("program", "%v", err)
	}
	c.launchable.Store(key, nil)
	return nil
}
