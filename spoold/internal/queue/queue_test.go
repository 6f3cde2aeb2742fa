package queue

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"spoolkit/internal/lab"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/outbox"
)

func accept(t *testing.T, q *Queue, name string, args ...string) *Job {
	j := &Job{ID: q.LastID + 1, Name: folder.Name(name), Owner: &Owner{User: "ada"}, Submitted: time.Now()}
	j.Pack(job.Spec{Program: "pi", Args: args})
	q.Apply(Change{Accept: j})
	lab.Must(t, q.Commit())
	return j
}

func names(q *Queue) (all string) {
	for j := range q.Jobs() {
		all += string(j.Name)
	}
	return all
}

// threeJobs returns a journal, and where its last frame begins and ends.
func threeJobs(t *testing.T) (data []byte, begin, end int) {
	dir := t.TempDir()
	q, err := Open(dir)
	lab.Must(t, err)
	accept(t, q, "a")
	accept(t, q, "b")
	begin = int(q.journal.end)
	accept(t, q, "c")
	data, err = os.ReadFile(dir + "/journal")
	lab.Must(t, err)
	return data[:q.journal.end+64], begin, int(q.journal.end)
}

func reopen(t *testing.T, dir string, data []byte) (*Queue, error) {
	lab.Must(t, os.WriteFile(dir+"/journal", data, 0o600))
	q, err := Open(dir)
	if err == nil {
		t.Cleanup(func() { q.journal.file.Close() })
	}
	return q, err
}

func TestTornLastWriteIsDropped(t *testing.T) {
	data, begin, end := threeJobs(t)
	dir := t.TempDir()
	for cut := begin + 1; cut < end; cut += 7 {
		for _, torn := range [][]byte{
			data[:cut],
			slices.Concat(data[:cut], make([]byte, len(data)-cut)),
			slices.Concat(data[:begin], make([]byte, cut-begin), data[cut:]),
		} {
			q, err := reopen(t, dir, torn)
			if err != nil || names(q) != "ab" {
				t.Fatalf("cut at %d: %v", cut, err)
			}
			accept(t, q, "d")
			if q, err = Open(dir); err != nil || names(q) != "abd" {
				t.Fatalf("after a cut at %d: %v", cut, err)
			}
			lab.Must(t, q.Close())
		}
	}
}

func TestDamageIsReported(t *testing.T) {
	data, begin, end := threeJobs(t)
	dir := t.TempDir()
	for at := range end {
		// A changed length in the last frame looks like a write that was cut short.
		if data[at] == '\n' || at >= begin && at < begin+headerSize {
			continue
		}
		damaged := slices.Clone(data)
		damaged[at] ^= 0x04
		if q, err := reopen(t, dir, damaged); err == nil && names(q) != "abc" {
			t.Fatalf("byte %d: the queue is %q, with no error", at, names(q))
		}
	}
	if _, err := reopen(t, dir, bytes.Replace(data, []byte("journal 1"), []byte("journal 2"), 1)); err == nil || !strings.Contains(err.Error(), "later version") {
		t.Fatal(err)
	}
}

func TestJournalStaysSmallAndIDsAreNotReused(t *testing.T) {
	dir := t.TempDir()
	q, err := Open(dir)
	lab.Must(t, err)
	accept(t, q, "kept\xff")
	q.Apply(Change{Drain: &Drain{"node1", true}})
	for range 100 {
		j := accept(t, q, "gone", strings.Repeat("x", 100_000))
		q.Apply(Change{End: &Ending{ID: j.ID, Whole: true, Files: Files{Stem: "stem"}}})
		q.Apply(Change{Settle: &Settle{Endings: []string{"stem"}, Jobs: []uint64{j.ID}}})
		lab.Must(t, q.Commit())
		if q.Compact(); q.journal.end > 2*slack {
			t.Fatalf("the journal has %d bytes", q.journal.end)
		}
	}
	lab.Must(t, q.journal.replace(q.snapshot))
	lab.Must(t, q.Close())
	if q, err = Open(dir); err != nil || names(q) != "kept\xff" || q.LastID != 101 || !q.Drained["node1"] || q.Open != 1 {
		t.Fatalf("%v: %+v", err, q)
	}
}

// What a release has stored, every later one must read.
func TestVersion1(t *testing.T) {
	const body = `{"accept":{"id":7,"name":"a%FF","owner":{"uid":1501,"gid":1501,"user":"ada","as":1501,"shared":true},"at":"2027-01-04T10:00:00Z",` +
		`"spec":{"prog":"pi","args":["{n}"],"sweep":[{"name":"n","list":["1","2","3"]}]},"points":3,"timeout":60000000000}}
{"start":{"id":7,"work":"/w","stem":"7-A","by":"S","shares":[{"Host":"node1","Ranks":1,"Slots":1}],"at":"2027-01-04T10:00:01Z","clock":5}}
{"end":{"id":7,"work":"/w","stem":"7-A","record":{"id":7,"state":"failed","exit":3,"seconds":2},"stdout":"aGk=","started":true}}
{"start":{"id":7,"point":1,"work":"/w","stem":"7-B","by":"S","shares":[{"Host":"node1","Ranks":1,"Slots":1}],"at":"2027-01-04T10:00:03Z","clock":7}}
`
	q, err := reopen(t, t.TempDir(), append([]byte("spoold journal 1\n"), frame([]byte(body))...))
	lab.Must(t, err)
	j := q.Newest(Space{User: "ada"}, "a\xff")
	if j.Timeout != time.Minute || j.Spec().Point(2).Args[0] != "3" || j.Progress.Rows[0] != (Row{2, 4, 2}) ||
		j.Runs()[1].Shares[0].Host != "node1" || !j.Waits(2) || string(q.Endings()[0].Stdout) != "hi" {
		t.Fatalf("%+v", j)
	}
}

func TestHistoryIsBoundedAndSurvivesATornLine(t *testing.T) {
	h := HistoryIn(t.TempDir())
	add := func(id uint64, size int) {
		lab.Must(t, h.Append([]Entry{{Record: outbox.Record{ID: id, Command: strings.Repeat("x", size)}, File: "a"}}))
	}
	for id := range uint64(maxVolumes + 2) {
		add(id+1, volumeSize)
	}
	add(100, 1)
	volumes, err := h.volumes()
	lab.Must(t, err)
	lab.Must(t, os.Truncate(volumes[len(volumes)-1], 20))
	add(101, 1)
	add(101, 1)
	var ids []uint64
	for entry := range h.Search(WithName("a")) {
		if ids = append(ids, entry.ID); len(ids) == 2 {
			break
		}
	}
	if len(volumes) != maxVolumes || !slices.Equal(ids, []uint64{101, maxVolumes + 2}) {
		t.Fatalf("%d volumes, and ids %v", len(volumes), ids)
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(slices.Concat(frame([]byte("{}\n")), frame(nil), []byte("#0000")))
	f.Fuzz(func(t *testing.T, rest []byte) {
		data, length := append([]byte(firstLine), rest...), len(firstLine)
		end, torn, err := readFrames(data, func(body []byte) error { length += headerSize + len(body); return nil })
		if end != length || err == nil && !torn && len(bytes.Trim(data[end:], "\x00")) > 0 {
			t.Fatalf("it ended at %d of %d, after frames of %d bytes", end, len(data), length)
		}
	})
}
