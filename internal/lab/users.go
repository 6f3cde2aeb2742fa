package lab

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/crypto/ssh"
)

// Users are the accounts on every host, with their uids. Each has a home, and
// a group of the same name and number. The machine knows nothing of them.
var Users = map[string]int{"root": 0, "spoold-job": 901, "ada": 1501, "bob": 1502}

// Students is the gid of the group "students", which ada and bob are also in.
const Students = 1500

func credential(id int) *syscall.Credential {
	c := &syscall.Credential{Uid: uint32(id), Gid: uint32(id), Groups: []uint32{uint32(id)}}
	if id > Students {
		c.Groups = append(c.Groups, Students)
	}
	return c
}

// Home returns a user's home, as the hosts see it.
func (l *Lab) Home(user string) string { return filepath.Join(l.Dir, "home", user) }

func makeHomes(dir string) error {
	err := os.Mkdir(dir, 0o755)
	for user, id := range Users {
		home := filepath.Join(dir, user)
		err = errors.Join(err, os.Mkdir(home, 0o700), os.Chown(home, id, id))
	}
	return err
}

// accountFiles returns the files that name the users and the hosts.
func (l *Lab) accountFiles() map[string]string {
	etc := map[string]string{
		"/etc/passwd":        "man:*:6:65534::/var/cache/man:/bin/false\nsshd:*:102:65534::/run/sshd:/bin/false\nnobody:*:65534:65534::/nonexistent:/bin/false\n",
		"/etc/group":         fmt.Sprintf("nogroup:*:65534:\nstudents:*:%d:ada,bob\n", Students),
		"/etc/shadow":        "",
		"/etc/gshadow":       "",
		"/etc/hosts":         "127.0.0.1 localhost\n",
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
	}
	for user, id := range Users {
		etc["/etc/passwd"] += fmt.Sprintf("%s:*:%d:%d::%s:/bin/sh\n", user, id, id, l.Home(user))
		etc["/etc/group"] += fmt.Sprintf("%s:*:%d:\n", user, id)
	}
	for _, h := range l.Hosts {
		etc["/etc/hosts"] += h.Addr + " " + h.Name + "\n"
	}
	return etc
}

// setUpSSH makes the keys, and the configuration of ssh and sshd.
func (l *Lab) setUpSSH() {
	NeedProgram(l.t, "ssh")
	NeedProgram(l.t, "sshd")
	keys := TempDir(l.t)
	for user, id := range Users {
		l.makeKey(filepath.Join(keys, user), id)
	}
	l.files["/etc/ssh/ssh_known_hosts"] = "* " + l.makeKey(filepath.Join(keys, "host"), 0)
	l.files["/etc/ssh/ssh_config"] = fmt.Sprintf("IdentityFile %s/%%u\n", keys)
	l.files["/etc/ssh/sshd_config"] = fmt.Sprintf(`HostKey %[1]s/host
AuthorizedKeysFile %[1]s/%%u.pub
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
PidFile none
MaxStartups 1000
LogLevel ERROR
Subsystem sftp internal-sftp
`, keys)
}

// makeKey writes a pair of keys, and returns the public one.
func (l *Lab) makeKey(path string, owner int) string {
	_, key, err := ed25519.GenerateKey(nil)
	Must(l.t, err)
	private, err := ssh.MarshalPrivateKey(key, "")
	Must(l.t, err)
	public, err := ssh.NewPublicKey(key.Public())
	Must(l.t, err)
	line := ssh.MarshalAuthorizedKey(public)
	Must(l.t, errors.Join(
		os.WriteFile(path, pem.EncodeToMemory(private), 0o600),
		os.Chown(path, owner, owner),
		os.WriteFile(path+".pub", line, 0o644)))
	return string(line)
}

func (h *Host) startSSH() {
	h.Start("root", NeedProgram(h.lab.t, "sshd"), "-D", "-e")
	h.WaitForPort(22)
}
