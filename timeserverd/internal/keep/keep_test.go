package keep

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"spoolkit/timeserverd/internal/codec"
)

func add(id uint64, name string, args ...string) Op {
	return Op{ID: id, Verb: Replace, Name: name, Command: Command{Name: name, Args: args}}
}

func apply(t *testing.T, table *Table, ops ...Op) {
	t.Helper()
	for _, op := range ops {
		if err := table.Apply(codec.Append(nil, &op)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDelayIsCappedAndReset(t *testing.T) {
	var table Table
	var now time.Duration
	apply(t, &table, add(1, "flaky", "flaky"))
	p, members := NewPlanner(&table, now), []string{"a", "b"}
	// restart ends the run, and returns the time until the next begins.
	restart := func(cause Cause) time.Duration {
		ended, epoch := now, table.Epoch
		for ; table.Epoch == epoch; now += time.Millisecond {
			for _, node := range members {
				p.Renew(now, Report{Node: node, Session: uint64(node[0]), Runs: []Run{{Epoch: epoch, Ended: true, Cause: cause}}}, true)
			}
			apply(t, &table, p.Plan(now, members)...)
		}
		return now - ended
	}
	restart(Failed) // the first start
	var pauses []time.Duration
	for failures := 1; failures <= 50; failures++ {
		node := table.Groups[0].Node
		pauses = append(pauses, restart(Failed))
		if moved := table.Groups[0].Node != node; moved != (failures%DefaultRestarts == 0) {
			t.Errorf("after %d failures it went from %s to %s", failures, node, table.Groups[0].Node)
		}
	}
	const prompt = 5 * time.Millisecond
	if !slices.IsSorted(pauses) || pauses[0] > prompt || (pauses[49]-maxDelay).Abs() > prompt {
		t.Errorf("the pauses are %v", pauses)
	}
	if first, second := restart(Died), restart(Failed); first > prompt || second > minDelay+prompt {
		t.Errorf("after a healthy run the pauses are %v and %v", first, second)
	}
}

func TestCrowdedNodeHasTimeToDie(t *testing.T) {
	for _, count := range []int{1, MaxCommands} {
		var table Table
		for i := range count {
			op := add(0, fmt.Sprint("c", i), "sleep")
			op.Name = fmt.Sprint("group", i/2)
			apply(t, &table, op)
		}
		p, members := NewPlanner(&table, 0), []string{"a"}
		p.Renew(0, Report{Node: "a", Session: 1}, true)
		apply(t, &table, p.Plan(0, members)...)
		p.Renew(0, Report{Node: "a", Session: 1}, true)
		var now time.Duration
		for !slices.ContainsFunc(table.Groups, func(g Group) bool { return !g.Running() }) {
			now += teardown
			apply(t, &table, p.Plan(now, members)...)
		}
		if want := Lease + margin + time.Duration(count+1)*teardown; now != want {
			t.Errorf("of %d commands the first is given up after %v, want %v", count, now, want)
		}
	}
}

func TestRepeatDoesNotUndoLaterOp(t *testing.T) {
	var table, restored Table
	apply(t, &table, add(1, "x", "old"), add(2, "x", "new"))
	if err := restored.Restore(table.Snapshot()); err != nil {
		t.Fatal(err)
	}
	if apply(t, &restored, add(1, "x", "old")); restored.Groups[0].Commands[0].Args[0] != "new" {
		t.Errorf("the table holds %+v", restored.Groups)
	}
}

// FuzzTable checks that a table and its checkpoint take the same ops alike.
func FuzzTable(f *testing.F) {
	f.Add([]byte{0, 0, 6, 0, 1, 5, 2, 0, 8, 0, 5, 1})
	f.Fuzz(func(t *testing.T, script []byte) {
		var table, restored Table
		for ; len(script) >= 2; script = script[2:] {
			name := func(shift int) string { return string('a' + script[1]>>shift&3) }
			op := Op{ID: uint64(script[0] >> 4), Verb: Verb(script[0] & 15), Name: name(0), Node: name(4), Session: 1, Epoch: table.Epoch,
				Command: Command{Name: name(2), Args: []string{name(6)}}}
			if err := restored.Restore(table.Snapshot()); err != nil {
				t.Fatal(err)
			}
			before := table.Snapshot()
			err, again := table.Apply(codec.Append(nil, &op)), restored.Apply(codec.Append(nil, &op))
			if (err == nil) != (again == nil) || !bytes.Equal(table.Snapshot(), restored.Snapshot()) || err != nil && !bytes.Equal(before, table.Snapshot()) {
				t.Fatalf("%+v gives %+v, %v and %+v, %v", op, table, err, restored, again)
			}
			for _, g := range table.Groups {
				for _, command := range g.Commands {
					if table.Find(command.Name).Name != g.Name {
						t.Fatalf("%s is ambiguous in %+v", command.Name, table)
					}
				}
			}
		}
	})
}
