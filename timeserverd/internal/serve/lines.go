package serve

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"spoolkit/internal/text"
	"spoolkit/timeserverd/internal/socket"
)

// Limits on the line protocol.
const (
	MaxLine        = 256
	MaxConnections = 4096
	// writeLimit is how long a client may leave its answers unread.
	writeLimit = time.Minute
	readSize   = 4096
)

// Refused begins the line that answers a request with a refusal.
const Refused = "error: "

// Words are the requests, in the order of the constants below.
var Words = []string{"now", "time", "date", "year", "month", "yday", "mday"}

type word int

const (
	now word = iota
	timeOfDay
	date
	year
	month
	yearDay
	monthDay
	unknown word = -1
	tooLong word = -2
)

// Lines speaks the line protocol with all who connect, until the listener is
// closed. It returns when the last connection has closed too.
func (s *Server) Lines(listener net.Listener) {
	var all sync.WaitGroup
	defer all.Wait()
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, perhaps
			continue
		}
		select {
		case s.slots <- struct{}{}:
			all.Go(func() {
				defer context.AfterFunc(s.ctx, func() { conn.Close() })()
				s.converse(socket.New(conn))
				conn.Close()
				<-s.slots
			})
		default:
			fmt.Fprintf(conn, "%smore than %d connections\n", Refused, cap(s.slots))
			conn.Close()
		}
	}
}

// converse answers all the lines that each read brings with one write.
func (s *Server) converse(conn net.Conn) {
	var (
		talk     session
		in       = make([]byte, readSize)
		out      []byte
		w        = newWaiter()
		extended time.Time
	)
	for {
		size, readErr := conn.Read(in)
		talk.take(in[:size], readErr == io.EOF)
		if stamps, needsTime := talk.needs(); needsTime {
			s.ask(w, stamps)
		}
		if out = talk.answer(out[:0], w.Reading, w.err); len(out) > 0 {
			if time.Since(extended) > writeLimit/2 {
				extended = time.Now()
				_ = conn.SetWriteDeadline(extended.Add(writeLimit)) // fails only once closed
			}
			if _, err := conn.Write(out); err != nil {
				return
			}
		}
		if readErr != nil {
			return
		} else if cap(out) > 16*readSize {
			out = nil
		}
	}
}

// session turns a connection's bytes into words, and words into answers.
type session struct {
	partial  []byte // a line whose end has not come
	skipping bool   // the rest of one that was too long
	words    []word
}

// take adds the lines in data to the words that await an answer. A line ends
// at LF or CR, and a blank one is no request.
func (s *session) take(data []byte, last bool) {
	for len(data) > 0 || last && len(s.partial) > 0 {
		end := bytes.IndexAny(data, "\r\n")
		ended := end >= 0 || last
		if end < 0 {
			end = len(data)
		}
		switch {
		case s.skipping:
		case len(s.partial)+end > MaxLine:
			s.words, s.partial, s.skipping = append(s.words, tooLong), s.partial[:0], true
		default:
			s.partial = append(s.partial, data[:end]...)
		}
		if data = data[min(end+1, len(data)):]; ended {
			s.parse(s.partial)
			s.partial, s.skipping = s.partial[:0], false
		}
	}
}

func (s *session) parse(line []byte) {
	if len(line) == 0 {
		return
	}
	i := slices.IndexFunc(Words, func(w string) bool { return w == string(line) })
	if i < 0 {
		typed := strings.ToLower(strings.TrimSpace(text.Decode(line)))
		if i = slices.Index(Words, typed); typed == "" {
			return
		}
	}
	s.words = append(s.words, word(i))
}

// needs returns how many stamps the words need, and whether they need the time.
func (s *session) needs() (stamps int64, timed bool) {
	for _, w := range s.words {
		if timed = timed || w >= now; w == now {
			stamps++
		}
	}
	return max(stamps, 1), timed // the agreed time comes with a stamp
}

// answer appends a line for each word, and forgets the words.
func (s *session) answer(out []byte, reading Reading, err error) []byte {
	clock := time.Unix(0, reading.Clock).UTC()
	for _, w := range s.words {
		switch {
		case w == unknown:
			out = append(out, Refused+"unknown word; try "+strings.Join(Words, ", ")...)
		case w == tooLong:
			out = fmt.Appendf(out, "%sline longer than %d bytes", Refused, MaxLine)
		case err != nil:
			out = append(out, Refused+text.Printable(err.Error())...)
		case w == now:
			out = appendStamp(out, reading.Stamp)
			reading.Stamp++
		case w == timeOfDay:
			out = clock.AppendFormat(out, time.TimeOnly)
		case w == date:
			out = clock.AppendFormat(out, time.DateOnly)
		default:
			number := [...]int{year: clock.Year(), month: int(clock.Month()), yearDay: clock.YearDay(), monthDay: clock.Day()}[w]
			out = strconv.AppendInt(out, int64(number), 10)
		}
		out = append(out, '\n')
	}
	s.words = s.words[:0]
	return out
}

// appendStamp writes RFC 3339 with all nine decimals, so that stamps sort as
// text. The time package is quick only for its own RFC 3339 layouts.
func appendStamp(out []byte, stamp int64) []byte {
	t := time.Unix(0, stamp).UTC()
	out = t.AppendFormat(out, time.RFC3339)
	dot := len(out) - 1
	out = strconv.AppendInt(out[:dot], 1e9+int64(t.Nanosecond()), 10)
	out[dot] = '.'
	return append(out, 'Z')
}
