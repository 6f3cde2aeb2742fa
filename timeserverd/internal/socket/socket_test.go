package socket

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"spoolkit/internal/lab"
)

func TestStream(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	lab.Must(t, err)
	defer listener.Close()
	dialled, err := net.Dial("tcp", listener.Addr().String())
	lab.Must(t, err)
	accepted, err := listener.Accept()
	lab.Must(t, err)
	writer, reader := New(dialled), New(accepted)
	defer reader.Close()

	lab.Must(t, reader.SetReadDeadline(time.Now().Add(time.Millisecond)))
	if _, err := reader.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a read with nothing to read gives %v", err)
	}
	lab.Must(t, reader.SetReadDeadline(time.Time{}))

	data := bytes.Repeat([]byte("0123456"), 4<<20) // more than the kernel holds
	taken := writer.Offer(data)
	if taken == 0 || taken == len(data) {
		t.Fatalf("%d bytes of %d were taken at once", taken, len(data))
	}
	go func() {
		defer writer.Close()
		if size, err := writer.Write(data[taken:]); size != len(data)-taken || err != nil {
			t.Errorf("wrote %d bytes, %v", size, err)
		}
	}()
	if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, data) {
		t.Errorf("read %d bytes of %d, %v", len(got), len(data), err)
	}
	lab.WaitFor(t, "a write to a closed peer to fail", func() bool {
		_, err := reader.Write(data[:1])
		return err != nil
	})
}
