package lab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Many kernels lack netem, so a link with delay is two TAP devices, between
// which this process carries the frames.
const (
	maxFrame    = 1 << 17 // above the largest that segmentation offload makes
	maxInFlight = 1 << 14 // frames on one link
)

// SetDelay changes how long the host's frames take to reach the switch. The
// lab must have been made with a Delay.
func (h *Host) SetDelay(delay time.Duration) {
	if h.lab.options.Delay == 0 {
		h.lab.t.Fatalf("SetDelay needs a lab with Options.Delay")
	}
	h.delay.Store(int64(delay))
}

func (h *Host) wireSlowly() {
	t := h.lab.t
	var carriers sync.WaitGroup
	t.Cleanup(carriers.Wait)
	near, far := openTAP(t, h.net, "eth0"), openTAP(t, h.lab.net, h.port())
	carriers.Go(func() { carry(near, far, func() time.Duration { return time.Duration(h.delay.Load()) }) })
	carriers.Go(func() { carry(far, near, func() time.Duration { return 0 }) })
}

func openTAP(t T, ns *os.File, name string) (tap *os.File) {
	err := inNetwork(ns, func() error {
		request, err := unix.NewIfreq(name)
		if err != nil {
			return err
		}
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
		err = errors.Join(
			unix.IoctlIfreq(fd, unix.TUNSETIFF, request),
			unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4))
		tap = os.NewFile(uintptr(fd), name)
		t.Cleanup(func() { tap.Close() })
		return err
	})
	if err != nil {
		Lacks(t, fmt.Sprintf("TAP devices (%v)", err))
	}
	return tap
}

// carry copies frames, each after a delay, until from is closed.
func carry(from, to *os.File, delay func() time.Duration) {
	type frame struct {
		data []byte
		due  time.Time
	}
	wire := make(chan frame, maxInFlight)
	go func() {
		defer close(wire)
		buffer := make([]byte, maxFrame)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			wire <- frame{bytes.Clone(buffer[:n]), time.Now().Add(delay())}
		}
	}()
	for f := range wire {
		time.Sleep(time.Until(f.due))
		_, _ = to.Write(f.data) // a link may lose frames
	}
}
