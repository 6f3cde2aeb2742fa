package wire

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"flag"
	"net"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"spoolkit/castd/internal/store"
	"spoolkit/castd/internal/tree"
	"spoolkit/internal/lab"
)

func init() { _, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true") }

// loop returns a Conn that reads what it writes, after what it is given.
func loop(input []byte) *Conn {
	return &Conn{socket: &socket{}, stream: bytes.NewBuffer(bytes.Clone(input))}
}

func frame(body string) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func TestChunksCoverTheTransfer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.Int64Range(0, 1<<20)
		l := Layout{rapid.IntRange(tree.MinChunk, tree.MaxChunk).Draw(t, "chunk"), size.Draw(t, "list"), size.Draw(t, "data")}
		var covered [2]int64
		var total tree.Progress
		for index := range l.Count() {
			part := min(index/max(l.ListChunks(), 1), 1)
			if l.List == 0 {
				part = 1
			}
			at, length := l.Span(index)
			if at != covered[part] || length < 1 || length > l.Chunk {
				t.Fatalf("chunk %d is %d bytes at %d", index, length, at)
			}
			covered[part] += int64(length)
			total[index%tree.Lanes]++
		}
		if covered != [2]int64{l.List, l.Data} || total != l.Total() {
			t.Fatalf("covered %v in %v chunks", covered, total)
		}
	})
}

func TestMessagesSurviveTheTrip(t *testing.T) {
	c := loop(nil)
	order := Order{Feeds: []Feed{{"a:1", "s", Hello{1, 7}}}, Digest: &Digest{Hash(nil), {1}}, End: Suspend}
	offer := Offer{Dirs: []store.Dir{{Path: []byte("/not\xffutf-8")}}}
	want := Want{First: 5, Guesses: []Sum{{}, {2}, {}, {}}}
	lab.Must(t, Send(c, order))
	lab.Must(t, Send(c, offer))
	lab.Must(t, c.SendWant(want))
	if got, err := Receive[Order](c); err != nil || !reflect.DeepEqual(got, order) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := Receive[Offer](c); err != nil || !reflect.DeepEqual(got, offer) {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err := c.ReceiveWant(); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAnOversizedFrameIsRefusedUnread(t *testing.T) {
	header := []byte{0x7f, 0, 0, 0}
	_, messageErr := Receive[Offer](loop(header))
	_, wantErr := loop(header).ReceiveWant()
	_, chunkErr := loop(header).ReceiveChunk()
	for _, err := range []error{messageErr, wantErr, chunkErr} {
		if err == nil || !strings.Contains(err.Error(), "past the limit") {
			t.Errorf("got %v", err)
		}
	}
}

func TestADigestDependsOnOrderAndLane(t *testing.T) {
	seen := map[Digest]bool{}
	for _, steps := range [][][2]int{{}, {{0, 1}}, {{1, 1}}, {{0, 1}, {0, 2}}, {{0, 2}, {0, 1}}, {{0, 1}, {0, 1}}} {
		var digest Digest
		for _, step := range steps {
			digest.Add(step[0], Sum{byte(step[1])})
		}
		if seen[digest] {
			t.Errorf("%v repeats a digest", steps)
		}
		seen[digest] = true
	}
}

// connect reports whether a feed opens and carries a message, and whether it resumed a session.
func connect(t *testing.T, parent, child Pass) (open, resumed bool) {
	client, err := parent.TLS()
	lab.Must(t, err)
	server, err := child.TLS()
	lab.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Must(t, err)
	defer listener.Close()
	dialled := make(chan struct{})
	go func() {
		defer close(dialled)
		if c, err := Dial(t.Context(), listener.Addr().String(), "feed", client); err == nil {
			defer c.Close()
			_ = Send(c, Hello{Epoch: 9})
			_, _ = c.ReceiveWant() // until the child closes
		}
	}()
	defer func() { <-dialled }()
	socket, err := listener.Accept()
	lab.Must(t, err)
	c, err := Accept(t.Context(), socket, server)
	if err != nil {
		return false, false
	}
	defer c.Close()
	hello, err := Receive[Hello](c)
	return err == nil && hello.Epoch == 9 && c.Session == "feed", c.stream.(*tls.Conn).ConnectionState().DidResume
}

func TestOnlyThePassAdmits(t *testing.T) {
	pass, err := NewPass()
	lab.Must(t, err)
	other, err := NewPass()
	lab.Must(t, err)
	keyAlone := Pass{Key: pass.Key}
	for name, c := range map[string]struct {
		parent, child Pass
		open, resumed bool
	}{
		"the same":                   {pass, pass, true, true},
		"the parent has no session":  {keyAlone, pass, true, false},
		"the child has no session":   {pass, keyAlone, true, false},
		"another transfer's":         {other, pass, false, false},
		"another key and no session": {Pass{Key: other.Key}, pass, false, false},
	} {
		if open, resumed := connect(t, c.parent, c.child); open != c.open || resumed != c.resumed {
			t.Errorf("%s: open %v, resumed %v", name, open, resumed)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(frame(`{"Session":"s","Layout":{"Chunk":16384,"List":1},"Digest":["00",""]}`))
	f.Add(frame("\x00\x00\x00\x00\x00\x00\x00\x03\x02" + strings.Repeat("s", sumSize)))
	f.Add(frame("\x01" + strings.Repeat("s", sumSize) + "data"))
	f.Fuzz(func(t *testing.T, input []byte) {
		_, _ = Receive[Order](loop(input))
		if offer, err := Receive[Offer](loop(input)); err == nil && offer.Check() == nil && offer.Layout.Count() < 1 {
			t.Errorf("accepted an offer of nothing: %+v", offer)
		}
		c := loop(nil)
		if want, err := loop(input).ReceiveWant(); err == nil {
			lab.Must(t, c.SendWant(want))
			if again, err := c.ReceiveWant(); err != nil || !reflect.DeepEqual(again, want) || want.First < 0 {
				t.Errorf("%v came back as %v, %v", want, again, err)
			}
		}
		if chunk, err := loop(input).ReceiveChunk(); err == nil {
			lab.Must(t, c.SendChunk(chunk))
			if !bytes.HasPrefix(input, c.stream.(*bytes.Buffer).Bytes()) || len(chunk.Data()) > tree.MaxChunk {
				t.Error("a chunk changed in passing")
			}
		}
	})
}
