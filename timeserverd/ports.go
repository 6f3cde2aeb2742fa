package main

import (
	"context"
	"io"
	"net"
	"sync"

	"spoolkit/internal/service"
	"spoolkit/timeserverd/internal/client"
	"spoolkit/timeserverd/internal/core"
	"spoolkit/timeserverd/internal/serve"
)

// ports are the public sockets, for one goroutine's use.
type ports struct {
	lines, sntp port

	server *serve.Server
	hangUp context.CancelFunc
	all    sync.WaitGroup
}

// port is a socket, or none if nothing was asked for.
type port struct {
	asked, bound string
	socket       io.Closer
	serve        func(*serve.Server) // nil once it runs
}

// bind moves both ports to where the settings put them, or neither.
func (p *ports) bind(s settings) error {
	lines, sntp := p.lines.asked, p.sntp.asked
	err := p.lines.move(s.Listen, listenLines)
	if err == nil {
		err = p.sntp.move(s.NTP, listenSNTP)
	}
	if err != nil {
		_, _ = p.lines.move(lines, listenLines), p.sntp.move(sntp, listenSNTP) // they were ours a moment ago
	}
	return service.WithStatus(service.Unavailable, err)
}

// move closes the old socket first, as the new address may overlap the old.
func (p *port) move(addr string, listen func(string) (port, error)) (err error) {
	if addr == p.asked {
		return nil
	} else if p.socket != nil {
		p.socket.Close()
	}
	if *p = (port{}); addr != "" {
		*p, err = listen(addr)
	}
	return err
}

func listenLines(addr string) (port, error) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return port{}, err
	}
	return port{addr, listener.Addr().String(), listener, func(s *serve.Server) { s.Lines(listener) }}, nil
}

func listenSNTP(addr string) (port, error) {
	conn, err := net.ListenPacket("udp", addr)
	if err != nil {
		return port{}, err
	}
	return port{addr, conn.LocalAddr().String(), conn, func(s *serve.Server) { s.SNTP(conn.(*net.UDPConn)) }}, nil
}

// serve starts to answer on each socket that is new.
func (p *ports) serve(cluster *client.Client) {
	if p.server == nil {
		var ctx context.Context
		ctx, p.hangUp = context.WithCancel(context.Background())
		p.server = serve.New(ctx, func(ctx context.Context, count int64) (serve.Reading, error) {
			reply, err := cluster.Do(ctx, core.Request{Kind: core.Stamps, Count: count})
			return serve.Reading{Stamp: reply.Stamp, Clock: reply.Clock}, err
		})
	}
	for _, port := range []*port{&p.lines, &p.sntp} {
		if run := port.serve; run != nil {
			port.serve = nil
			p.all.Go(func() { run(p.server) })
		}
	}
}

func (p *ports) close() {
	if _ = p.bind(settings{}); p.server != nil { // closing cannot fail
		p.hangUp()
		p.all.Wait()
	}
}
