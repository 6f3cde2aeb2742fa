package main

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"spoolkit/internal/service"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/control"
	"spoolkit/spoold/internal/folder"
)

func (s *spool) tailCommand() *cobra.Command {
	var follow bool
	var lines int
	request := control.Request{Op: "tail"}
	cmd := &cobra.Command{
		Use:   "tail [-f] JOB",
		Short: "Print what a job has written so far",
		Args:  cobra.ExactArgs(1),
		RunE:  func(_ *cobra.Command, jobs []string) error { return s.tail(request, jobs[0], lines, follow) },
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the job ends")
	cmd.Flags().IntVarP(&lines, "lines", "n", 0, "begin with only the last `count` lines")
	cmd.Flags().IntVar(&request.Point, "point", 0, "the `number` of a point in a sweep")
	return cmd
}

// tail copies a job's two streams to ours. A file stays open while it is
// renamed into OUT, so nothing is missed or repeated at the job's end.
func (s *spool) tail(request control.Request, job string, lines int, follow bool) error {
	var files [2]*os.File
	var started time.Time
	for call := s.call; ; call, lines = s.callAgain, 0 {
		response, err := call(request, job)
		if err != nil {
			return err
		}
		record := response.Records[0]
		ended := !record.Ended.IsZero()
		rerun := !record.Started.IsZero() && !record.Started.Equal(started)
		job, started = strconv.FormatUint(record.ID, 10), cmp.Or(record.Started, started)
		for i, path := range response.Paths {
			if files[i] == nil || rerun {
				if files[i], err = openAt(string(path), ended && i == 1, lines); folder.Absent(err) != nil {
					return service.WithStatus(service.NoInput, err)
				}
			}
			if files[i] != nil {
				if err := pass(files[i], []*os.File{os.Stdout, os.Stderr}[i]); err != nil {
					return service.WithStatus(service.IOError, err)
				}
			}
		}
		if ended || !follow {
			return nil
		}
		time.Sleep(askEvery)
	}
}

// openAt opens a file at its last lines, or with 0 at its first. It skips the
// head of a log.
func openAt(path string, isLog bool, lines int) (*os.File, error) {
	file, info, err := folder.OpenPlain(path)
	if err != nil {
		return nil, err
	}
	var start int64
	for head := bufio.NewReader(file); isLog; {
		line, err := head.ReadString('\n')
		start, isLog = start+int64(len(line)), err == nil && line != "\n"
	}
	block := make([]byte, 64<<10)
	for end := info.Size() - 1; lines > 0 && end > start; {
		from := max(start, end-int64(len(block)))
		count, _ := file.ReadAt(block[:end-from], from) // the copy that follows meets any fault
		if last := bytes.LastIndexByte(block[:count], '\n'); last < 0 {
			end = from
		} else if end, lines = from+int64(last), lines-1; lines == 0 {
			start = end + 1
		}
	}
	_, err = file.Seek(start, io.SeekStart)
	return file, err
}

// pass copies to the end of the file. An administrator may be reading a user's
// job, so what goes to a terminal cannot steer it.
func pass(from, to *os.File) error {
	if !term.IsTerminal(int(to.Fd())) {
		_, err := io.Copy(to, from)
		return err
	}
	words := regexp.MustCompile(`[^\t\r\n]+`)
	for in := bufio.NewReaderSize(from, 64<<10); ; {
		chunk, unread := in.ReadSlice('\n')
		if _, err := to.WriteString(words.ReplaceAllStringFunc(string(chunk), text.Printable)); err != nil || errors.Is(unread, io.EOF) {
			return err
		} else if unread != nil && !errors.Is(unread, bufio.ErrBufferFull) {
			return unread
		}
	}
}
