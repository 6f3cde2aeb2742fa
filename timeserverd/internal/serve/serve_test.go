package serve

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var moment = time.Date(2027, time.March, 14, 9, 26, 53, 0, time.UTC).UnixNano()

// converse returns the answers to input, which arrives in pieces of a size.
func converse(input string, piece int) string {
	var s session
	var out []byte
	reading := Reading{moment, moment}
	for last := false; !last; {
		size := min(piece, len(input))
		last = size == 0
		s.take([]byte(input[:size]), last)
		before := len(out)
		out, input = s.answer(out, reading, nil), input[size:]
		reading.Stamp += int64(strings.Count(string(out[before:]), "Z\n"))
	}
	return string(out)
}

func TestWords(t *testing.T) {
	for input, want := range map[string]string{
		"time\ndate\nyear\nmonth\nyday\nmday\n": "09:26:53\n2027-03-14\n2027\n3\n73\n14\n",
		"now\nnow":                              "2027-03-14T09:26:53.000000000Z\n2027-03-14T09:26:53.000000001Z\n",
		"\ufeffYear\r\n\r\n \t\n  MDAY \r":      "2027\n14\n",
		"\x1b[2J\nyear\n":                       "error: unknown word; try now, time, date, year, month, yday, mday\n2027\n",
		strings.Repeat("x", 9999) + "\nyear\n":  "error: line longer than 256 bytes\n2027\n",
	} {
		if got := converse(input, readSize); got != want {
			t.Errorf("%.40q gives %q, want %q", input, got, want)
		}
	}
}

func FuzzLines(f *testing.F) {
	f.Add("now\r\nNOW\n\nxyz\n"+strings.Repeat(" ", 300)+"date", uint8(2))
	f.Fuzz(func(t *testing.T, input string, piece uint8) {
		if whole, cut := converse(input, len(input)), converse(input, int(piece)+1); whole != cut {
			t.Errorf("whole it gives %q, and in pieces %q", whole, cut)
		}
	})
}

func FuzzSNTP(f *testing.F) {
	f.Add([]byte("\x23"+strings.Repeat("\x01", packetSize-1)), uint32(1000))
	f.Fuzz(func(t *testing.T, packet []byte, wait uint32) {
		if !isRequest(packet) {
			return
		}
		sent := string(packet[40:])
		reply(packet, moment, time.Duration(wait), wait%2 == 0)
		if isRequest(packet) || string(packet[24:32]) != sent {
			t.Errorf("the answer is %x", packet)
		}
		seconds := int64(binary.BigEndian.Uint32(packet[40:])) - eraOffset
		if known := packet[0]&unsynchronized == 0; known != (wait%2 == 0) || known && time.Unix(seconds, 0).Sub(time.Unix(0, moment)).Abs() > 3*time.Second {
			t.Errorf("the answer is %x", packet)
		}
	})
}

// Each request is held for Hold from its own arrival, and shares no trip that began before it.
func TestRequestsAreHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		s := New(t.Context(), func(ctx context.Context, _ int64) (Reading, error) {
			left := time.Now()
			select {
			case <-ctx.Done():
				return Reading{}, errors.New("no majority")
			case <-time.After(time.Until(began.Add(Hold + time.Second))):
				return Reading{Stamp: left.UnixNano()}, nil
			}
		})
		for _, after := range []time.Duration{0, time.Second / 2, 3 * time.Second / 2} {
			time.AfterFunc(after, func() {
				w := newWaiter()
				s.ask(w, 1)
				if served := after > time.Second; served != (w.err == nil) || served && w.Stamp < w.since.UnixNano() || !served && time.Since(w.since) != Hold {
					t.Errorf("the request at %v got %+v after %v", after, w, time.Since(w.since))
				}
			})
		}
		time.Sleep(3 * Hold)
	})
}

func TestConnectionsAreLimited(t *testing.T) {
	s := New(t.Context(), func(context.Context, int64) (Reading, error) { return Reading{moment, moment}, nil })
	s.slots = make(chan struct{}, 2)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go s.Lines(listener)
	for _, want := range []string{"2027\n", "2027\n", "error: more than 2 connections\n"} {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if !strings.HasPrefix(want, Refused) {
			fmt.Fprintln(conn, "year")
		}
		if got, err := bufio.NewReader(conn).ReadString('\n'); got != want {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
}
