package serve

import (
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"time"
)

// The numbers of RFC 4330.
const (
	packetSize     = 48
	modeClient     = 3
	modeServer     = 4
	unsynchronized = 3 << 6
	eraOffset      = 2_208_988_800 // seconds from 1900 to 1970
)

const (
	// stratum is that of an undisciplined clock, so any real source is preferred.
	stratum   = 10
	precision = 256 - 15 // 2⁻¹⁵ s, in two's complement
	// sntpWorkers is how many requests can share a trip to the leader.
	sntpWorkers = 64
)

// SNTP answers time requests until conn is closed. It answers nothing else,
// and no answer is longer than its request.
func (s *Server) SNTP(conn *net.UDPConn) {
	var all sync.WaitGroup
	for range sntpWorkers {
		all.Go(func() {
			w, packet := newWaiter(), make([]byte, packetSize)
			for {
				size, from, err := conn.ReadFromUDPAddrPort(packet)
				if errors.Is(err, net.ErrClosed) {
					return
				} else if err == nil && isRequest(packet[:size]) {
					s.ask(w, 1)
					reply(packet, w.Clock, time.Since(w.since), w.err == nil)
					_, _ = conn.WriteToUDPAddrPort(packet, from) // the client asks again
				}
			}
		})
	}
	all.Wait()
}

func isRequest(packet []byte) bool {
	return len(packet) == packetSize && packet[0]&7 == modeClient && packet[0]>>3&7 >= 1 && packet[0]>>3&7 <= 4
}

// reply turns a request into its answer. The clock was read at some moment of
// a wait: it is taken for the middle, and half the wait is owned as error.
func reply(packet []byte, clock int64, wait time.Duration, known bool) {
	copy(packet[24:32], packet[40:48]) // the client's transmit time, as our origin
	clear(packet[4:24])
	clear(packet[32:])
	packet[0], packet[1], packet[3] = packet[0]&0x38|modeServer, stratum, precision
	if !known {
		packet[0], packet[1] = packet[0]|unsynchronized, 0
		copy(packet[12:], "INIT")
		return
	}
	binary.BigEndian.PutUint32(packet[8:], uint32(wait/2<<16/time.Second)+1)
	copy(packet[12:], []byte{127, 127, 1, 1}) // by custom, a local clock
	putTime(packet[16:], clock-int64(wait/2))
	putTime(packet[32:], clock-int64(wait/2))
	putTime(packet[40:], clock+int64(wait/2))
}

func putTime(field []byte, nanoseconds int64) {
	binary.BigEndian.PutUint32(field, uint32(nanoseconds/1e9+eraOffset))
	binary.BigEndian.PutUint32(field[4:], uint32(nanoseconds%1e9<<32/1e9))
}
