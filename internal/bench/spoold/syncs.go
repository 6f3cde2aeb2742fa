package main

import (
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// disk counts the sync calls of a process and its descendants, and makes them
// slow. A seccomp filter stops each call until we let it go on, and costs
// other calls nothing. As on a real disk, one flush runs at a time, and serves
// every call that was waiting when it began.
type disk struct {
	flush time.Duration
	syncs atomic.Int64
}

// attach puts the calling thread, and so what it starts, on the disk.
func (d *disk) attach() error {
	calls := []uint32{unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNCFS, unix.SYS_SYNC, unix.SYS_MSYNC}
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}} // the call's number
	for i, call := range calls {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: call, Jt: uint8(len(calls) - i)})
	}
	filter = append(filter,
		unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return os.NewSyscallError("seccomp", errno)
	}
	go d.serve(listener)
	return nil
}

// serve answers the stopped calls until no process has the filter.
func (d *disk) serve(listener uintptr) {
	defer unix.Close(int(listener))
	for {
		var waiting []uint64
		for timeout := -1; ; timeout = 0 {
			poll := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
			if n, _ := unix.Poll(poll, timeout); n <= 0 {
				break
			} else if poll[0].Revents&unix.POLLIN == 0 {
				return
			}
			var call [10]uint64 // a struct seccomp_notif, which starts with its id
			if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&call))); errno == 0 {
				waiting = append(waiting, call[0])
			}
		}
		for rest := unix.NsecToTimespec(int64(d.flush)); d.flush > 0 && unix.Nanosleep(&rest, &rest) != nil; {
			continue // time.Sleep would add up to a millisecond
		}
		for _, id := range waiting {
			reply := struct {
				id, value    uint64
				errno, flags uint32
			}{id: id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
			// This fails for a call that a signal interrupted, and which is made again.
			if _, _, errno := unix.Syscall(unix.SYS_IOCTL, listener, unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&reply))); errno == 0 {
				d.syncs.Add(1)
			}
		}
	}
}
