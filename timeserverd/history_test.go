package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"spoolkit/internal/lab"
)

// history is what clients asked of one object, and were told.
type history struct {
	began time.Time
	mu    sync.Mutex
	ops   []porcupine.Operation
}

func (h *history) clock() int64 { return int64(time.Since(h.began)) }

func (h *history) add(op porcupine.Operation) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ops = append(h.ops, op)
}

// answered counts the operations that began after a moment, and ended.
func (h *history) answered(since int64) (count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, op := range h.ops {
		if op.Call > since && op.Return != math.MaxInt64 {
			count++
		}
	}
	return count
}

// increasing is the model of now: each stamp is above the last.
var increasing = porcupine.Model{
	Init: func() any { return "" },
	Step: func(last, _, stamp any) (bool, any) { return stamp.(string) > last.(string), stamp },
}

// register is the model of one entry in the table. A read has no input.
var register = porcupine.Model{
	Init: func() any { return "0" },
	Step: func(value, written, read any) (bool, any) {
		if written != nil {
			return true, written
		}
		return read == value, value
	},
}

// askStamps asks a host's own daemon, whichever side of a partition it is on.
func askStamps(ctx context.Context, h *lab.Host, stamps *history) {
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		l, err := dialLine(h)
		if err != nil {
			continue
		}
		stop := context.AfterFunc(ctx, func() { l.Close() })
		for ; err == nil; time.Sleep(3 * time.Millisecond) {
			var stamp string
			call := stamps.clock()
			if stamp, err = l.ask("now"); err == nil && !strings.HasPrefix(stamp, "error") {
				stamps.add(porcupine.Operation{Call: call, Output: stamp, Return: stamps.clock()})
			}
		}
		stop()
		l.Close()
	}
}

// useTable writes and reads one stopped command's argument.
func (c *testCluster) useTable(ctx context.Context, h *lab.Host, table *history) {
	for i := 0; ctx.Err() == nil; i++ {
		time.Sleep(100 * time.Millisecond)
		value, call, end := fmt.Sprint(h.Name, "-", i), table.clock(), int64(math.MaxInt64)
		if c.command(h, "keep", "add", "entry", "--replace", "--", "sleep", value).Run() == nil {
			end = table.clock() // otherwise it may take effect at any time
		}
		table.add(porcupine.Operation{Call: call, Input: value, Return: end})
		call = table.clock()
		var list []kept
		if out, err := c.command(h, "keep", "list", "--json").Output(); err == nil && json.Unmarshal(out, &list) == nil {
			table.add(porcupine.Operation{Call: call, Output: list[0].Command[1], Return: table.clock()})
		}
	}
}

func TestHistoriesAreLinearizable(t *testing.T) {
	c := newCluster(t, 3, "")
	c.run(c.Hosts[0], "keep", "add", "entry", "--", "sleep", "0")
	c.run(c.Hosts[0], "keep", "stop", "entry")
	stamps, table := &history{began: time.Now()}, &history{began: time.Now()}
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for _, h := range c.Hosts {
		clients.Go(func() { askStamps(ctx, h, stamps) })
		clients.Go(func() { askStamps(ctx, h, stamps) })
		clients.Go(func() { c.useTable(ctx, h, table) })
	}
	progress := func() {
		t.Helper()
		since := table.clock()
		lab.WaitFor(t, "progress", func() bool { return stamps.answered(since) >= 60 && table.answered(since) >= 3 })
	}
	const replica = "timeserverd replica"
	for _, fault := range []func(leader *lab.Host){
		func(h *lab.Host) { c.signal(h, replica, syscall.SIGKILL) },
		func(h *lab.Host) {
			c.signal(h, replica, syscall.SIGSTOP)
			progress()
			c.signal(h, replica, syscall.SIGCONT)
		},
		func(h *lab.Host) { h.Cut() },
		func(h *lab.Host) { c.signal(h, replica, syscall.SIGHUP) },
		func(h *lab.Host) { h.DropTo(c.other(h)) },
		func(h *lab.Host) { // it wakes with requests that it took as leader, and hears of no other
			c.signal(h, replica, syscall.SIGSTOP)
			h.Cut()
			progress()
			c.signal(h, replica, syscall.SIGCONT)
		},
		func(*lab.Host) {
			for _, h := range c.Hosts {
				c.signalParent(h, syscall.SIGKILL)
			}
			for _, h := range c.Hosts {
				_ = c.parents[h].Wait() // killed
				c.start(h)
			}
		},
	} {
		fault(c.Host(c.awaitWhole(3).Node))
		progress()
		c.Heal()
	}
	c.awaitWhole(3)
	progress()
	stop()
	clients.Wait()

	t.Logf("%d stamps, %d uses of the table", len(stamps.ops), len(table.ops))
	if !porcupine.CheckOperations(increasing, stamps.ops) {
		t.Errorf("the stamps are not linearizable: %v", stamps.ops)
	}
	// A write that was neither answered nor read explains nothing, and slows the search.
	read := map[any]bool{}
	for _, op := range table.ops {
		read[op.Output] = true
	}
	ops := slices.DeleteFunc(table.ops, func(op porcupine.Operation) bool { return op.Return == math.MaxInt64 && !read[op.Input] })
	if !porcupine.CheckOperations(register, ops) {
		t.Errorf("the table is not linearizable: %v", ops)
	}
}
