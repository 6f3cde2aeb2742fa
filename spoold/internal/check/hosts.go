package check

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"spoolkit/internal/identity"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/cluster"
	"spoolkit/spoold/internal/node"
)

const (
	hostLimit = 15 * time.Second
	// maxUsers bounds the accounts whose uids are compared.
	maxUsers = 200
	mark     = "spoold-check "
)

// question is a shell command that must print the same on every host.
type question struct {
	command string
	answer  string // on this host
	// differs judges another answer.
	differs func(answer string) (Level, string)
}

func (s *spool) checkHosts(ctx context.Context, hosts []cluster.Host) {
	var questions []question
	if slices.ContainsFunc(hosts, func(host cluster.Host) bool { return !host.Local }) {
		for _, dir := range [][2]string{{"work", s.Work}, {"exe", s.Exe}} {
			q, remove := s.sharing(dir[0], dir[1])
			defer remove()
			questions = append(questions, q)
		}
		questions = append(questions, s.accounts(ctx)...)
		questions = append(questions, s.software()...)
	}
	script := ""
	for _, q := range questions {
		script += `echo "` + mark + `$({ ` + q.command + `; } 2>/dev/null | tr -s '\n ' ' ')"` + "\n"
	}
	here, _ := answers(exec.CommandContext(ctx, "sh"), script)
	for i := range min(len(here), len(questions)) {
		questions[i].answer = here[i]
	}
	reports := make([]findings, len(hosts))
	var group errgroup.Group
	group.SetLimit(64)
	for i, host := range hosts {
		group.Go(func() error {
			if !host.Local {
				reports[i] = s.checkHost(ctx, host, script, questions)
			}
			if !slices.ContainsFunc(reports[i], func(f Finding) bool { return f.Level == Fault }) {
				reports[i].add(OK, host.Name, "slots: %d", host.Slots)
			}
			return nil
		})
	}
	_ = group.Wait() // none fails
	s.findings = append(s.findings, slices.Concat(reports...)...)
}

func (s *spool) checkHost(ctx context.Context, host cluster.Host, script string, questions []question) (found findings) {
	ctx, cancel := context.WithTimeout(ctx, hostLimit)
	defer cancel()
	there, complaint := answers(node.SSH(ctx, host.Host, s.user, "sh"), script)
	if len(there) != len(questions) {
		cure := "is it on, and does it run sshd?"
		if strings.Contains(complaint, "Host key") {
			cure = fmt.Sprintf("ssh would prompt for its key; as %s, run ssh %s once", s.user.Name, host.Name)
		} else if strings.Contains(complaint, "Permission denied") {
			cure = fmt.Sprintf("ssh would prompt for a password; as %s, run ssh-copy-id %s", s.user.Name, host.Name)
		}
		found.add(Fault, host.Name, "no ssh login (%s): %s", cmp.Or(complaint, "it does not finish"), cure)
		return found
	}
	for i, q := range questions {
		if there[i] != q.answer {
			level, message := q.differs(there[i])
			found.add(level, host.Name, "%s", message)
		}
	}
	return found
}

// answers runs the script, and returns its answers and its last complaint.
func answers(shell *exec.Cmd, script string) (found []string, complaint string) {
	var complaints node.LastLine
	shell.Stdin, shell.Stderr = strings.NewReader(script), &complaints
	out, _ := shell.Output() // too few answers say that it failed
	for line := range strings.Lines(string(out)) {
		if _, answer, ok := strings.Cut(line, mark); ok {
			found = append(found, strings.TrimSpace(answer))
		}
	}
	return found, complaints.String()
}

// sharing asks for a file that is made for the purpose, or where none can be,
// for the folder's listing.
func (s *spool) sharing(key, dir string) (q question, remove func()) {
	if _, err := os.Stat(dir); err != nil && os.MkdirAll(dir, 0o711) != nil {
		s.add(Note, key, "%s is missing, so nothing shows whether the hosts share it", dir)
	}
	q.command, remove = "LC_ALL=C ls "+text.Quote(dir)+" | cksum", func() {}
	if marker, err := os.CreateTemp(dir, ".check-"); err == nil {
		marker.Close()
		q.command, remove = "ls -d "+text.Quote(marker.Name()), func() { os.Remove(marker.Name()) }
	}
	q.differs = func(string) (Level, string) {
		return Fault, fmt.Sprintf("%s is not shared with it, or %s cannot enter it; mount %s there, at the same path", key, s.user.Name, dir)
	}
	return q, remove
}

// accounts asks for the uid of each user who could have a job.
func (s *spool) accounts(ctx context.Context) []question {
	differs := func(name string, uid int) func(string) (Level, string) {
		return func(answer string) (Level, string) {
			if answer == "" {
				return Note, fmt.Sprintf("%s has no account there, so cannot use it; run useradd -u %d %[1]s there", name, uid)
			}
			return Fault, fmt.Sprintf("%s has uid %s there and %d here; run usermod -u %[3]d %[1]s there", name, answer, uid)
		}
	}
	if !s.shared || os.Geteuid() != 0 { // the login may have another name
		return []question{{command: "id -u", differs: differs(s.user.Name, s.user.UID)}}
	}
	questions := []question{{command: "id -u " + text.Quote(s.user.Name), differs: differs(s.user.Name, s.user.UID)}}
	all, _ := exec.CommandContext(ctx, "getent", "passwd").Output()
	for line := range strings.Lines(string(all)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && len(questions) < maxUsers {
			if uid, _ := strconv.Atoi(fields[2]); uid != 0 && uid != s.user.UID && !(identity.User{UID: uid}).System() {
				questions = append(questions, question{command: "id -u -- " + text.Quote(fields[0]), differs: differs(fields[0], uid)})
			}
		}
	}
	return questions
}

// software asks for what must be the same wherever a job's ranks run.
func (s *spool) software() []question {
	questions := []question{{command: "uname -m", differs: func(answer string) (Level, string) {
		return Fault, "it is another kind of machine, " + answer + "; leave it out of the host file"
	}}}
	for _, launcher := range s.launchers {
		questions = append(questions, question{
			command: text.Quote(launcher.Path) + ` --version | grep -m1 -o '[0-9][0-9]*\.[0-9][0-9a-z.]*'`,
			differs: func(answer string) (Level, string) {
				if answer == "" {
					return Fault, fmt.Sprintf("%s is missing; install %s there as it is here", launcher.Path, launcher.Family)
				}
				return Fault, fmt.Sprintf("%s is another MPI or version there, %s; install %s as it is here", launcher.Path, answer, launcher.Family)
			}})
	}
	return questions
}
