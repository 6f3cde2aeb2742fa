package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"spoolkit/internal/lab"
)

var tenChunks = strings.Repeat("x", 10*chunk)

func TestOnlyWhatIsLackingIsNeeded(t *testing.T) {
	dir := t.TempDir()
	source := write(t, dir+"/file", tenChunks)
	broken := begin(t, "host", dir+"/out", source)
	lab.Must(t, broken.fill(7*chunk))
	broken.Close(true)
	for _, step := range []struct {
		what, content string
		chunks        int
	}{
		{"resuming", tenChunks, 3},
		{"a change that keeps size and time", "y" + tenChunks[1:], 1},
		{"growing", "y" + tenChunks, 1},
		{"shrinking", "y", 0},
	} {
		x := begin(t, "host", dir+"/out", write(t, source, step.content))
		if lab.Must(t, x.finish()); x.sent != step.chunks {
			t.Errorf("%s needed %d chunks", step.what, x.sent)
		}
		expect(t, dir+"/out/file", step.content)
	}
}

func TestAnAbandonedStageGoesThoughNothingIsLacking(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/out/file", "right")
	broken := begin(t, "host", dir+"/out", write(t, dir+"/file", "abandoned"))
	lab.Must(t, broken.fill(chunk))
	broken.Close(true)
	lab.Must(t, begin(t, "host", dir+"/out", write(t, dir+"/file", "right")).finish())
	expect(t, dir+"/out/file", "right")
}

func TestDotDotAfterALinkIsTakenAsTheKernelTakesIt(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/file", "beside the link")
	write(t, dir+"/far/file", "beside its target")
	lab.Must(t, errors.Join(os.Mkdir(dir+"/far/work", 0o755), os.Symlink("far/work", dir+"/link")))
	t.Chdir(dir + "/link")
	lab.Must(t, begin(t, "host", "../out", "../file").finish())
	expect(t, dir+"/far/out/file", "beside its target")
}

func TestHolesStayAndSetuidGoes(t *testing.T) {
	dir := t.TempDir()
	source := write(t, dir+"/file", "head")
	lab.Must(t, errors.Join(os.Truncate(source, 1<<40), os.Chmod(source, 0o751|fs.ModeSetuid|fs.ModeSetgid)))
	lab.Must(t, begin(t, "host", dir+"/out", source).finish())
	var stat unix.Stat_t
	lab.Must(t, unix.Stat(dir+"/out/file", &stat))
	if stat.Size != 1<<40 || stat.Blocks > 1024 || stat.Mode&0o7777 != 0o751 {
		t.Errorf("size %d, %d blocks, mode %o", stat.Size, stat.Blocks, stat.Mode)
	}
}

func TestASourceIsNotCopiedOntoItself(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/top/file", tenChunks)
	lab.Must(t, errors.Join(os.Symlink("top/file", dir+"/link"), os.Chmod(dir+"/top/file", 0o755|fs.ModeSetuid)))
	source, err := Scan([]string{dir + "/top/file"}, "")
	lab.Must(t, err)
	before := fmt.Sprint(snapshot(t, dir))
	lab.Must(t, begin(t, "host", "", dir+"/top", dir+"/link").finish())
	if after := fmt.Sprint(snapshot(t, dir)); after != before || source.Check() != nil {
		t.Errorf("before: %s\nafter: %s", before, after)
	}
}

func TestAChangedSourceIsNoticed(t *testing.T) {
	path := write(t, t.TempDir()+"/file", "old")
	source, err := Scan([]string{path}, "")
	lab.Must(t, err)
	lab.WaitFor(t, "the change to show, though size and time are kept", func() bool {
		write(t, path, "new")
		return errors.Is(source.Check(), ErrChanged)
	})
	reader := source.Reader()
	defer reader.Close()
	if err := reader.Read(make([]byte, 3), 0); !errors.Is(err, ErrChanged) {
		t.Errorf("reading gives %v", err)
	}
}

func TestAFileNeverReplacesAFolder(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/out/name/precious", "kept")
	if err := begin(t, "host", dir+"/out", write(t, dir+"/name", "file")).finish(); err == nil || !strings.Contains(err.Error(), "in the way") {
		t.Errorf("got %v", err)
	}
	expect(t, dir+"/out/name/precious", "kept")
}

func TestLinksAtTheDestinationAreReplacedNotFollowed(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/top/sub/file", "new")
	write(t, dir+"/top/file", "new")
	write(t, dir+"/outside/file", "kept")
	lab.Must(t, errors.Join(os.MkdirAll(dir+"/out/top", 0o755),
		os.Symlink(dir+"/outside", dir+"/out/top/sub"), os.Symlink(dir+"/outside/file", dir+"/out/top/file")))
	lab.Must(t, begin(t, "host", dir+"/out", dir+"/top").finish())
	expect(t, dir+"/outside/file", "kept")
	expect(t, dir+"/out/top/sub/file", "new")
	expect(t, dir+"/out/top/file", "new")
}

func TestRootsConfine(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/root/in/file", "")
	write(t, dir+"/root2/file", "")
	lab.Must(t, errors.Join(os.Symlink(dir+"/root2", dir+"/root/away"), os.Symlink("in", dir+"/root/near"),
		os.Symlink(dir+"/made", dir+"/root/dangling"), os.Symlink("root", dir+"/alias")))
	before := fmt.Sprint(len(snapshot(t, dir)))
	for path, allowed := range map[string]bool{"/root": true, "/root/new/er": true, "/root/near": true, "/alias/in": true,
		"": false, "/root2": false, "/root/../root2": false, "/root/away": false, "/root/away/new": false, "/root/dangling": false} {
		target, err := Open(Roots{dir + "/root"}, []Dir{{Path: []byte(dir + path)}}, "host")
		if err == nil {
			target.Close(false)
		}
		if (err == nil) != allowed {
			t.Errorf("%q: %v", path, err)
		}
	}
	if after := snapshot(t, dir); fmt.Sprint(len(after)) != before {
		t.Errorf("something was left: %q", after)
	}
}

func TestAHostNoticesThatASharerReplacedItsFile(t *testing.T) {
	dir := t.TempDir()
	source := write(t, dir+"/file", tenChunks)
	early, slow := begin(t, "early", dir+"/out", source), begin(t, "slow", dir+"/out", source)
	lab.Must(t, errors.Join(slow.fill(chunk), early.finish()))
	late := begin(t, "late", dir+"/out", source)
	lab.Must(t, errors.Join(late.fill(late.Size), slow.finish()))
	for _, want := range []bool{true, false} {
		if disturbed, err := late.Disturbed(); disturbed != want || err != nil {
			t.Errorf("disturbed: %v, %v", disturbed, err)
		}
	}
	lab.Must(t, os.WriteFile(dir+"/out/file", []byte("something else"), 0o644))
	if err := late.finish(); !errors.Is(err, ErrChanged) {
		t.Errorf("after a real change: %v", err)
	}
}

// withoutSync calls f on a thread where every sync fails, as on a broken disk.
func withoutSync(f func() error) error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_FSYNC, Jt: 1},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_SYNCFS, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EIO)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // and so it ends with this goroutine
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if _, _, errno := syscall.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
			result <- errno
			return
		}
		result <- f()
	}()
	return <-result
}

func TestNothingIsPlacedBeforeItIsSynced(t *testing.T) {
	for _, files := range []int{1, 2 * fewEntries} {
		dir := t.TempDir()
		for i := range files {
			write(t, fmt.Sprint(dir, "/top/", i), "newer")
		}
		write(t, dir+"/out/top/0", "old")
		if err := withoutSync(begin(t, "host", dir+"/out", dir+"/top").finish); !errors.Is(err, unix.EIO) {
			t.Errorf("%d files: got %v", files, err)
		}
		expect(t, dir+"/out/top/0", "old")
		lab.Must(t, begin(t, "host", dir+"/out", dir+"/top").finish())
		expect(t, fmt.Sprint(dir, "/out/top/", files-1), "newer")
	}
}
