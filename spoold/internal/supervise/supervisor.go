package supervise

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"math"
	"net"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"spoolkit/internal/durable"
	"spoolkit/spoold/internal/launch"
	"spoolkit/spoold/internal/node"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/step"
	"spoolkit/spoold/internal/wire"
)

const (
	programName = "spoold-supervisor"
	retryEvery  = 200 * time.Millisecond
	// keepLinks is how long ssh connections wait for the same user's next job.
	keepLinks = node.IdleSilence / 2
	// keepSpare is how long an unused working directory does.
	keepSpare = 50 * time.Millisecond
)

// supervisor is the state of a supervisor process, all owned by one goroutine.
type supervisor struct {
	path    string // of its files, less the suffix
	calls   chan call
	daemon  *wire.Conn[message] // nil while there is none
	signals chan os.Signal
	leaving bool // a signal came

	events  chan event
	local   *node.Node
	spare   *outbox.Site // the last job's, if its working directory is kept
	plain   bool
	siteEnv []string
	links   map[string]*link       // by host
	hashes  map[string]hash        // by program
	needs   map[string]launch.Need // by hash
}

// call is a message from the daemon, or with none, a change of daemon.
type call struct {
	message *message
	daemon  *wire.Conn[message]
}

// Main runs a supervisor and exits, if the program was called as one.
func Main() {
	if os.Args[0] != programName || len(os.Args) != 2 {
		return
	}
	if err := serve(os.Args[1]); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", programName, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(path string) error {
	shed()
	runtime.GOMAXPROCS(1) // its goroutines take turns; waking threads for them costs more than they do
	inherited := os.NewFile(3, "listener")
	listener, err := net.FileListener(inherited)
	if err != nil {
		return err
	}
	_ = inherited.Close() // the listener has its own descriptor
	s := &supervisor{path: path, calls: make(chan call, 16), signals: make(chan os.Signal, 1), events: make(chan event, 64),
		plain: launch.Plain(), siteEnv: launch.SiteEnv(), links: map[string]*link{}, hashes: map[string]hash{}, needs: map[string]launch.Need{}}
	cgroup, _ := os.Readlink(path + cgroupSuffix)
	if s.local, err = node.New(cgroup, func(m node.Message) { s.events <- event{Message: m} }); err != nil {
		return err
	}
	defer s.local.Close()
	signal.Notify(s.signals, syscall.SIGTERM, syscall.SIGINT)
	go s.listen(listener)
	if last, retired := s.work(); !retired {
		s.bequeath(last)
	}
	return nil
}

// shed drops what jobs must not inherit from whoever started the daemon.
func shed() {
	_ = os.WriteFile("/proc/self/comm", []byte(programName), 0)      // for ps, which would say "exe"
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) // before Linux 5.11, only ours are marked
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if os.Geteuid() != 0 && unix.Capget(&header, &sets[0]) == nil && sets != [2]unix.CapUserData{} {
		clear(sets[:])
		if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0); errno != 0 {
			panic("cannot drop capabilities: " + errno.Error())
		}
	}
}

// listen reads one daemon after another, each to its end. An order from a
// daemon that has died is therefore seen before its successor is.
func (s *supervisor) listen(listener net.Listener) {
	for {
		socket, err := listener.Accept()
		if err != nil {
			time.Sleep(retryEvery)
			continue
		}
		conn := wire.New[message](socket, socket)
		s.calls <- call{daemon: conn}
		for m, err := conn.Receive(); err == nil; m, err = conn.Receive() {
			s.calls <- call{message: &m}
		}
		conn.Close()
		s.calls <- call{}
	}
}

// work runs orders until there is no daemon to give them.
func (s *supervisor) work() (last Outcome, retired bool) {
	defer s.dropSpare()
	idle, pause := time.NewTimer(keepLinks), time.NewTimer(keepSpare)
	for !s.leaving {
		select {
		case c := <-s.calls:
			switch {
			case c.message == nil:
				s.daemon = c.daemon
			case c.message.Retire:
				return last, true
			case c.message.Order != nil:
				step.Reached("ordered")
				last = s.run(c.message.Order)
				step.Reached("collected")
				if s.daemon != nil && !s.leaving {
					s.daemon.Send(message{Outcome: &last})
				}
				idle.Reset(keepLinks)
				pause.Reset(keepSpare)
			}
			if s.daemon == nil {
				return last, false
			}
		case e := <-s.events:
			s.note(e)
		case <-pause.C:
			s.dropSpare()
		case <-idle.C:
			s.dropLinks(func(*link) bool { return true })
		case <-s.signals:
			s.leaving = true
		}
	}
	return last, false
}

// bequeath writes the will, however long the disk stays full.
func (s *supervisor) bequeath(last Outcome) {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(will{willVersion, last}); err != nil {
		panic(err)
	}
	for {
		if err := durable.WriteFile(s.path+willSuffix, data.Bytes(), 0o600); err == nil || os.IsNotExist(err) {
			return
		}
		time.Sleep(retryEvery)
	}
}

var stoppedBySignal = outbox.Verdict{State: outbox.Interrupted, Reason: "its supervisor was told to stop, as at a shutdown"}
