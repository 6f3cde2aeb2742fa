package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"spoolkit/internal/service"
	"spoolkit/internal/text"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/wire"
)

const (
	maxRequest = 2 * text.MaxFile
	talkLimit  = 10 * time.Second
	// maxCalls bounds one user's open calls, most of which are waits.
	maxCalls = 1024
	// maxBusy bounds how many of them are being read or worked on.
	maxBusy = 32
)

// Caller is the other end of a call.
type Caller struct {
	UID  int
	conn *net.UnixConn
	rest func()
}

// Await is for a handler that will now wait long. The context ends when the
// caller hangs up.
func (c Caller) Await(ctx context.Context) context.Context {
	c.rest()
	ctx, hangUp := context.WithCancel(ctx)
	go func() {
		defer hangUp()
		_, _ = io.Copy(io.Discard, c.conn) // ends when either side closes
	}()
	return ctx
}

// Handler answers a request. If its context ends first, no answer is sent.
type Handler func(context.Context, Caller, *Request) (Response, error)

// Listen makes the socket, open to its owner alone.
func Listen(state string) (*net.UnixListener, error) {
	dir, err := folder.Open(state)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := dir.Remove(SocketName); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: dir.Short(SocketName)})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	return listener, os.Chmod(dir.Join(SocketName), 0o600)
}

// allowance is one user's share of the server.
type allowance struct{ calls, busy chan struct{} }

// Serve answers calls until ctx ends.
func Serve(ctx context.Context, listener *net.UnixListener, handle Handler) {
	var calls sync.WaitGroup
	defer calls.Wait()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	users := map[int]allowance{}
	for ctx.Err() == nil {
		conn, err := listener.AcceptUnix()
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				time.Sleep(100 * time.Millisecond) // out of descriptors
			}
			continue
		}
		uid, _ := wire.PeerUID(conn) // -1 is no one, and is refused
		if users[uid].calls == nil {
			users[uid] = allowance{make(chan struct{}, maxCalls), make(chan struct{}, maxBusy)}
		}
		user := users[uid]
		if len(user.calls) == maxCalls {
			respond(conn, Response{}, service.WithStatus(service.TryAgain, errors.New("you have too many commands waiting")))
			_ = conn.Close()
			continue
		}
		user.calls <- struct{}{}
		calls.Go(func() {
			defer func() { _, _ = conn.Close(), <-user.calls }()
			user.busy <- struct{}{}
			rest := sync.OnceFunc(func() { <-user.busy })
			defer rest()
			answer(ctx, Caller{uid, conn, rest}, handle)
		})
	}
}

func answer(ctx context.Context, caller Caller, handle Handler) {
	var request Request
	var response Response
	stop := context.AfterFunc(ctx, func() { _ = caller.conn.CloseRead() })
	defer stop()
	err := cmp.Or(caller.conn.SetReadDeadline(time.Now().Add(talkLimit)),
		json.NewDecoder(io.LimitReader(caller.conn, maxRequest)).Decode(&request), caller.conn.SetReadDeadline(time.Time{}))
	if err != nil {
		err = service.WithStatus(service.BadInput, errors.New("the request is malformed, or over 2 MiB"))
	} else {
		response, err = handle(ctx, caller, &request)
	}
	if err == nil || ctx.Err() == nil {
		respond(caller.conn, response, err)
	}
}

func respond(conn *net.UnixConn, response Response, err error) {
	if err != nil {
		response.Error, response.Status = err.Error(), service.Status(err)
	}
	// A caller that has gone needs no answer.
	_, _ = conn.SetWriteDeadline(time.Now().Add(talkLimit)), json.NewEncoder(conn).Encode(&response)
}
