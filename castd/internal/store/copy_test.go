package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"spoolkit/internal/lab"
)

func init() { _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true") }

const chunk = 5000 // so that chunks straddle files, pages and holes

var past = time.Unix(1e9, 123)

// transfer does what a session does, with no network.
type transfer struct {
	*Target
	t      rapid.TB
	source *Source
	sent   int // chunks
}

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func begin(t rapid.TB, host, out string, paths ...string) *transfer {
	t.Helper()
	source, err := Scan(paths, out)
	must(t, err)
	target, err := Open(nil, source.Dirs, host)
	must(t, err)
	must(t, target.Load(source.Encode(), source.Size))
	return &transfer{Target: target, t: t, source: source}
}

// fill stores the data up to a limit: the odd chunks, then the even.
func (x *transfer) fill(limit int64) error {
	reader, cursor := x.source.Reader(), x.Cursor()
	defer reader.Close()
	defer cursor.Close()
	for _, first := range []int64{chunk, 0} {
		for at := first; at < min(limit, x.Size); at += 2 * chunk {
			data := make([]byte, min(chunk, x.Size-at))
			held := bytes.Clone(data)
			must(x.t, reader.Read(data, at))
			guessed, err := cursor.Guess(held, at)
			if err == nil && (!guessed || !bytes.Equal(held, data)) {
				x.sent++
				err = cursor.Write(data, at)
			}
			if err != nil {
				return err
			}
			if must(x.t, cursor.Read(held, at)); !bytes.Equal(held, data) {
				x.t.Fatalf("the chunk at %d would be passed on wrong", at)
			}
		}
	}
	return nil
}

func (x *transfer) finish() error {
	defer x.Close(false)
	if err := x.fill(x.Size); err != nil {
		return err
	} else if disturbed, err := x.Disturbed(); disturbed || err != nil {
		return errors.Join(errors.New("disturbed"), err)
	}
	return x.Commit(context.Background())
}

// snapshot describes everything below a folder.
func snapshot(t rapid.TB, top string) map[string]string {
	found := map[string]string{}
	must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		must(t, err)
		info, err := entry.Info()
		target, _ := os.Readlink(path)
		var data []byte
		if entry.Type().IsRegular() {
			data, err = os.ReadFile(path)
		}
		found[strings.TrimPrefix(path, top)] = fmt.Sprintf("%v %d %s %.6x", info.Mode(), info.ModTime().UnixNano(), target, sha256.Sum256(data))
		return err
	}))
	return found
}

// grow fills a folder at random, from so few choices that two often nearly agree.
func grow(t *rapid.T, dir string, depth int) {
	must(t, os.MkdirAll(dir, 0o755))
	for _, name := range []string{"a", "b c", "\xff\n"} {
		path := filepath.Join(dir, name)
		switch rapid.IntRange(0, 3).Draw(t, "kind") {
		case 1:
			must(t, os.Symlink(rapid.SampledFrom([]string{"a", "../nowhere"}).Draw(t, "target"), path))
		case 2, 3:
			growFile(t, path)
		}
	}
	if depth > 0 && rapid.Bool().Draw(t, "deeper") {
		grow(t, dir+"/sub", depth-1)
	}
	must(t, os.Chmod(dir, rapid.SampledFrom([]fs.FileMode{0o755, 0o700}).Draw(t, "mode")))
}

func growFile(t *rapid.T, path string) {
	const block = 8192
	file, err := os.Create(path)
	must(t, err)
	defer file.Close()
	size := rapid.SampledFrom([]int64{0, 1, 2 * block, 3*block + 1}).Draw(t, "size")
	for at := int64(0); at < size; at += block {
		if fill := rapid.IntRange(-1, 2).Draw(t, "fill"); fill >= 0 { // else a hole
			_, err := file.WriteAt(bytes.Repeat([]byte{byte(fill)}, block), at)
			must(t, err)
		}
	}
	must(t, errors.Join(file.Truncate(size), file.Chmod(rapid.SampledFrom([]fs.FileMode{0o644, 0o555}).Draw(t, "mode")),
		os.Chtimes(path, past, rapid.SampledFrom([]time.Time{past, past.Add(1)}).Draw(t, "time"))))
}

func TestACopyIsExactWhateverWasThere(t *testing.T) {
	scratch := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(scratch, "")
		must(t, err)
		for _, name := range []string{"new", "earlier", "out"} {
			grow(t, filepath.Join(dir, name, "top"), 2)
		}
		want := snapshot(t, dir+"/out/top")
		broken := begin(t, "host", dir+"/out", dir+rapid.SampledFrom([]string{"/earlier/top", "/new/top"}).Draw(t, "interrupted"))
		must(t, broken.fill(rapid.Int64Range(0, broken.Size).Draw(t, "at")))
		broken.Close(true)

		must(t, begin(t, "host", dir+"/out", dir+"/new/top").finish())
		maps.Copy(want, snapshot(t, dir+"/new/top")) // what only the destination had stays
		if got := snapshot(t, dir+"/out/top"); !maps.Equal(got, want) {
			t.Fatalf("got %q\nwant %q", got, want)
		}
		repeat := begin(t, "host", dir+"/out", dir+"/new/top")
		if must(t, repeat.finish()); repeat.sent > 0 {
			t.Fatalf("a repeat needed %d chunks", repeat.sent)
		}
	})
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	lab.Must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644), os.Chtimes(path, past, past)))
	return path
}

func expect(t *testing.T, path, content string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != content {
		t.Errorf("%s holds %.20q, %v; want %.20q", path, got, err, content)
	}
	if stages, _ := filepath.Glob(filepath.Dir(path) + "/.castd*"); stages != nil {
		t.Errorf("left behind: %v", stages)
	}
}
