// The benchmark of castd. Hosts are network namespaces with shaped links, and
// write to tmpfs. Most figures are multiples of f/d, the time that the file's
// bare bytes take on one link.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

const multiple = "× f/d"

func main() {
	bench.Main(
		bench.Row{Name: "1mib", Title: "1 MiB of random data, 32 receivers at 100 Mbit/s", Run: plain(32, 100, mib, 15, 1.5)},
		bench.Row{Name: "16mib", Title: "16 MiB of random data, 32 receivers at 100 Mbit/s", Run: plain(32, 100, 16*mib, 7, 1.15)},
		bench.Row{Name: "64mib", Title: "64 MiB of random data, 32 receivers at 100 Mbit/s", Run: plain(32, 100, 64*mib, 3, 1.15)},
		bench.Row{Name: "binaries", Title: "Go's compiler, 32 receivers at 50 Mbit/s", Run: binaries},
		bench.Row{Name: "again", Title: "64 MiB that the hosts hold, whole or nearly, 32 receivers at 100 Mbit/s", Run: again},
		bench.Row{Name: "ssh", Title: "16 MiB over ssh, start-up included, 32 receivers at 100 Mbit/s", Run: overSSH},
		bench.Row{Name: "slow", Title: "16 MiB, one of 32 links at 25 Mbit/s and not 100: the other hosts", Run: slowLink},
		bench.Row{Name: "killed", Title: "16 MiB, one of 32 hosts lost in mid-copy: the other hosts", Run: lostHost},
		bench.Row{Name: "memory", Title: "4 GiB to two receivers, unshaped, on disk", Run: memory},
		bench.Row{Name: "gigabit", Title: "128 MiB of random data, 8 receivers at 1 Gbit/s", Run: plain(8, 1000, 128*mib, 3, 0)},
		bench.Row{Name: "wide", Title: "8 MiB of random data, 128 receivers at 25 Mbit/s", Run: plain(128, 25, 8*mib, 3, 0)},
		bench.Row{Name: "delay", Title: "8 MiB, 16 receivers at 25 Mbit/s, 20 ms there and back", Run: delay},
		bench.Row{Name: "folder", Title: "10,000 files of 4 KiB, 32 receivers at 100 Mbit/s", Run: folder},
		bench.Row{Name: "files", Title: "Files of 4 KiB, two receivers, unshaped", Run: files},
		bench.Row{Name: "sizes", Title: "One file of random data, two receivers, unshaped", Run: sizes},
		bench.Row{Name: "hosts", Title: "2 MiB at 25 Mbit/s, against the number of receivers", Run: scaling},
		bench.Row{Name: "model", Title: "10,000 receivers at 1 Gbit/s, as --plan predicts", Run: model},
	)
}

// plain compares castd with the peers that need no ssh. A target of 0 is none.
func plain(receivers, mbits int, size int64, rounds int, target float64) func(*bench.B) {
	return func(b *bench.B) {
		c := newCluster(b, receivers, mbits, lab.Options{})
		p := c.random(b, size)
		udpcast := c.contender("udpcast", p, c.byUDPCast)
		udpcast.Rounds = 3
		times := b.Compare(rounds, multiple, c.contender("castd", p, c.byDaemons), c.contender("chain", p, c.byChain), udpcast)
		if c.reportLoad(b); target > 0 {
			b.AtMost("castd", times["castd"].Median(), target, multiple)
		}
	}
}

func binaries(b *bench.B) {
	c := newCluster(b, 32, 50, lab.Options{})
	tools, err := exec.Command("go", "env", "GOTOOLDIR").Output()
	lab.Must(b, err)
	compiler, err := os.Open(filepath.Join(strings.TrimSpace(string(tools)), "compile"))
	lab.Must(b, err)
	defer compiler.Close()
	p := c.write(b, "compile", compiler)
	times := b.Compare(5, multiple, c.contender("castd", p, c.byDaemons), c.contender("chain", p, c.byChain))
	c.reportLoad(b)
	b.AtMost("castd", times["castd"].Median(), 0.55, multiple)
}

func again(b *bench.B) {
	c := newCluster(b, 32, 100, lab.Options{})
	p := c.random(b, 64*mib)
	c.byDaemons(b, p)
	random := rand.NewChaCha8([32]byte{2})
	changed := func(name string, places int64) bench.Contender {
		return bench.Contender{Name: name, Run: func(t lab.T) float64 {
			file, err := os.OpenFile(p.path, os.O_WRONLY, 0)
			lab.Must(t, err)
			defer file.Close()
			for range places {
				length := p.size / 100 / places
				_, err := io.CopyN(io.NewOffsetWriter(file, rand.New(random).Int64N(p.size-length)), random, length)
				lab.Must(t, err)
			}
			took := c.byDaemons(t, p)
			c.verify(t, p, c.receivers)
			return took.Seconds() / p.seconds
		}}
	}
	local := bench.Contender{Name: "local-cp", Run: func(t lab.T) float64 { return c.rewrite(t, p).Seconds() / p.seconds }}
	times := b.Compare(5, multiple, changed("same", 0), changed("one-place", 1), changed("100-places", 100), local)
	c.reportLoad(b)
	b.AtMost("unchanged", times["same"].Median(), 0.2, multiple)
	b.AtMost("1% changed in one place", times["one-place"].Median(), 0.3, multiple)
	b.AtMost("1% changed in 100 places", times["100-places"].Median(), 0.3, multiple)
}

func overSSH(b *bench.B) {
	c := newCluster(b, 32, 100, lab.Options{SSH: true})
	p := c.random(b, 16*mib)
	castd := c.contender("castd", p, c.bySSH)
	b.Report("first use, with a home folder on each host", multiple, castd.Run(b))
	times := b.Compare(3, multiple, castd, c.contender("taktuk", p, c.byTakTuk))
	b.AtMost("castd / taktuk", times["castd"].Median()/times["taktuk"].Median(), 0.6, "×")
}

// The top of the even chunks' tree, one below it, and one near the leaves.
var oddHosts = []int{32, 16, 7}

func slowLink(b *bench.B) {
	c := newCluster(b, 32, 100, lab.Options{})
	p := c.random(b, 16*mib)
	slowed := func(h *lab.Host, run func(lab.T) float64) func(lab.T) float64 {
		return func(t lab.T) float64 {
			h.Shape(c.mbits / 4)
			defer h.Shape(c.mbits)
			return run(t)
		}
	}
	var contenders []bench.Contender
	for _, i := range oddHosts {
		contenders = append(contenders, bench.Contender{Name: c.Hosts[i].Name, Run: slowed(c.Hosts[i], func(t lab.T) float64 {
			c.erase(t, p)
			return c.allBut(t, p, c.Hosts[i]).Seconds() / p.seconds
		})})
	}
	chain := bench.Contender{Name: "chain", Rounds: 1, Run: slowed(c.Hosts[1], c.contender("", p, c.byChain).Run)}
	times, worst := b.Compare(3, multiple, append(contenders, chain)...), 0.0
	for _, contender := range contenders {
		worst = max(worst, times[contender.Name].Median())
	}
	b.AtMost("castd, with the worst host slow", worst, 1.5, multiple)
}

func lostHost(b *bench.B) {
	c := newCluster(b, 32, 100, lab.Options{})
	p := c.random(b, 16*mib)
	victim := c.Hosts[oddHosts[1]]
	lose := func(name string, fault, mend func()) bench.Contender {
		return bench.Contender{Name: name, Run: func(t lab.T) float64 {
			c.erase(t, p)
			done := make(chan struct{})
			time.AfterFunc(time.Duration(p.seconds/2*float64(time.Second)), func() { fault(); close(done) })
			took := c.allBut(t, p, victim)
			<-done
			mend()
			return took.Seconds()
		}}
	}
	reboot := func() { victim.Boot(); c.serve(victim) }
	times := b.Compare(3, "s", lose("no-fault", func() {}, func() {}), lose("killed", victim.Kill, reboot),
		lose("cut-for-2s", func() { victim.Cut(); time.Sleep(2 * time.Second); victim.Restore() }, func() {}))
	b.AtMost("killed, less no fault", times["killed"].Median()-times["no-fault"].Median(), 1, "s")
	b.AtMost("cut off in silence, less no fault", times["cut-for-2s"].Median()-times["no-fault"].Median(), 1, "s")
}

func memory(b *bench.B) {
	c := newCluster(b, 2, 0, lab.Options{})
	c.dest = c.Disk
	p := c.random(b, 4096*mib)
	cmd := c.command(p, "--key", c.key)
	var peak int64
	sampling := time.NewTicker(50 * time.Millisecond)
	defer sampling.Stop()
	began, ended := time.Now(), make(chan error)
	lab.Must(b, cmd.Start())
	go func() { ended <- cmd.Wait() }()
	for running := true; running; {
		select {
		case err := <-ended:
			lab.Must(b, err)
			running = false
		case <-sampling.C:
		}
		for _, h := range c.Hosts {
			for _, process := range h.Processes() {
				peak = max(peak, process.PeakMemory)
			}
		}
	}
	b.Report("rate, synced", "MB/s", float64(p.size)/1e6/time.Since(began).Seconds())
	c.verify(b, p, c.receivers)
	b.AtMost("the largest process, sender or receiver", float64(peak)/1e6, 64, "MB")
}

func delay(b *bench.B) {
	c := newCluster(b, 16, 25, lab.Options{Delay: 10 * time.Millisecond})
	p := c.random(b, 8*mib)
	b.Compare(3, multiple, c.contender("castd", p, c.byDaemons), c.contender("chain", p, c.byChain))
}

func folder(b *bench.B) {
	c := newCluster(b, 32, 100, lab.Options{})
	p := c.folder(b, 10000)
	b.Compare(3, multiple, c.contender("castd", p, c.byDaemons), c.contender("tar-chain", p, c.byChain))
	c.reportLoad(b)
	c.byDaemons(b, p) // tar keeps only whole seconds
	b.Compare(3, multiple, bench.Contender{Name: "repeat", Run: func(t lab.T) float64 { return c.byDaemons(t, p).Seconds() / p.seconds }})
}

// files shows whether the time grows faster than the number of files.
func files(b *bench.B) {
	c := newCluster(b, 2, 0, lab.Options{SSH: true, SharedHomes: true})
	c.bySSH(b, c.random(b, 1)) // the first use
	for _, count := range []int{10000, 100000} {
		p := c.folder(b, count)
		p.seconds = float64(count) / 1e6
		fmt.Printf("  files: %d\n", count)
		b.Compare(3, "µs/file", c.contender("castd", p, c.byDaemons), c.contender("ssh", p, c.bySSH), c.contender("tar-chain", p, c.byChain))
	}
}

// sizes shows the fixed cost of a copy, and whether the rest grows faster than the file.
func sizes(b *bench.B) {
	c := newCluster(b, 2, 0, lab.Options{SSH: true, SharedHomes: true})
	c.bySSH(b, c.random(b, 1)) // the first use
	for _, size := range []int64{1024, 64 * mib, 640 * mib} {
		p := c.random(b, size)
		p.seconds = 1e-3
		fmt.Printf("  bytes: %d\n", size)
		b.Compare(3, "ms", c.contender("castd", p, c.byDaemons), c.contender("ssh", p, c.bySSH), c.contender("chain", p, c.byChain))
	}
}

func model(b *bench.B) {
	for _, size := range []int64{mib, 16 * mib, 1024 * mib} {
		path := filepath.Join(lab.TempDir(b), "data")
		lab.Must(b, os.WriteFile(path, bytes.Repeat([]byte{1}, int(size)), 0o644))
		output, err := exec.Command(lab.Build(b, "spoolkit/castd"), "--plan", "--json", "-f", path, "node[1-10000]").Output()
		lab.Must(b, err)
		var plan struct{ Seconds float64 }
		lab.Must(b, json.Unmarshal(output, &plan))
		b.Report(fmt.Sprint(size/mib, " MiB, once connected"), multiple, plan.Seconds/(float64(size)*8/1e9))
	}
}
