package node

import (
	"cmp"
	"errors"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"spoolkit/internal/identity"
)

// stream is the pipe that carries a job's stdout or stderr. With a file in
// its place, a full disk would lose output unseen.
type stream struct {
	reader *os.File
	writer int
	buffer []byte
	copied chan struct{}
}

func (s *stream) open(user identity.User, to io.Writer) error {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	err := unix.SetNonblock(fds[0], true)
	if user.UID != os.Geteuid() {
		err = cmp.Or(err, user.Give(fds[1])) // lets the job open /dev/stderr
	}
	if s.buffer == nil {
		s.buffer = make([]byte, 64<<10)
	}
	s.reader, s.writer, s.copied = os.NewFile(uintptr(fds[0]), "output"), fds[1], make(chan struct{})
	go s.copy(fds[0], to)
	return err
}

// copy ends at the end of the pipe, or after close once it is empty: the job
// may have passed its end to a process that outlives it.
func (s *stream) copy(fd int, to io.Writer) {
	defer close(s.copied)
	const maxPipe = 1 << 20
	for left := maxPipe; left > 0; {
		count, err := s.reader.Read(s.buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			count, err = unix.Read(fd, s.buffer)
			left -= count
		}
		if err != nil || count == 0 {
			return
		}
		_, _ = to.Write(s.buffer[:count]) // the writer deals with its own failures
	}
}

func (s *stream) close() {
	if s.reader == nil {
		return
	}
	// None of these can fail on an open pipe.
	_, _ = unix.Close(s.writer), s.reader.SetReadDeadline(time.Unix(1, 0))
	<-s.copied
	_, s.reader = s.reader.Close(), nil
}
