package paxos

import (
	"errors"
	"testing"

	"spoolkit/timeserverd/internal/clock"
	"spoolkit/timeserverd/internal/codec"
)

// The rest of this package is tested by the simulator in package core.

type inert struct{}

func (inert) Apply([]byte) error   { return nil }
func (inert) Snapshot() []byte     { return nil }
func (inert) Restore([]byte) error { return nil }

func TestChecksumShowsDivergence(t *testing.T) {
	config := Config{Name: "a", Disk: 1, Machine: inert{}}
	ours, theirs := codec.Append(nil, &value{ops: [][]byte{{1}}}), codec.Append(nil, &value{ops: [][]byte{{2}}})
	disk := Write{Vows: Vows{Chosen: 1}, Checkpoint: &Checkpoint{Cluster: 1, Members: []Member{{Name: "a", Disk: 1}, {Name: "b", Disk: 2}}},
		Records: []Record{{Value: ours, Sum: chain(0, ours)}}}
	n, err := New(config, disk)
	if err != nil {
		t.Fatal(err)
	}
	err = n.Step(clock.Now{}, Message{Kind: Beat, From: "b", Cluster: 1, Disk: 2, Ballot: Ballot{1, 2}, Chosen: 1, Sum: chain(0, theirs)})
	if fault := n.Flush(clock.Now{}).Fault; err != nil || !errors.Is(fault, ErrDiverged) {
		t.Errorf("beside another log: %v, %v", err, fault)
	}
	disk.Records[0].Value = theirs
	if _, err := New(config, disk); !errors.Is(err, ErrDiverged) {
		t.Errorf("from a damaged disk: %v", err)
	}
}
