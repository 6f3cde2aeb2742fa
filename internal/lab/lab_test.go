package lab_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"spoolkit/internal/lab"
)

func TestUsersLogInOverSSH(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{Hosts: 2, SSH: true})
	for user, groups := range map[string]string{"root": "root", "ada": "ada students", "spoold-job": "spoold-job"} {
		const script = `echo $(hostname) $(id -Gn) $PWD`
		if got, want := l.Hosts[0].Run(user, "sh", "-c", script), "node0 "+groups+" "+l.Home(user); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if got, want := l.Hosts[0].Run(user, "ssh", "node1", script), "node1 "+groups+" "+l.Home(user); got != want {
			t.Errorf("over ssh: got %q, want %q", got, want)
		}
	}
}

func TestFoldersArePrivate(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{Hosts: 2})
	a, b := l.Hosts[0], l.Hosts[1]
	lasts := map[string]bool{l.Disk: true, l.Home("root"): true, "/tmp": true, l.Memory: false, "/etc": false}
	for dir := range lasts {
		file := filepath.Join(dir, "lab-mark")
		a.Run("root", "touch", file)
		if !exists(a.Path(file)) || exists(b.Path(file)) || exists(file) {
			t.Errorf("%s is not node0's alone", file)
		}
	}
	a.Kill()
	a.Boot()
	for dir, want := range lasts {
		if got := exists(a.Path(dir + "/lab-mark")); got != want {
			t.Errorf("%s outlasts Kill: %v, want %v", dir, got, want)
		}
	}
	a.Tmpfs(l.Memory, 4096)
	if err := os.WriteFile(a.Path(l.Memory+"/big"), make([]byte, 8192), 0o644); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("writing past the size: %v", err)
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func TestProcesses(t *testing.T) {
	t.Parallel()
	h := lab.New(t, lab.Options{SSH: true}).Hosts[0]
	h.Run("bob", "sh", "-c", "setsid sleep 100 >/dev/null 2>&1 &")
	lab.WaitFor(t, "bob's orphan alone", func() bool {
		list := h.Processes()
		return len(list) == 1 && list[0].UID == lab.Users["bob"] && slices.Equal(list[0].Args, []string{"sleep", "100"})
	})
	lab.Must(t, h.Signal(h.Processes()[0].PID, syscall.SIGKILL))
	lab.WaitFor(t, "its end", func() bool { return len(h.Processes()) == 0 })

	cmd := h.Start("ada", "sleep", "100")
	h.Kill()
	if cmd.Wait() == nil || h.Command("ada", "/bin/true").Run() == nil {
		t.Error("a killed host still runs commands")
	}
}

// reach sends a datagram between each pair of hosts, and lists those that arrive.
func reach(t *testing.T, l *lab.Lab) string {
	t.Helper()
	sockets := make([]net.PacketConn, len(l.Hosts))
	for i, h := range l.Hosts {
		lab.Must(t, h.Do(func() (err error) {
			sockets[i], err = net.ListenPacket("udp4", h.Addr+":0")
			return err
		}))
		defer sockets[i].Close()
	}
	var pairs []string
	for i, from := range sockets {
		for j, to := range sockets {
			if i == j {
				continue
			}
			_, err := from.WriteTo(fmt.Appendf(nil, "%d>%d", i, j), to.LocalAddr())
			lab.Must(t, errors.Join(err, to.SetDeadline(time.Now().Add(50*time.Millisecond))))
			pair := make([]byte, 3)
			if _, _, err := to.ReadFrom(pair); err == nil {
				pairs = append(pairs, string(pair))
			}
			lab.Must(t, to.SetDeadline(time.Time{}))
		}
	}
	return strings.Join(pairs, " ")
}

func TestCuts(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{Hosts: 3})
	expect := func(want string) {
		t.Helper()
		lab.WaitFor(t, "exactly "+want, func() bool { return reach(t, l) == want })
	}
	l.Hosts[2].Cut()
	expect("0>1 1>0")
	l.Hosts[2].Restore()
	l.Hosts[0].DropTo(l.Hosts[1])
	expect("0>2 1>0 1>2 2>0 2>1")
	l.Partition(l.Hosts[1], l.Hosts[2])
	expect("1>2 2>1")
	l.Heal()
	expect("0>1 0>2 1>0 1>2 2>0 2>1")
}

func TestSlowLinks(t *testing.T) {
	t.Parallel()
	const delay, size, mbits = 20 * time.Millisecond, 500_000, 10
	l := lab.New(t, lab.Options{Hosts: 2, Delay: delay})
	l.Shape(mbits)
	var listener net.Listener
	lab.Must(t, l.Hosts[1].Do(func() (err error) {
		listener, err = net.Listen("tcp4", ":7000")
		return err
	}))
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Write(make([]byte, size))
			conn.Close()
		}
	}()
	start := time.Now()
	conn, err := l.Hosts[0].Dial("tcp", "node1:7000")
	lab.Must(t, err)
	defer conn.Close()
	if took := time.Since(start); took < 2*delay {
		t.Errorf("a round trip took only %v", took)
	}
	n, err := io.Copy(io.Discard, conn)
	if took := time.Since(start); err != nil || n != size || took < size*8/mbits*time.Microsecond {
		t.Errorf("%d bytes in %v: %v", n, took, err)
	}
	if _, received := l.Hosts[0].Traffic(); received < size {
		t.Errorf("the link counted only %d bytes", received)
	}
}

func TestKilledTestLeavesNothing(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	if os.Getenv("LAB_VICTIM") != "" {
		l := lab.New(t, lab.Options{})
		fmt.Println(filepath.Dir(l.Dir), l.Hosts[0].Start("ada", "sleep", "100").Process.Pid)
		time.Sleep(lab.Patience)
		return
	}
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "LAB_VICTIM=1")
	out, err := victim.StdoutPipe()
	lab.Must(t, errors.Join(err, victim.Start()))
	var dir, pid string
	_, err = fmt.Fscan(bufio.NewReader(out), &dir, &pid)
	if err != nil || !exists(dir) || !exists("/proc/"+pid+"/cwd") {
		t.Errorf("the victim has no lab: %q %q %v", dir, pid, err)
	}
	lab.Must(t, victim.Process.Kill())
	_ = victim.Wait()
	lab.WaitFor(t, "its files and processes to go", func() bool { return !exists(dir) && !exists("/proc/"+pid+"/cwd") })
}

func TestRunOutsideATest(t *testing.T) {
	var steps []string
	err := lab.Run(func(t lab.T) {
		t.Cleanup(func() { steps = append(steps, "cleanup") })
		t.Skipf("no %s", "peer")
		steps = append(steps, "went on")
	})
	if !errors.Is(err, lab.ErrSkipped) || !slices.Equal(steps, []string{"cleanup"}) {
		t.Errorf("got %v after %v", err, steps)
	}
}

func TestSystemd(t *testing.T) {
	t.Parallel()
	h := lab.New(t, lab.Options{Systemd: true}).Hosts[0]
	h.Run("root", "systemd-run", "--uid=ada", "--property=Type=oneshot", "sh", "-c", "echo $(id -un; hostname) >/tmp/who")
	if got := h.Run("root", "cat", "/tmp/who"); got != "ada node0" {
		t.Errorf("a service ran as %q", got)
	}
	for _, file := range []string{"/usr/lab-mark", "/var/lab-mark", "/var/spool/lab-mark"} {
		if h.Run("root", "touch", file); exists(file) {
			t.Errorf("%s reached the machine", file)
		}
	}
}
