package lab

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// mounter takes each step only if those before it worked, so that none can
// land on the machine's own files.
type mounter struct{ err error }

func (m *mounter) mount(source, target, kind string, flags uintptr, data string) {
	m.mkdir(target)
	if m.err == nil {
		m.err = os.NewSyscallError("mount "+target, unix.Mount(source, target, kind, flags, data))
	}
}

func (m *mounter) unmount(dir string) {
	if m.err == nil {
		m.err = os.NewSyscallError("unmount "+dir, unix.Unmount(dir, unix.MNT_DETACH))
	}
}

func (m *mounter) mkdir(dir string) {
	if _, err := os.Stat(dir); err != nil && m.err == nil {
		m.err = os.MkdirAll(dir, 0o755)
	}
}

func (m *mounter) write(path, content string) {
	m.mkdir(filepath.Dir(path))
	if m.err == nil {
		_ = os.Remove(path) // it may be a link that leads out of the host's own folders
		m.err = os.WriteFile(path, []byte(content), 0o644)
	}
}

func (m *mounter) bind(source, target string) {
	m.mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

func (m *mounter) tmpfs(dir, mode string) { m.mount("tmpfs", dir, "tmpfs", 0, "mode="+mode) }

// overlay keeps the changes to a folder in memory.
func (m *mounter) overlay(dir string) {
	upper, work := "/run/lab/upper"+dir, "/run/lab/work"+dir
	m.mkdir(upper)
	m.mkdir(work)
	m.mount("overlay", dir, "overlay", 0, "lowerdir="+dir+",upperdir="+upper+",workdir="+work)
}

// mountAll builds the host's view of the files, in a new mount namespace.
func (h *Host) mountAll() error {
	l, m := h.lab, new(mounter)
	m.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	m.tmpfs("/run", "755")
	m.mkdir("/run/sshd")
	m.overlay("/etc")

	// A new /tmp hides the scratch folder, and a new sysfs, which shows the
	// host's own network devices, hides the cgroups. Both are put back.
	m.bind(l.scratch.dir, "/run/lab/scratch")
	m.bind("/sys/fs/cgroup", "/run/lab/cgroup")
	m.unmount("/sys")
	m.mount("sysfs", "/sys", "sysfs", 0, "")
	own := filepath.Join("/run/lab/scratch", filepath.Base(h.dir))
	if l.options.Systemd {
		m.fenceInSystemd(own)
	} else {
		m.mount("/run/lab/cgroup", "/sys/fs/cgroup", "", unix.MS_MOVE, "")
	}
	m.tmpfs("/dev/shm", "1777")
	m.bind(own+"/tmp", "/tmp")
	m.bind(own+"/vartmp", "/var/tmp")
	m.bind("/run/lab/scratch", l.scratch.dir)

	m.bind(own+"/disk", l.Disk)
	m.tmpfs(l.Memory, "1777")
	if !l.options.SharedHomes {
		m.bind(own+"/home", l.Home(""))
	}
	for path, content := range l.files {
		m.write(path, content)
	}
	m.write("/etc/hostname", h.Name+"\n")
	return m.err
}
