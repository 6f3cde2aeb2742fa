package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

const (
	crowd    = 100_000
	megabyte = 1e6
)

// total adds up a figure over the files that match a pattern in the /proc
// folder of each process on the host. The figure follows key.
func (s *spool) total(pattern, key string) (sum float64) {
	for _, p := range s.host.Processes() {
		files, _ := filepath.Glob(s.host.Path(fmt.Sprint("/proc/", p.PID, "/", pattern)))
		for _, file := range files {
			content, _ := os.ReadFile(file) // a thread may have ended
			_, rest, _ := strings.Cut(string(content), key)
			var n float64
			_, _ = fmt.Sscan(rest, &n)
			sum += n
		}
	}
	return sum
}

// memory returns the megabytes that spoold's processes hold, counting what they share once.
func (s *spool) memory() float64 { return s.total("smaps_rollup", "\nPss:") * 1024 / megabyte }

// peak returns the most megabytes that one of spoold's processes has held.
func (s *spool) peak() (most float64) {
	for _, p := range s.host.Processes() {
		most = max(most, float64(p.PeakMemory)/megabyte)
	}
	return most
}

// release lets a drained queue run a burst's worth of jobs, and returns their rate.
func (s *spool) release(t lab.T) float64 {
	unix.Sync()
	want := len(s.results.paths) + burstSize
	start := time.Now()
	s.cli(t, "resume")
	lab.Must(t, s.results.await(want))
	took := time.Since(start)
	s.cli(t, "drain")
	s.results.settle() // what was running still ends
	return burstSize / took.Seconds()
}

func deepQueue(b *bench.B) {
	s := setUp{}.start(b, workspace(b))
	b.Report("intake", "jobs/s", crowd/bench.Milliseconds(func() { s.hold(b, crowd) })*1000)
	b.AtMost("memory", s.memory(), 100, "MB")
	b.AtMost("status", repeat(7, func() { s.cli(b, "status") }).Median(), 50, "ms")
	restarts := repeat(3, func() {
		lab.Must(b, s.daemon.Process.Kill())
		_ = s.daemon.Wait()
		s.launch(b)
	})
	b.AtMost("restart after kill -9", restarts.Median(), 1000, "ms")
	b.Report("peak memory since the restart", "MB", s.peak())

	short := setUp{}.start(b, workspace(b))
	rates := b.Compare(5, "jobs/s",
		bench.Contender{Name: "short", Run: func(t lab.T) float64 {
			short.hold(t, burstSize)
			return short.release(t)
		}},
		bench.Contender{Name: "deep", Run: s.release})
	s.check(b)
	short.check(b)
	b.AtLeast("deep / short", ratio(rates, "deep", "short"), 0.9, "×")
}

// repeat returns the milliseconds of n calls.
func repeat(n int, f func()) (times bench.Sample) {
	for range n {
		times = append(times, bench.Milliseconds(f))
	}
	return times
}

func fullOut(b *bench.B) {
	dir := workspace(b)
	lab.Must(b, lab.Run(func(t lab.T) { // one real result, to copy
		s := setUp{}.start(t, dir)
		s.run(t, 1)
	}))
	for _, ending := range []string{".log", ".res"} {
		content := read(b, dir+"/out/j1"+ending)
		for i := range crowd {
			write(b, fmt.Sprint(dir, "/out/old", i, ending), content)
		}
	}
	contender := func(name, dir string) bench.Contender {
		s := setUp{}.start(b, dir)
		return bench.Contender{Name: name, Run: func(t lab.T) float64 {
			unix.Sync()
			defer s.check(t)
			return rate(burstSize)(t, &s.queue)
		}}
	}
	rates := b.Compare(5, "jobs/s", contender("empty", workspace(b)), contender("full", dir))
	b.AtLeast("full / empty", ratio(rates, "full", "empty"), 0.9, "×")
}

// bigResult knows that nothing was copied if the result is the inode that grew while the job ran.
func bigResult(b *bench.B) {
	const size = 2 << 30
	s := setUp{settings: "max_output = '4G'\n"}.start(b, workspace(b))
	s.install(b, "/bin/sh")
	s.run(b, 1)
	before := s.peak()
	half := fmt.Sprintf("dd if=/dev/zero bs=1M count=%d status=none", size>>21)
	for _, way := range []struct{ name, redirect, growing string }{{"file", "exec >OUT", "OUT"}, {"stdout", ":", s.out + "/*.out.live"}} {
		script := fmt.Sprintf("%s; %s; until [ -e %s ]; do sleep 0.1; done; stat -Lc inode=%%i %[3]s >&2; %[2]s", way.redirect, half, way.growing)
		s.submit = s.dropper(func(int) string { return fmt.Sprintf("program = 'sh'\nargs = ['-c', '%s']\nranks = 1\n", script) })
		s.run(b, 1)
		published := time.Now()
		log := s.results.paths[s.jobs-1]
		requireState(b, log, "done")
		res := strings.TrimSuffix(log, "log") + "res"
		info, err := os.Stat(res)
		if err != nil || info.Size() != size {
			b.Fatalf("%s: %v, %v", res, info, err)
		}
		copies := 1.0
		if strings.Contains(read(b, log), fmt.Sprintf("inode=%d\n", info.Sys().(*syscall.Stat_t).Ino)) {
			copies = 0
		}
		b.AtMost(way.name+": copies made", copies, 0, "")
		b.Report(way.name+": last write to synced result", "ms", published.Sub(info.ModTime()).Seconds()*1000)
		lab.Must(b, os.Remove(res))
	}
	b.AtMost("growth of peak memory", s.peak()-before, 5, "MB")
}

func idleCost(b *bench.B) {
	const period = 20 * time.Second
	s := setUp{}.start(b, workspace(b))
	s.run(b, 10)
	s.check(b)
	time.Sleep(time.Second)
	before := s.total("task/*/schedstat", "")
	time.Sleep(period)
	b.AtMost("memory, all processes", s.memory(), 20, "MB")
	b.AtMost("processor", (s.total("task/*/schedstat", "")-before)/float64(period)*100, 0.1, "%")
}
