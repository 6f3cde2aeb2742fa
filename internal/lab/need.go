package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"
)

// T is the part of testing.TB that this package uses. Outside a test, Run
// supplies one.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Patience is how long WaitFor waits. It allows for an overloaded machine.
const Patience = 30 * time.Second

// Lacks skips the test for want of something, or fails it where CI is set.
func Lacks(t T, what string) {
	t.Helper()
	if ci := os.Getenv("CI"); ci != "" && ci != "false" {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

// NeedRoot calls Lacks unless the caller is root.
func NeedRoot(t T) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lacks(t, "root")
	}
}

// NeedProgram returns the path of a program in PATH, in /usr/sbin or where
// .ci/need unpacks some, or calls Lacks.
func NeedProgram(t T, name string) string {
	t.Helper()
	for _, candidate := range []string{name, filepath.Join("/usr/sbin", name), filepath.Join("/var/cache/spoolkit-dev/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Lacks(t, "the program "+name)
	return ""
}

// WaitFor polls until done reports true, and fails the test after Patience.
// What completes the phrase "waiting for".
func WaitFor(t T, what string, done func() bool) {
	t.Helper()
	if !Poll(Patience, done) {
		t.Fatalf("gave up waiting for %s after %v", what, Patience)
	}
}

// Poll reports whether done became true within limit.
func Poll(limit time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); {
		waited := time.Since(start)
		if waited > limit {
			return false
		}
		time.Sleep(min(time.Millisecond+waited/10, 50*time.Millisecond))
	}
	return true
}

// Must fails the test if err is not nil.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// ErrSkipped marks the result of a Run that lacked something.
var ErrSkipped = errors.New("skipped")

// Run calls f as the testing package would, then its cleanups, and returns
// what f failed or was skipped with. Logs go to standard error.
func Run(f func(T)) error {
	r := new(runner)
	call := func(f func()) {
		var wg sync.WaitGroup
		wg.Go(f) // a goroutine of its own, which Fatalf may end
		wg.Wait()
	}
	call(func() { f(r) })
	for _, cleanup := range slices.Backward(r.cleanups) {
		call(cleanup)
	}
	return r.err
}

type runner struct {
	mu       sync.Mutex
	cleanups []func()
	err      error
}

func (r *runner) Helper() {}

func (r *runner) Cleanup(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, f)
}

func (r *runner) Failed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err != nil && !errors.Is(r.err, ErrSkipped)
}

func (r *runner) Logf(format string, args ...any) {
	fmt.Fprintln(os.Stderr, fmt.Sprintf(format, args...))
}

func (r *runner) Fatalf(format string, args ...any) { r.stop(fmt.Errorf(format, args...)) }

func (r *runner) Skipf(format string, args ...any) {
	r.stop(fmt.Errorf("%w: %s", ErrSkipped, fmt.Sprintf(format, args...)))
}

func (r *runner) stop(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = errors.Join(r.err, err)
	runtime.Goexit()
}
