package store

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"spoolkit/internal/lab"
	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/paxos"
)

func records(values ...string) (all []paxos.Record) {
	for _, value := range values {
		all = append(all, paxos.Record{Ballot: paxos.Ballot{Round: 1}, Value: []byte(value)})
	}
	return all
}

// change opens a store, writes to it, and returns what it held before.
func change(t testing.TB, dir string, writes ...paxos.Write) (uint64, paxos.Write) {
	t.Helper()
	s, held, err := Open(dir, "a")
	lab.Must(t, err)
	for _, w := range writes {
		lab.Must(t, s.Write(w))
	}
	s.Close()
	return s.Disk, held
}

func TestWritesAreRecovered(t *testing.T) {
	dir := t.TempDir()
	vows, base := paxos.Vows{Promised: paxos.Ballot{Round: 3}, Ceiling: 9, Chosen: 6}, &paxos.Checkpoint{Cluster: 1, Instance: 5}
	disk, _ := change(t, dir,
		paxos.Write{Checkpoint: &paxos.Checkpoint{Cluster: 1}, First: 1, Records: records("cut")},
		paxos.Write{Checkpoint: base, First: 6, Records: records("kept", "outvoted")},
		paxos.Write{Vows: vows, First: 7, Records: records("in its place")})
	want := paxos.Write{Vows: vows, Checkpoint: base, First: 6, Records: records("kept", "in its place")}
	if again, held := change(t, dir); again != disk || !reflect.DeepEqual(held, want) {
		t.Errorf("it holds %+v, want %+v", held, want)
	}
	if other, _ := change(t, t.TempDir()); other == disk {
		t.Error("two stores have one identity")
	}
	if _, _, err := Open(dir, "b"); err == nil || !strings.Contains(err.Error(), "belongs to node a") {
		t.Errorf("as another node: %v", err)
	}
}

// written returns the file that a checkpoint and two votes leave.
func written(t testing.TB, dir string) string {
	change(t, dir, paxos.Write{Checkpoint: &paxos.Checkpoint{Cluster: 1, Machine: []byte("the table")}, First: 1},
		paxos.Write{First: 1, Records: records("first vote")}, paxos.Write{First: 2, Records: records("last vote")})
	file, err := os.ReadFile(filepath.Join(dir, "paxos.db"))
	lab.Must(t, err)
	return string(file)
}

func TestDamageIsRefused(t *testing.T) {
	dir := t.TempDir()
	file := written(t, dir)
	for name, damaged := range map[string]string{
		"empty": "", "truncated": file[:4096], "zeroed": string(make([]byte, extent)),
		"checkpoint": strings.Replace(file, "table", "fable", 1), "vote": strings.Replace(file, "first", "worst", 1),
	} {
		lab.Must(t, os.WriteFile(filepath.Join(dir, "paxos.db"), []byte(damaged), 0o600))
		if _, _, err := Open(dir, "a"); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// Whichever part of the last write a crash drops, all before it stands.
func TestTornWriteIsDropped(t *testing.T) {
	file := []byte(written(t, t.TempDir()))
	start, end := 0, 0
	for body := frameAt(file, 0); body != nil; body = frameAt(file, end) {
		start, end = end, end+headSize+len(body)
	}
	for cut := start; cut <= end; cut++ {
		for _, lost := range [][2]int{{start, cut}, {cut, end}} {
			torn := slices.Clone(file)
			clear(torn[lost[0]:lost[1]])
			want := records("first vote")
			if slices.Equal(torn, file) {
				want = records("first vote", "last vote")
			}
			if got, err := parse(torn); err != nil || !reflect.DeepEqual(got.state.Records, want) {
				t.Errorf("without bytes %v it holds %+v, %v", lost, got.state, err)
			}
		}
	}
}

func TestFileGrowsAndShrinks(t *testing.T) {
	dir := t.TempDir()
	big := records(strings.Repeat("x", 2*extent))
	s, _, err := Open(dir, "a")
	lab.Must(t, err)
	lab.Must(t, s.Write(paxos.Write{Checkpoint: &paxos.Checkpoint{Cluster: 1}, First: 1}))
	lab.Must(t, s.Write(paxos.Write{First: 1, Records: big}))
	lab.Must(t, s.Write(paxos.Write{First: 2, Records: big}))
	lab.Must(t, s.Write(paxos.Write{First: 2, Records: records("small")}))
	s.stale = s.end // as after hours of serving time
	lab.Must(t, s.Write(paxos.Write{Vows: paxos.Vows{Ceiling: 7}}))
	if s.Close(); s.size != 3*extent {
		t.Errorf("it has %d bytes", s.size)
	}
	if _, held := change(t, dir); held.Ceiling != 7 || !reflect.DeepEqual(held.Records, append(big, records("small")...)) {
		t.Errorf("it holds %+v and %d records", held.Vows, len(held.Records))
	}
}

// FuzzParse frames two bodies, so that the checksums do not hide the rest.
func FuzzParse(f *testing.F) {
	f.Add(codec.Append(nil, &opening{version: version, state: paxos.Write{First: 1}}), codec.Append(nil, &paxos.Write{First: 1, Records: records("x")}))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var s Store
		var file []byte
		for _, body := range [][]byte{first, second} {
			s.frame = append(make([]byte, headSize), body...)
			s.seal()
			file, s.end = append(file, s.frame...), s.end+len(s.frame)
		}
		s.frame = file
		s.pad()
		if got, err := parse(s.frame); err == nil && (got.version != version || len(got.state.Records) > len(file)) {
			t.Errorf("it holds %+v", got)
		}
	})
}
