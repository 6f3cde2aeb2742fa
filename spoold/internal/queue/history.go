package queue

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"spoolkit/internal/durable"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/outbox"
)

const (
	volumePrefix = "v1-"
	volumeSize   = 1 << 20
	maxVolumes   = 64
)

// Entry is a job that has ended. Its Record comes first in JSON, so that
// lines can be found by their id without being parsed.
type Entry struct {
	outbox.Record
	File       folder.Name     `json:"file"` // the name, byte for byte
	Owner      Owner           `json:"owner"`
	Packed     json.RawMessage `json:"spec,omitempty"`
	Superseded bool            `json:"superseded,omitempty"`
}

// Entry returns the entry of a job that has ended.
func (j *Job) Entry() Entry { return Entry{*j.Final, j.Name, *j.Owner, j.Packed, j.Superseded} }

// Job returns what is left of the job.
func (e *Entry) Job() *Job {
	return &Job{ID: e.ID, Name: e.File, Owner: &e.Owner, Submitted: e.Submitted, Packed: e.Packed, Points: e.Points,
		Superseded: e.Superseded, Final: &e.Record, Published: true}
}

// History is the folder of entries. It may be read during an Append.
type History string

// HistoryIn returns the history in a state folder.
func HistoryIn(state string) History { return History(filepath.Join(state, "history")) }

func (h History) volumes() ([]string, error) {
	entries, err := os.ReadDir(string(h))
	var paths []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), volumePrefix) {
			paths = append(paths, filepath.Join(string(h), entry.Name()))
		}
	}
	return paths, folder.Absent(err)
}

// Append adds entries durably, and drops the oldest volumes.
func (h History) Append(entries []Entry) error {
	for len(entries) > 0 {
		volumes, err := h.volumes()
		if err = cmp.Or(err, durable.MkdirAll(string(h), 0o700)); err != nil {
			return err
		}
		path, number := "", 0
		if len(volumes) > 0 {
			path = volumes[len(volumes)-1]
			number, _ = strconv.Atoi(strings.TrimPrefix(filepath.Base(path), volumePrefix))
		}
		if info, err := os.Stat(path); err != nil || info.Size() >= volumeSize {
			path = filepath.Join(string(h), fmt.Sprintf("%s%010d", volumePrefix, number+1))
			for _, old := range volumes[:max(0, len(volumes)+1-maxVolumes)] {
				_ = os.Remove(old) // the next volume tries again
			}
		}
		var lines []byte
		for len(entries) > 0 && len(lines) < volumeSize {
			lines, entries = append(append(lines, encode(&entries[0])...), '\n'), entries[1:]
		}
		if err := appendLines(path, lines); err != nil {
			return err
		}
	}
	return nil
}

// appendLines writes over whatever a crash left of a last line.
func appendLines(path string, lines []byte) error {
	old, err := os.ReadFile(path)
	if folder.Absent(err) != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	end := int64(bytes.LastIndexByte(old, '\n') + 1)
	if err = file.Truncate(end); err == nil {
		_, err = file.WriteAt(lines, end)
	}
	if err = cmp.Or(err, file.Sync(), file.Close()); err == nil && end == 0 {
		err = durable.SyncDir(filepath.Dir(path))
	}
	return err
}

// WithID is the clue for Search that finds an id.
func WithID(id uint64) string { return `{"id":` + strconv.FormatUint(id, 10) + `,` }

// WithName is the clue for Search that finds a name.
func WithName(name folder.Name) string { return `"file":` + string(encode(name)) + `,` }

// Search yields the entries whose lines hold a clue, the last to end first.
func (h History) Search(clue string) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		volumes, err := h.volumes()
		seen := map[uint64]bool{} // a crash may have had an entry written twice
		for _, path := range slices.Backward(volumes) {
			data, unread := os.ReadFile(path)
			if err = cmp.Or(err, folder.Absent(unread)); !bytes.Contains(data, []byte(clue)) {
				continue
			}
			for _, line := range slices.Backward(slices.Collect(bytes.Lines(data))) {
				if !bytes.HasSuffix(line, []byte("\n")) || !bytes.Contains(line, []byte(clue)) {
					continue
				}
				var entry Entry
				if damaged := json.Unmarshal(line, &entry); damaged != nil {
					slog.Warn("a line of history is damaged", "file", path, "error", damaged)
				} else if !seen[entry.ID] {
					if seen[entry.ID] = true; !yield(&entry) {
						return
					}
				}
			}
		}
		if err != nil {
			slog.Warn("cannot read all of the history", "error", err)
		}
	}
}
