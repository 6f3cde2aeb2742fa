package queue

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"spoolkit/internal/durable"
	"spoolkit/spoold/internal/step"
)

const (
	magic      = "spoold journal "
	firstLine  = magic + "1\n"
	headerSize = len("#00000000 00000000\n")
	// reserve is how far ahead the file is filled with zeros. On a full disk,
	// that is the room in which running jobs can still end or be cancelled.
	reserve = 256 << 10
)

// journal is the file of frames.
type journal struct {
	path   string
	file   *os.File
	end    int64 // of the last frame
	filled int64 // with zeros, up to here
	// renamed is set while the file's name may not be durable.
	renamed bool
}

func frame(body []byte) []byte {
	return append(fmt.Appendf(make([]byte, 0, headerSize+len(body)), "#%08x %08x\n", len(body), crc32.ChecksumIEEE(body)), body...)
}

// unframe returns the body of the frame that data starts with. Without one,
// it returns as much as the frame claims.
func unframe(data []byte) (body []byte, ok bool) {
	if len(data) < headerSize || data[0] != '#' {
		return nil, false
	}
	length, errLength := strconv.ParseUint(string(data[1:9]), 16, 31)
	sum, errSum := strconv.ParseUint(string(data[10:18]), 16, 32)
	body = data[headerSize:min(len(data), headerSize+int(length))]
	return body, errLength == nil && errSum == nil && len(body) == int(length) && crc32.ChecksumIEEE(body) == uint32(sum)
}

// readFrames gives each frame's body to use, and returns where the last ends.
func readFrames(data []byte, use func(body []byte) error) (end int, torn bool, err error) {
	if !bytes.HasPrefix(data, []byte(firstLine)) {
		if bytes.HasPrefix(data, []byte(magic)) {
			return 0, false, errors.New("written by a later version of spoold; run that one")
		}
		return 0, false, errDamaged(0)
	}
	for end = len(firstLine); ; {
		body, ok := unframe(data[end:])
		if !ok {
			break
		}
		if err := use(body); err != nil {
			return end, false, fmt.Errorf("%w (%w)", errDamaged(end), err)
		}
		end += headerSize + len(body)
	}
	rest := bytes.TrimRight(data[end:], "\x00")
	if len(rest) == 0 {
		return end, false, nil
	}
	for i := 1; i < len(rest); i++ {
		if rest[i] == '#' && (rest[i-1] == '\n' || rest[i-1] == 0) {
			if _, ok := unframe(rest[i:]); ok {
				return end, false, errDamaged(end)
			}
		}
	}
	if body, _ := unframe(data[end:]); len(rest) >= headerSize+len(body) && end+headerSize+len(body) < len(data) && !bytes.Contains(rest, []byte{0}) {
		return end, false, errDamaged(end)
	}
	return end, true, nil
}

func errDamaged(offset int) error {
	return fmt.Errorf("damaged at byte %d; see RECOVERY in spoold(8)", offset)
}

func openJournal(path string, use func(body []byte) error) (*journal, error) {
	j := &journal{path: path}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, os.ErrNotExist) {
		return j, j.replace(func(io.Writer) error { return nil })
	} else if err != nil {
		return nil, err
	}
	j.file = file
	if err := j.load(use); err != nil {
		return nil, cmp.Or(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return j, nil
}

// load maps the file, so that reading it leaves no garbage of its size.
func (j *journal) load(use func(body []byte) error) error {
	info, err := j.file.Stat()
	if err != nil {
		return err
	} else if info.Size() == 0 {
		return errDamaged(0)
	}
	data, err := unix.Mmap(int(j.file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	end, torn, err := readFrames(data, use)
	if err := cmp.Or(err, unix.Munmap(data)); err != nil {
		return err
	}
	if j.end, j.filled = int64(end), info.Size(); torn {
		slog.Warn("dropping a write that a crash cut short; nothing depended on it", "file", j.path, "at", end)
		j.filled, err = j.end, j.file.Truncate(j.end)
	}
	// A daemon that was killed may have written a frame and not synced it.
	return cmp.Or(err, j.file.Sync(), durable.SyncDir(filepath.Dir(j.path)))
}

// append may be called again after a failure, with the same body or a longer
// one. It writes all of it again, since a failed sync may have dropped pages.
func (j *journal) append(body []byte) error {
	if j.renamed {
		if err := durable.SyncDir(filepath.Dir(j.path)); err != nil {
			return err
		}
		j.renamed = false
	}
	data := frame(body)
	end := j.end + int64(len(data))
	if j.filled = max(j.filled, end); j.filled-end < reserve/2 {
		count, _ := j.file.WriteAt(make([]byte, reserve), j.filled) // the frame may fit though this does not
		j.filled += int64(count)
	}
	if _, err := j.file.WriteAt(data, j.end); err != nil {
		return err
	}
	step.Reached("written")
	if err := unix.Fdatasync(int(j.file.Fd())); err != nil {
		return &os.PathError{Op: "sync", Path: j.path, Err: err}
	}
	j.end = end
	return nil
}

// replace swaps in a new journal, of the frames that write gives.
func (j *journal) replace(write func(io.Writer) error) error {
	file, err := os.OpenFile(j.path+".new", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(firstLine)
	if err == nil {
		err = write(file)
	}
	if err == nil { // an empty frame, so that no fault in those before can pass as torn
		_, err = file.Write(frame(nil))
	}
	end, unknown := file.Seek(0, io.SeekCurrent)
	if err = cmp.Or(err, unknown, file.Sync()); err == nil {
		step.Reached("compacted")
		err = os.Rename(file.Name(), j.path)
	}
	if err != nil {
		return cmp.Or(err, file.Close(), os.Remove(file.Name()))
	}
	if j.file != nil {
		_ = j.file.Close() // all of it was synced
	}
	j.file, j.end, j.filled, j.renamed = file, end, end, true
	return nil
}
