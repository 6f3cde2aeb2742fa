package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/zeebo/blake3"

	"spoolkit/internal/bench"
	"spoolkit/internal/lab"
)

const (
	mib  = 1 << 20
	port = 7447
	user = "ada"
)

// cluster is a sender and its receivers, each of which runs a castd daemon.
type cluster struct {
	*lab.Lab
	sender    *lab.Host
	receivers []*lab.Host
	mbits     int
	castd     string
	key       string
	hosts     string    // a file that lists the receivers
	dest      string    // a folder of each host's own
	load      []float64 // of each run by the daemons
}

// newCluster shapes every link to mbits, unless that is 0.
func newCluster(t lab.T, receivers, mbits int, options lab.Options) *cluster {
	options.Hosts = receivers + 1
	l := lab.New(t, options)
	c := &cluster{Lab: l, sender: l.Hosts[0], receivers: l.Hosts[1:], mbits: mbits, castd: lab.Build(t, "spoolkit/castd"),
		key: l.Dir + "/key", hosts: l.Dir + "/hosts", dest: l.Memory}
	if mbits > 0 {
		l.Shape(mbits)
	}
	c.sender.Run("root", c.castd, "keygen", c.key)
	lab.Must(t, os.Chown(c.key, lab.Users[user], -1))
	lab.Must(t, os.WriteFile(c.hosts, []byte(strings.Join(l.Names()[1:], "\n")), 0o644))
	for _, h := range c.receivers {
		c.serve(h)
	}
	return c
}

func (c *cluster) serve(h *lab.Host) {
	h.Start(user, c.castd, "serve", "--key", c.key, "--root", c.Memory, "--root", c.Disk)
	h.WaitForPort(port)
}

// payload is a file or folder to send, and the time that one link needs for it.
type payload struct {
	path    string
	size    int64
	seconds float64 // f/d
}

func (c *cluster) payload(path string, size int64) payload {
	return payload{path, size, float64(size) * 8 / (float64(c.mbits) * 1e6)}
}

func (c *cluster) write(t lab.T, name string, content io.Reader) payload {
	file, err := os.Create(filepath.Join(c.Dir, name))
	lab.Must(t, err)
	defer file.Close()
	size, err := io.Copy(file, content)
	lab.Must(t, err)
	lab.Must(t, file.Sync())
	return c.payload(file.Name(), size)
}

func (c *cluster) random(t lab.T, size int64) payload {
	return c.write(t, "random", io.LimitReader(rand.NewChaCha8([32]byte{1}), size))
}

func (c *cluster) folder(t lab.T, files int) payload {
	random, content := rand.NewChaCha8([32]byte{3}), make([]byte, 4096)
	p := c.payload(fmt.Sprint(c.Dir, "/folder", files), int64(files*len(content)))
	for i := range files {
		dir := fmt.Sprintf("%s/%02d", p.path, i/100)
		_, _ = random.Read(content) // it never fails
		lab.Must(t, os.MkdirAll(dir, 0o755))
		lab.Must(t, os.WriteFile(fmt.Sprintf("%s/file%d", dir, i), content, 0o644))
	}
	return p
}

func (c *cluster) copyOf(p payload) string { return filepath.Join(c.dest, filepath.Base(p.path)) }

// fingerprint hashes a file, or the files of a folder.
func fingerprint(t lab.T, top string) []byte {
	hash, buffer := blake3.New(), make([]byte, mib)
	lab.Must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		fmt.Fprintln(hash, strings.TrimPrefix(path, top))
		_, err = io.CopyBuffer(hash, struct{ io.Reader }{file}, buffer)
		return err
	}))
	return hash.Sum(nil)
}

func (c *cluster) verify(t lab.T, p payload, hosts []*lab.Host) {
	want := fingerprint(t, p.path)
	for _, h := range hosts {
		if !bytes.Equal(fingerprint(t, h.Path(c.copyOf(p))), want) {
			t.Fatalf("%s holds a wrong copy", h.Name)
		}
	}
}

func (c *cluster) erase(t lab.T, p payload) {
	for _, h := range c.receivers {
		lab.Must(t, os.RemoveAll(h.Path(c.copyOf(p))))
	}
}

// contender times send on empty hosts, as a multiple of f/d, and checks every copy.
func (c *cluster) contender(name string, p payload, send func(lab.T, payload) time.Duration) bench.Contender {
	return bench.Contender{Name: name, Run: func(t lab.T) float64 {
		c.erase(t, p)
		took := send(t, p)
		c.verify(t, p, c.receivers)
		return took.Seconds() / p.seconds
	}}
}

// timed runs a command that must succeed.
func timed(t lab.T, cmd *lab.Cmd) time.Duration {
	began := time.Now()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Args, err, output)
	}
	return time.Since(began)
}

func (c *cluster) command(p payload, flags ...string) *lab.Cmd {
	return c.sender.Command(user, c.castd, append(flags, "-f", p.path, "-o", c.dest, c.hosts)...)
}

// ticks returns the machine's processor time so far: at work, and in all.
func ticks(t lab.T) (working, all float64) {
	stat, err := os.ReadFile("/proc/stat")
	lab.Must(t, err)
	var user, nice, system, idle, wait, irq, softIRQ float64
	_, err = fmt.Sscanf(string(stat), "cpu %g %g %g %g %g %g %g", &user, &nice, &system, &idle, &wait, &irq, &softIRQ)
	lab.Must(t, err)
	working = user + nice + system + irq + softIRQ
	return working, working + idle + wait
}

// reportLoad tells whether the processors, which all hosts share, were the limit.
func (c *cluster) reportLoad(b *bench.B) { b.Report("processors busy during castd", "%", c.load...) }

func (c *cluster) byDaemons(t lab.T, p payload) time.Duration {
	wasWorking, wasAll := ticks(t)
	defer func() {
		working, all := ticks(t)
		c.load = append(c.load, 100*(working-wasWorking)/(all-wasAll))
	}()
	return timed(t, c.command(p, "--key", c.key))
}

func (c *cluster) bySSH(t lab.T, p payload) time.Duration { return timed(t, c.command(p, "--ssh")) }

// allBut returns how long the command took to finish every host but one. A
// host's own figure leaves out the command's start and end, so they are added.
func (c *cluster) allBut(t lab.T, p payload, odd *lab.Host) time.Duration {
	began := time.Now()
	output, _ := c.command(p, "--key", c.key, "--json").Output() // the verdicts tell
	whole := time.Since(began).Seconds()
	var verdicts []struct {
		Host    string
		OK      bool
		Seconds float64
	}
	lab.Must(t, json.Unmarshal(output, &verdicts))
	var others, all float64
	for _, v := range verdicts {
		if all = max(all, v.Seconds); v.Host != odd.Name {
			others = max(others, v.Seconds)
			c.verify(t, p, []*lab.Host{c.Host(v.Host)})
		}
	}
	return time.Duration((others + whole - all) * float64(time.Second))
}
