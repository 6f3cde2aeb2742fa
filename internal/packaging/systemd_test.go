package packaging

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"spoolkit/internal/lab"
)

const spool = "/var/spool/spoold"

// machine is a host that runs a real systemd, and has never seen spoolkit.
type machine struct {
	*testing.T
	*lab.Host
}

func newMachine(t *testing.T) machine {
	m := machine{t, lab.New(t, lab.Options{Systemd: true}).Hosts[0]}
	// Container images forbid starting services and leave manuals out, and
	// dpkg's overrides name groups that the lab lacks.
	m.sh("root", `sed -i /^spoold-job:/d /etc/passwd /etc/group
		rm -rf /var/lib/dpkg/statoverride /usr/sbin/policy-rc.d /etc/dpkg/dpkg.cfg.d/* /var/lib/man-db/auto-update /etc/spoolkit`)
	return m
}

func (m machine) sh(user, script string) string {
	m.Helper()
	return m.Host.Run(user, "sh", "-ec", "exec 2>&1\n"+script)
}

// prints fails unless a script succeeds and prints some text.
func (m machine) prints(user, script, want string) {
	m.Helper()
	if got := m.sh(user, script); !strings.Contains(got, want) {
		m.Fatalf("%s printed:\n%s\nwant: %s", script, got, want)
	}
}

func (m machine) silent(script string) {
	m.Helper()
	if got := m.sh("root", script); got != "" {
		m.Errorf("%s printed:\n%s", script, got)
	}
}

func (m machine) await(user, script string) {
	m.Helper()
	lab.WaitFor(m, script, func() bool { return m.Command(user, "sh", "-ec", script).Run() == nil })
}

func (m machine) show(unit, property string) string {
	m.Helper()
	return m.Host.Run("root", "systemctl", "show", "--value", "-p", property, unit)
}

// result waits for one of ada's jobs, which must end well, and returns its output.
func (m machine) result(name string) string {
	m.Helper()
	path := spool + "/out/ada/" + name
	m.await("ada", "test -e "+path+".log")
	m.prints("ada", "cat "+path+".log", "\nstate: done\n")
	return m.sh("ada", "cat "+path+".res")
}

// firstJobs does what spoolkit(7) tells a newcomer to.
func (m machine) firstJobs(prefix string) {
	examples := prefix + "/share/doc/spoolkit/examples"
	m.sh("root", "systemctl start spoold; mpicc -o "+spool+"/exe/pi "+examples+"/pi.c")
	m.sh("ada", "cp "+examples+"/hello.job "+examples+"/pi.job "+spool+"/in")
	if hello, pi := m.result("hello"), m.result("pi"); !strings.Contains(hello, "hello from rank 0") || !strings.Contains(pi, "3.14159") {
		m.Fatalf("hello printed %q, and pi %q", hello, pi)
	}
	m.prints("ada", "spoold history", "hello")
	m.prints("ada", "man spoolkit", "A first job")
}

// startJob starts a job on every slot, and returns a function that lets it end
// and checks that it ran once, from start to finish.
func (m machine) startJob(name string) (finish func()) {
	m.sh("root", `cat >`+spool+`/exe/linger <<-'END'
		#!/bin/sh
		[ $SPOOLD_RANK != 0 ] || echo "$(id -un) began" | tee -a /tmp/$1.began
		until [ -e /tmp/$1.go ]; do sleep 0.05; done
		[ $SPOOLD_RANK != 0 ] || echo ended
		END
		chmod 755 `+spool+`/exe/linger`)
	m.sh("ada", fmt.Sprintf(`echo linger %s 300 >%s/in/%[1]s.job`, name, spool))
	m.await("ada", "test -s /tmp/"+name+".began")
	return func() {
		m.Helper()
		m.sh("ada", "touch /tmp/"+name+".go")
		if got := m.result(name) + "\n" + m.sh("ada", "cat /tmp/"+name+".began"); got != "ada began\nended\nada began" {
			m.Fatalf("the job %s printed %q", name, got)
		}
	}
}

// replaces fails unless act leads to a new main process in each of the services.
func (m machine) replaces(services []string, act func()) {
	m.Helper()
	old := map[string]string{}
	for _, service := range services {
		old[service] = m.show(service, "MainPID")
	}
	act()
	for _, service := range services {
		lab.WaitFor(m, "a new "+service, func() bool {
			return !slices.Contains([]string{"0", old[service]}, m.show(service, "MainPID")) && m.show(service, "SubState") == "running"
		})
	}
}

func packageUnderSystemd(t *testing.T, r release) {
	m := newMachine(t)
	m.sh("root", "dpkg -i "+r.deb)
	m.silent("cd /usr/lib/systemd/system; systemd-analyze verify spoold.service castd.socket castd.service timeserverd.service")
	m.firstJobs("/usr")
	m.silent("systemctl start multi-user.target sockets.target; ss -Hltun")
	if policy := m.show("spoold", "OOMPolicy"); policy != "continue" {
		t.Errorf("with OOMPolicy=%s, a job that runs out of memory stops spoold", policy)
	}

	finish := m.startJob("restart")
	m.replaces(daemons[:1], func() { m.sh("root", "systemctl restart spoold") })
	finish()

	m.startCastd()
	m.startTimeserverd()
	m.reload()

	finish = m.startJob("watchdog")
	m.watchdog()
	finish()

	finish = m.startJob("upgrade")
	m.upgrade(r)
	finish()
	m.cast("upgraded")
	m.await("root", "timeserverd ask now")

	m.sh("root", "dpkg --purge spoolkit")
	m.removed("/usr")
	m.sh("root", "dpkg -i "+r.deb+"; systemctl start spoold")
	m.prints("ada", "spoold history", "upgrade")
}

func (m machine) startCastd() {
	m.sh("root", "castd keygen; systemctl enable --now castd.socket")
	if state := m.show("castd.service", "ActiveState"); state != "inactive" {
		m.Fatalf("castd is %s before any connection", state)
	}
	m.cast("first")
	m.await("root", "systemctl is-active castd.service")
}

func (m machine) cast(name string) {
	m.Helper()
	m.sh("root", "echo "+name+" >"+name+"; castd --key /etc/spoolkit/castd.key -f "+name+" -o /var/lib/castd node0; cmp "+name+" /var/lib/castd/"+name)
}

func (m machine) startTimeserverd() {
	m.sh("root", "timeserverd keygen; systemctl enable --now timeserverd")
	m.prints("root", "timeserverd status --json", `"node0"`)
	m.prints("root", "timeserverd ask year", m.sh("root", "date +%Y"))
}

func (m machine) reload() {
	m.sh("root", "sed -i '1i max_timeout = 1234' /etc/spoolkit/spoold.toml")
	for _, daemon := range daemons {
		pid := m.show(daemon, "MainPID")
		m.sh("root", "systemctl reload "+daemon)
		m.await("root", "journalctl -u "+daemon+" _PID="+pid+" | grep -i reload")
		if m.show(daemon, "MainPID") != pid || m.show(daemon, "StatusText") == "" {
			m.Fatalf("after a reload:\n%s", m.sh("root", "systemctl status "+daemon))
		}
	}
	m.sh("ada", "echo hello 1235 >"+spool+"/in/long.job")
	m.await("ada", "grep -x 'state: rejected' "+spool+"/out/ada/long.log")
}

// watchdog shortens the units' watchdogs, sees them fed, and freezes the daemons.
func (m machine) watchdog() {
	for _, daemon := range daemons {
		if limit := m.show(daemon, "WatchdogUSec"); limit == "0" || limit == "infinity" {
			m.Fatalf("%s has no watchdog", daemon)
		}
		m.sh("root", fmt.Sprintf(`mkdir %s; printf '[Service]\nWatchdogSec=3\n' >%[1]s/short.conf`, "/run/systemd/system/"+daemon+".service.d"))
	}
	m.sh("root", "systemctl daemon-reload; systemctl restart spoold castd timeserverd; rm -r /run/systemd/system/*.service.d")
	for _, daemon := range daemons {
		fed := m.show(daemon, "WatchdogTimestampMonotonic")
		lab.WaitFor(m, daemon+" to feed its watchdog", func() bool { return m.show(daemon, "WatchdogTimestampMonotonic") != fed })
	}
	m.silent("journalctl | grep -i 'watchdog timeout' || true")
	m.replaces(daemons, func() {
		m.sh("root", "systemctl daemon-reload") // the next ones get the units' own limits
		for _, daemon := range daemons {
			pid, _ := strconv.Atoi(m.show(daemon, "MainPID"))
			lab.Must(m, m.Signal(pid, syscall.SIGSTOP))
		}
	})
	m.await("root", "test $(journalctl | grep -ci 'watchdog timeout') = 3")
}

// upgrade installs the same package under the next version.
func (m machine) upgrade(r release) {
	m.sh("root", fmt.Sprintf(`dpkg-deb -R %s next; cd next
		LC_ALL=C sed -i s/%s/%s/g DEBIAN/control usr/bin/*
		dpkg-deb -Znone -b . ../next.deb`, r.deb, version, nextVersion))
	m.replaces(daemons, func() { m.sh("root", "dpkg -i next.deb") })
	for _, daemon := range daemons {
		m.prints("root", "/proc/"+m.show(daemon, "MainPID")+"/exe --version", nextVersion)
	}
	m.prints("root", "cat /etc/spoolkit/spoold.toml", "max_timeout = 1234")
}

// removed checks that the programs are gone, and what users made is not.
func (m machine) removed(prefix string) {
	lab.WaitFor(m, "the daemons to end", func() bool {
		return !slices.ContainsFunc(m.Processes(), func(p lab.Process) bool { return slices.Contains(daemons, p.Name) })
	})
	m.silent("ss -Hltun; find /etc/systemd -xtype l")
	for _, path := range []string{"/bin/spoold", "/lib/systemd/system/castd.socket", "/share/spoolkit", "/share/doc/spoolkit"} {
		if _, err := os.Lstat(m.Path(prefix + path)); err == nil {
			m.Errorf("%s is still there", prefix+path)
		}
	}
	if !strings.Contains(m.result("pi"), "3.14159") || m.sh("root", "ls "+spool+"/state") == "" {
		m.Errorf("results or state went with the programs")
	}
}

func sourceUnderSystemd(t *testing.T, r release) {
	m := newMachine(t)
	// Root has no Go here, and the jobs no checkout.
	inCheckout := "cp -a " + r.clone + " checkout; make -C checkout %s; rm -r checkout"
	m.sh("root", fmt.Sprintf(inCheckout, "install"))
	m.firstJobs("/usr/local")
	m.sh("root", fmt.Sprintf(inCheckout, "uninstall"))
	m.removed("/usr/local")
}
