package store

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"spoolkit/internal/lab"
	"spoolkit/timeserverd/internal/paxos"
)

func records(values ...string) (all []paxos.Record) {
	for _, value := range values {
		all = append(all, paxos.Record{Ballot: paxos.Ballot{Round: 1}, Value: []byte(value)})
	}
	return all
}

// change opens a store, writes to it, and returns what it held before.
func change(t *testing.T, dir string, writes ...paxos.Write) (uint64, paxos.Write) {
	t.Helper()
	s, held, err := Open(dir, "a")
	lab.Must(t, err)
	for _, w := range writes {
		lab.Must(t, s.Write(w))
	}
	lab.Must(t, s.Close())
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

func TestDamageIsRefused(t *testing.T) {
	base := paxos.Write{Checkpoint: &paxos.Checkpoint{Cluster: 1, Machine: []byte("the table")}, First: 1, Records: records("x")}
	for name, damage := range map[string]func(string) string{
		"truncated": func(file string) string { return file[:3*os.Getpagesize()] },
		"altered":   func(file string) string { return strings.ReplaceAll(file, "the table", "the fable") },
	} {
		dir := t.TempDir()
		change(t, dir, base)
		file, err := os.ReadFile(filepath.Join(dir, "paxos.db"))
		lab.Must(t, err)
		lab.Must(t, os.WriteFile(filepath.Join(dir, "paxos.db"), []byte(damage(string(file))), 0o600))
		if _, _, err := Open(dir, "a"); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
