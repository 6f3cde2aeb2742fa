package relay

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"spoolkit/castd/internal/store"
	"spoolkit/castd/internal/tree"
	"spoolkit/castd/internal/wire"
	"spoolkit/internal/clusterkey"
	"spoolkit/internal/lab"
)

// bench is a daemon on loopback. The test plays both its sender and its parent.
type bench struct {
	*testing.T
	addr, root string
	tls        *tls.Config
}

var content = []byte("the source's data")

func newBench(t *testing.T) *bench {
	config, err := wire.TLS(clusterkey.New())
	lab.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Must(t, err)
	b := &bench{t, listener.Addr().String(), t.TempDir(), config}
	server, stopped := NewServer(slog.New(slog.DiscardHandler)), make(chan struct{})
	server.Configure(config, store.Roots{b.root})
	go func() {
		server.Serve(t.Context(), listener)
		close(stopped)
	}()
	t.Cleanup(func() { <-stopped })
	return b
}

func (b *bench) newOffer() wire.Offer {
	path := b.TempDir() + "/file"
	lab.Must(b, os.WriteFile(path, content, 0o644))
	source, err := store.Scan([]string{path}, b.root)
	lab.Must(b, err)
	pass, err := wire.NewPass()
	lab.Must(b, err)
	return wire.Offer{Session: strings.ToLower(rand.Text()), Pass: pass, List: source.Encode(), Dirs: []store.Dir{{Path: []byte(b.root)}},
		Layout: wire.Layout{Chunk: tree.MinChunk, Data: source.Size}, Timeout: time.Minute}
}

func (b *bench) dial(session string, config *tls.Config) *wire.Conn {
	conn, err := wire.Dial(b.Context(), b.addr, session, config)
	lab.Must(b, err)
	b.Cleanup(func() { conn.Close() })
	lab.Must(b, conn.SetDeadline(time.Now().Add(lab.Patience)))
	return conn
}

func (b *bench) open(offer wire.Offer) (*wire.Conn, wire.Report) {
	control := b.dial("", b.tls)
	lab.Must(b, wire.Send(control, offer))
	report, err := wire.Receive[wire.Report](control)
	lab.Must(b, err)
	return control, report
}

// feed answers the host's one want.
func (b *bench) feed(offer wire.Offer, form wire.Form, sum wire.Sum, data []byte) *wire.Conn {
	config, err := offer.Pass.TLS()
	lab.Must(b, err)
	conn := b.dial(offer.Session, config)
	lab.Must(b, wire.Send(conn, wire.Hello{}))
	_, err = conn.ReceiveWant()
	lab.Must(b, err)
	chunk := wire.NewChunk(len(data))
	chunk.Set(form, sum, copy(chunk.Data(), data))
	lab.Must(b, conn.SendChunk(chunk))
	lab.Must(b, conn.Flush())
	return conn
}

// verdict gives the host the source's digest, and returns its last word.
func (b *bench) verdict(control *wire.Conn) string {
	var digest wire.Digest
	digest.Add(0, wire.Hash(content))
	lab.Must(b, wire.Send(control, wire.Order{Digest: &digest}))
	for {
		report, err := wire.Receive[wire.Report](control)
		if lab.Must(b, err); report.Done {
			return "done"
		} else if report.Error != "" {
			return report.Error
		}
	}
}

// goesOn checks that nothing was stored so far, and that a sound transfer works.
func (b *bench) goesOn() {
	if left, _ := os.ReadDir(b.root); len(left) > 0 {
		b.Errorf("the root holds %v", left)
	}
	offer := b.newOffer()
	control, _ := b.open(offer)
	b.feed(offer, wire.Plain, wire.Hash(content), content)
	verdict := b.verdict(control)
	if got, err := os.ReadFile(b.root + "/file"); verdict != "done" || !bytes.Equal(got, content) {
		b.Errorf("afterwards: %s; the copy is %q, %v", verdict, got, err)
	}
}

func TestBadOffersAreRefused(t *testing.T) {
	b := newBench(t)
	for want, spoil := range map[string]func(*wire.Offer){
		"outside the daemon's roots": func(o *wire.Offer) { o.Dirs[0].Path = []byte(b.root + "/..") },
		"not an absolute path":       func(o *wire.Offer) { o.Dirs[0].Path = []byte("here") },
		"past a limit":               func(o *wire.Offer) { o.Layout.Chunk = 0 },
		"names a path outside":       func(o *wire.Offer) { o.List = bytes.Replace(o.List, []byte("file"), []byte("../f"), 1) },
	} {
		offer := b.newOffer()
		spoil(&offer)
		control, report := b.open(offer)
		if report.Error == "" {
			report.Error = b.verdict(control)
		}
		if !strings.Contains(report.Error, want) {
			t.Errorf("got %q, want %q", report.Error, want)
		}
	}
	b.goesOn()
}

func TestBadLinksAreRefused(t *testing.T) {
	b := newBench(t)
	stranger, err := wire.TLS(clusterkey.New())
	lab.Must(t, err)
	stranger.VerifyConnection = nil // so that it is the daemon that refuses
	for name, c := range map[string]struct {
		config *tls.Config
		sent   string
	}{
		"a wrong key":        {stranger, "\x00\x00\x00\x02{}"},
		"an oversized frame": {b.tls, "\xff\xff\xff\xff"},
		"no message":         {b.tls, "\x00\x00\x00\x01?"},
	} {
		conn, err := tls.Dial("tcp", b.addr, c.config)
		lab.Must(t, err)
		_, _ = io.WriteString(conn, c.sent)
		if answer, _ := io.ReadAll(conn); len(answer) > 0 {
			t.Errorf("%s was answered with %q", name, answer)
		}
		conn.Close()
	}
	b.goesOn()
}

func TestAPassGivesNoRightToSend(t *testing.T) {
	b := newBench(t)
	offer := b.newOffer()
	b.open(offer)
	config, err := offer.Pass.TLS()
	lab.Must(t, err)
	config.VerifyConnection = nil
	conn := b.dial("", config)
	_ = wire.Send(conn, b.newOffer())
	if report, err := wire.Receive[wire.Report](conn); err == nil {
		t.Errorf("answered with %+v", report)
	}
}

func TestADamagedChunkIsAskedForAgain(t *testing.T) {
	b := newBench(t)
	offer, sum := b.newOffer(), wire.Hash(content)
	control, _ := b.open(offer)
	for form, data := range map[wire.Form][]byte{
		wire.Same:   nil,
		wire.Plain:  bytes.ToUpper(content),
		wire.Packed: encoder().EncodeAll(make([]byte, 8<<20), nil),
	} {
		if _, err := b.feed(offer, form, sum, data).ReceiveWant(); err != io.EOF {
			t.Errorf("form %d: the feed ended with %v", form, err)
		}
	}
	b.feed(offer, wire.Packed, sum, encoder().EncodeAll(content, nil))
	if verdict := b.verdict(control); verdict != "done" {
		t.Error(verdict)
	}
}

func TestAParentCannotChangeTheData(t *testing.T) {
	b := newBench(t)
	offer, other := b.newOffer(), bytes.ToUpper(content)
	control, _ := b.open(offer)
	b.feed(offer, wire.Plain, wire.Hash(other), other)
	if verdict := b.verdict(control); !strings.Contains(verdict, "does not match the source") {
		t.Error(verdict)
	}
	b.goesOn()
}

func TestPackingStopsWhereItDoesNotPay(t *testing.T) { synctest.Test(t, testPacking) }

// Here packing takes no time, and so only a pause makes it a small share.
func testPacking(t *testing.T) {
	random := make([]byte, tree.MaxChunk)
	_, _ = rand.Read(random)
	half := append(make([]byte, tree.MaxChunk/2), random[:tree.MaxChunk/2]...)
	packed := func(data []byte, idle bool, pause time.Duration) (count int) {
		var p packer
		for range 100 {
			time.Sleep(pause)
			chunk := wire.NewChunk(len(data))
			copy(chunk.Data(), data)
			if p.pack(chunk, func() bool { return idle }); chunk.Form() == wire.Packed {
				count++
			}
			if chunk, err := unpack(chunk); err != nil || !bytes.Equal(chunk.Data(), data) {
				t.Fatalf("a chunk came back changed: %v", err)
			}
		}
		return count
	}
	if slow, fast, noise := packed(half, false, 0), packed(half, true, 0), packed(random, false, 0); slow != 100 || fast != maxStarved || noise != 0 {
		t.Errorf("packed %d for a slow link, %d for a fast one, and %d of random data", slow, fast, noise)
	}
	if count := packed(half, true, time.Millisecond); count != 100 {
		t.Errorf("packed %d for a link that waits for something else", count)
	}
}

func TestTheShelfKeepsAChunkUntilItsChildrenHaveIt(t *testing.T) {
	s := newShelf(wire.Layout{Chunk: 1, Data: 10})
	s.expect([tree.Lanes]int{2, 0})
	s.offer(0, wire.NewChunk(1))
	s.offer(1, wire.NewChunk(1))
	s.store(0, wire.Sum{7})
	for _, inMemory := range []bool{true, true, false} {
		if chunk, sum, err := s.take(t.Context(), 0); err != nil || (chunk != nil) != inMemory || !inMemory && sum != (wire.Sum{7}) {
			t.Errorf("got %v, %v, %v", chunk, sum, err)
		}
	}
	ended, end := context.WithCancel(t.Context())
	end()
	if _, _, err := s.take(ended, 1); err == nil {
		t.Error("a lane with no children kept a chunk")
	}
}
