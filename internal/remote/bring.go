package remote

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/zeebo/blake3"
	"golang.org/x/sys/unix"

	"spoolkit/internal/hostlist"
	"spoolkit/internal/text"
)

const (
	// maxUploads is how many hosts are sent the executable at once. The others
	// look again when their turn comes, since they may share a home folder.
	maxUploads = 4
	// maxStep bounds a login, and again an upload.
	maxStep   = 2 * time.Minute
	maxStderr = 4096
)

var errSlow = errors.New("the login or the upload took over two minutes; see whether ssh hangs there")

// bringScript runs the cached executable, asking for it first if need be. Its
// arguments are the name, the hash, the machine type, then the program's own.
// It is sent as one line, which login shells of the csh family also pass on.
const bringScript = `n=$1 h=$2 m=$3; shift 3;
run() { echo; echo spoolkit run; exec "$@"; };
d=${XDG_CACHE_HOME:-$HOME/.cache}/spoolkit;
[ -x "$d/$n-$h" ] && run "$d/$n-$h" "$@";
[ "$(uname -m)" = "$m" ] || { command -v "$n" >/dev/null && run "$n" "$@";
echo "this host is $(uname -m), not $m; install $n on it" >&2; exit 69; };
mkdir -p "$d" 2>/dev/null && [ -w "$d" ] || { d=/tmp/spoolkit-$(id -u); mkdir -m 700 "$d" 2>/dev/null;
[ -h "$d" ] && d=; [ -O "$d" ] || { echo "no folder to keep $n in; make the home folder writable" >&2; exit 73; }; };
f=$d/$n-$h;
[ -x "$f" ] || { echo; echo spoolkit wait; read -r size || exit; };
[ -x "$f" ] || { find "$d" -name "$n-*" -mtime +30 -exec rm -f {} +;
t=$(mktemp "$f.XXXXXX") || exit; echo spoolkit send;
head -c "$size" | gzip -d >"$t" && chmod 700 "$t" && sync "$t" && mv -f "$t" "$f" || { rm -f "$t"; exit 74; }; };
run "$f" "$@"`

// Program is the running executable, ready to be run on other hosts. Each
// keeps it in ~/.cache/spoolkit under its hash, so it is sent only once.
type Program struct {
	// Stderr, if set, is also given what the remote processes write there.
	Stderr io.Writer

	name, hash, machine string
	packed              func() ([]byte, error)
	uploads             chan struct{}
}

// Self returns the running executable, under the name of its daemon.
func Self(name string) (*Program, error) {
	hash := blake3.New()
	var system unix.Utsname
	if err := errors.Join(copySelf(hash), unix.Uname(&system)); err != nil {
		return nil, err
	}
	return &Program{
		name:    name,
		hash:    fmt.Sprintf("%.16x", hash.Sum(nil)),
		machine: unix.ByteSliceToString(system.Machine[:]),
		uploads: make(chan struct{}, maxUploads),
		packed: sync.OnceValues(func() ([]byte, error) {
			var packed bytes.Buffer
			zip := gzip.NewWriter(&packed)
			err := errors.Join(copySelf(zip), zip.Close())
			return packed.Bytes(), err
		}),
	}, nil
}

func copySelf(to io.Writer) error {
	file, err := os.Open("/proc/self/exe") // still there after an upgrade
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}

// Process is a Program that runs on a host. Its standard input ends when
// Stdin is closed, the context ends or the connection is lost.
type Process struct {
	Stdin  io.WriteCloser
	Stdout *bufio.Reader

	cmd    *exec.Cmd
	stderr tail
}

// Start runs the program on host with args, over one connection, and returns
// once it is starting there. The caller must Wait. Options go to Command.
func (p *Program) Start(ctx context.Context, host hostlist.Host, args []string, options ...string) (*Process, error) {
	script := strings.ReplaceAll(bringScript, "\n", " ")
	line := text.Quote(append([]string{"exec", "sh", "-c", script, p.name, p.name, p.hash, p.machine}, args...)...)
	process := &Process{cmd: Command(ctx, host, line, options...)}
	process.cmd.Stderr = &process.stderr
	if p.Stderr != nil {
		process.cmd.Stderr = io.MultiWriter(&process.stderr, p.Stderr)
	}
	// In a group of its own, ssh outlives a Ctrl-C, so the caller can end in order.
	process.cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	stdin, inErr := process.cmd.StdinPipe()
	stdout, outErr := process.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := process.cmd.Start(); err != nil {
		return nil, err
	}
	process.Stdin, process.Stdout = stdin, bufio.NewReader(stdout)
	if err := p.bring(process); err != nil {
		if cause := process.Wait(); cause != nil && !errors.Is(err, errSlow) {
			return nil, cause
		}
		return nil, fmt.Errorf("cannot start %s: %w", p.name, err)
	}
	return process, nil
}

// bring answers bringScript, skipping whatever the login shell prints.
func (p *Program) bring(process *Process) error {
	limit := time.AfterFunc(maxStep, func() { _ = process.cmd.Process.Kill() })
	defer limit.Stop()
	var packed []byte
	for {
		line, err := process.Stdout.ReadSlice('\n')
		switch {
		case string(line) == "spoolkit run\n":
			return nil
		case string(line) == "spoolkit wait\n" && packed == nil:
			limit.Stop()
			if packed, err = p.packed(); err != nil {
				return err
			}
			p.uploads <- struct{}{}
			defer func() { <-p.uploads }()
			limit.Reset(maxStep)
			_, err = io.WriteString(process.Stdin, strconv.Itoa(len(packed))+"\n")
		case string(line) == "spoolkit send\n":
			_, err = process.Stdin.Write(packed)
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			if !limit.Stop() {
				return errSlow
			}
			return err
		}
	}
}

// Wait closes Stdin and waits for the process to end. A failure is told by
// the last line that ssh or the process wrote to standard error.
func (p *Process) Wait() error {
	_ = p.Stdin.Close()
	err := p.cmd.Wait()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	said := strings.TrimSpace(string(p.stderr))
	if said == "" {
		return fmt.Errorf("ssh: %w", err)
	}
	return errors.New(said[strings.LastIndexByte(said, '\n')+1:])
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	*t = append(*t, data...)
	*t = (*t)[max(0, len(*t)-maxStderr):]
	return len(data), nil
}
