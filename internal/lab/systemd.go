package lab

import (
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	systemd = "/lib/systemd/systemd"
	unitDir = "/lib/systemd/system"
)

// systemdScript takes the place of initScript. systemd can change neither the
// kernel's settings nor the clock. It watches no pipe: if the test is killed,
// the janitor ends it through its cgroup.
const systemdScript = `set -e
mount -n -t proc proc /proc
mount -n --bind -o ro /proc/sys /proc/sys
mount -n -t cgroup2 cgroup2 /sys/fs/cgroup
mount -n --make-rshared / # with its services alone, as credentials need
echo
exec setpriv --bounding-set -sys_time,-sys_module,-sys_rawio,-mknod,-syslog,-audit_control,-wake_alarm \
	env -i container=lab SYSTEMD_GENERATOR_PATH=/none ` + systemd + ` --system --unit=lab.target --log-target=journal`

// systemdFiles returns the few units that services take for granted.
func systemdFiles() map[string]string {
	const head = "[Unit]\nDefaultDependencies=no\n"
	files := map[string]string{
		"/etc/machine-id":       "",
		unitDir + "/lab.target": head + "Wants=systemd-journald.service\n",
		unitDir + "/systemd-journald.socket": head + "[Socket]\nListenDatagram=/run/systemd/journal/socket\n" +
			"ListenStream=/run/systemd/journal/stdout\nSocketMode=0666\nPassCredentials=yes\n",
		unitDir + "/systemd-journald.service": head + "Requires=systemd-journald.socket\nAfter=systemd-journald.socket\n" +
			"[Service]\nType=notify\nExecStart=" + systemd + "-journald\nStandardOutput=null\n",
	}
	for _, target := range []string{"sysinit", "basic", "sockets", "shutdown", "multi-user"} {
		files[unitDir+"/"+target+".target"] = head
	}
	return files
}

// fenceInSystemd hides the machine's units and devices, and lets a package be
// installed on the host alone. Own is the folder of the host's private folders.
func (m *mounter) fenceInSystemd(own string) {
	m.overlay("/usr")
	m.overlay("/var")
	m.mkdir(own + "/spool")
	m.bind(own+"/spool", "/var/spool") // on a real disk
	for _, dir := range []string{unitDir, "/usr" + unitDir, "/usr/local" + unitDir, "/etc/systemd", "/var/log"} {
		m.tmpfs(dir, "755")
	}
	m.mount("", "/sys", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
	m.tmpfs("/run/lab/dev", "755")
	for _, device := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		m.write("/run/lab/dev/"+device, "")
		m.bind("/dev/"+device, "/run/lab/dev/"+device)
	}
	m.mount("devpts", "/run/lab/dev/pts", "devpts", 0, "ptmxmode=666")
	if m.err == nil {
		m.err = os.Symlink("pts/ptmx", "/run/lab/dev/ptmx")
	}
	m.mount("/run/lab/dev", "/dev", "", unix.MS_MOVE, "")
}

// becomeSystemd makes init a systemd with a cgroup of its own, which the caller closes.
func (h *Host) becomeSystemd(init *exec.Cmd) (*os.File, error) {
	below, err := filepath.Rel("/sys/fs/cgroup", h.cgroup.Name())
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(filepath.Join("/run/lab/cgroup", below), "systemd")
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return nil, err
	}
	cgroup, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	init.Args[2] = systemdScript
	init.SysProcAttr.Cloneflags |= unix.CLONE_NEWCGROUP
	init.SysProcAttr.UseCgroupFD, init.SysProcAttr.CgroupFD = true, int(cgroup.Fd())
	return cgroup, unix.Unmount("/run/lab/cgroup", unix.MNT_DETACH) // services must find only their own
}

func (h *Host) waitForSystemd() {
	t := h.lab.t
	WaitFor(t, "systemd on "+h.Name, func() bool {
		return h.Command("root", "systemctl", "is-active", "systemd-journald").Run() == nil
	})
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := h.Command("root", "journalctl", "--no-pager", "-n", "100").Output()
			t.Logf("%s's journal:\n%s", h.Name, journal)
		}
	})
}
