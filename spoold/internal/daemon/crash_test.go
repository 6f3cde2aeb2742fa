package daemon_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"spoolkit/internal/lab"
)

// crashPoint is a step at which a process is frozen, and then killed.
type crashPoint struct {
	step       string
	late       bool // the trap is set while the job runs, not before it is dropped
	supervisor bool // it is the supervisor that reaches the step
	large      bool // the result is staged, not carried in the journal
}

var crashPoints = []crashPoint{
	{step: "written"}, {step: "committed"}, {step: "displacing"}, {step: "displaced"}, {step: "hidden"},
	{step: "ordered", supervisor: true}, {step: "started", supervisor: true},
	{step: "ended", supervisor: true, large: true}, {step: "collected", supervisor: true}, {step: "collected", supervisor: true, large: true},
	{step: "written", late: true}, {step: "committed", late: true}, {step: "committed", late: true, large: true},
	{step: "output-published", late: true}, {step: "output-published", late: true, large: true},
	{step: "published", late: true}, {step: "published", late: true, large: true},
	{step: "settling", late: true}, {step: "compacted", late: true},
}

func TestCrashAtEveryStep(t *testing.T) {
	t.Parallel()
	lab.NeedRoot(t)
	program := lab.TempDir(t) + "/spoold"
	build := exec.Command("go", "build", "-buildvcs=false", "-tags", "crashtest", "-o", program, "spoolkit/spoold")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, point := range crashPoints {
		for _, how := range []string{"kill", "power cut"} {
			t.Run(fmt.Sprintf("%s/%+v", how, point), func(t *testing.T) {
				t.Parallel()
				s := newSpool(t, "root", lab.Options{})
				s.program, s.env = program, []string{"SPOOLD_STEPS=" + s.notes}
				s.crashAt(point, how == "power cut")
			})
		}
	}
}

func (s *spool) crashAt(point crashPoint, powerCut bool) {
	if powerCut {
		lab.NeedProgram(s, "mkfs.ext4")
		s.sh("root", `PATH=$PATH:/usr/sbin; truncate -s 32M $N/disk; mkfs.ext4 -q $N/disk; mount -o loop $N/disk $S`)
		s.furnish()
	}
	s.start()
	s.sh("root", `spoold submit --wait --name a -n 1 -- sh -c 'echo first; echo kept >file'`)

	trap, script, want := s.notes+"/"+point.step, "echo ran >>"+s.notes+"/runs; echo second; echo remark >&2", "second\n"
	if point.large {
		script, want = script+"; yes | head -n 50000; echo extra >file", want+strings.Repeat("y\n", 50000)
	}
	content := job(script)
	if point.late {
		content = job(script + "; touch " + trap)
	}
	if point.step == "compacted" { // its spec makes the journal long enough
		content = strings.Replace(content, "''']", "'''"+strings.Repeat(", '"+strings.Repeat("<", 100_000)+"'", 5)+"]", 1)
	}
	// A file that its writer has not synced is not ours to keep.
	lab.Must(s, s.daemon.Process.Signal(syscall.SIGSTOP))
	s.until("root", "! ps -L -o stat= -C spoold | grep -v T")
	lab.Must(s, os.WriteFile(s.head.Path(s.dir+"/in/a.job"), []byte(content), 0o644))
	if s.sh("root", "sync -f $S"); !point.late {
		s.sh("root", "touch $1", trap)
	}
	lab.Must(s, s.daemon.Process.Signal(syscall.SIGCONT))
	var sprung []string
	lab.WaitFor(s, "the step", func() bool { sprung, _ = filepath.Glob(trap + ".*"); return len(sprung) > 0 })

	seen := s.read("out/a.log")
	if powerCut {
		s.cutPower()
	} else {
		s.signal(syscall.SIGKILL)
	}
	if pid, _ := strconv.Atoi(filepath.Ext(sprung[0])[1:]); point.supervisor && !powerCut {
		lab.Must(s, s.head.Signal(pid, syscall.SIGKILL))
	}
	s.start()
	s.sh("root", "spoold wait a || true")

	states := []string{"done"}
	if powerCut || point.supervisor {
		states = append(states, "interrupted")
	}
	log, runs := s.ends("a", states...), s.read(s.notes+"/runs")
	if s.contains(log, "id: 2\n"); strings.HasPrefix(seen, "id: 2\n") {
		s.equal(log, seen)
	}
	if strings.Contains(log, "state: done") {
		s.equal(runs, "ran\n")
		s.equal(s.read("out/a.res"), want)
		s.contains(log, "\n\nremark\n")
		s.equal(s.read("out/a.d/file"), map[bool]string{true: "extra\n"}[point.large])
	} else if runs != "" {
		s.equal(runs, "ran\n")
	}
	s.equal(s.sh("root", "ls out/a.old; cat out/a.old/1.res out/a.old/1.d/file"), "1.d\n1.log\n1.res\nfirst\nkept")
	s.equal(s.sh("root", "spoold submit --wait -n 1 -- sh -c :; spoold history --csv | cut -d, -f1 | sort"), "3\n1\n2\n3\nid")
	s.until("root", `[ -z "$(ls -A in)" ]`)
}

// cutPower stops the spool's file system without a flush, so that every write
// that was not synced is lost, and boots the host again.
func (s *spool) cutPower() {
	const shutdown, noLogFlush = 0x8004587d, 2
	dir, err := os.Open(s.head.Path(s.dir))
	lab.Must(s, err)
	lab.Must(s, unix.IoctlSetPointerInt(int(dir.Fd()), shutdown, noLogFlush))
	lab.Must(s, dir.Close())
	s.head.Kill()
	s.head.Boot()
	s.sh("root", `cp $N/disk $N/disk.after; mount -o loop $N/disk.after $S`)
}

func TestNameUsedAgainAcrossKills(t *testing.T) {
	t.Parallel()
	s := newSpool(t, "root", lab.Options{})
	s.start()
	for i := range 40 {
		if i%4 == 3 { // the claims on the name's last files are not settled yet
			s.signal(syscall.SIGKILL)
		}
		s.drop("root", "a.job", job(fmt.Sprintf("echo %d >>%s/runs", i, s.notes)))
		if i%4 == 3 {
			s.start()
		}
		s.sh("root", "spoold wait a")
	}
	s.sh("root", "spoold wait")
	s.equal(s.sh("root", "cat $N/runs; ls -A in"), s.sh("root", "seq 0 39"))
}

func TestThousandJobsThroughFiftyKills(t *testing.T) {
	t.Parallel()
	const jobs, kills = 1000, 50
	s := newSpool(t, "root", lab.Options{})
	random := rand.New(rand.NewPCG(1, 2))
	for round := range kills {
		s.launch()
		for i := round * jobs / kills; i < (round+1)*jobs/kills; i++ {
			content := job(fmt.Sprintf("echo %d | tee -a %s/runs", i, s.notes))
			lab.Must(t, os.WriteFile(fmt.Sprintf("%s/in/%d.job", s.dir, i), []byte(content), 0o644))
		}
		// Some kills come during start-up, and the others amid work however slow the machine.
		if more := random.IntN(jobs / kills); round%5 > 0 {
			lab.WaitFor(t, "jobs to run", func() bool { return strings.Count(s.read(s.notes+"/runs"), "\n") >= round*jobs/kills+more })
		}
		time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond << (2 * random.IntN(2)))
		s.signal(syscall.SIGKILL)
	}
	s.start()
	s.until("root", `[ -z "$(ls -A in)" ]`)
	s.sh("root", "spoold wait")
	for i := range jobs {
		s.ends(strconv.Itoa(i), "done")
		s.equal(s.read(fmt.Sprintf("out/%d.res", i)), fmt.Sprintln(i))
	}
	s.equal(s.sh("root", `sort -n $N/runs`), s.sh("root", "seq 0 999"))
	s.equal(s.sh("root", `ls out | grep -cv queue.txt; cat out/*.log | grep ^id: | sort -u | wc -l`), "2000\n1000")
	s.until("root", `[ "$(ls out/.work)" = lock ]`)
}
