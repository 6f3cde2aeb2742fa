package core

import (
	"bytes"
	"testing"

	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/keep"
	"spoolkit/timeserverd/internal/paxos"
)

// FuzzRecords decodes bytes as each record that crosses a wire or lies on a disk.
func FuzzRecords(f *testing.F) {
	members := []paxos.Member{{Name: "a", Addr: "::1", Disk: 7}}
	f.Add(codec.Append(nil, &paxos.Message{Kind: paxos.Teach, Values: [][]byte{{1}}, Checkpoint: paxos.Checkpoint{Members: members}}))
	f.Add(codec.Append(nil, &View{Node: "a", Members: members, Skew: -1}))
	f.Add(codec.Append(nil, &keep.Listing{Table: keep.Table{Groups: []keep.Group{{Name: "g", Commands: []keep.Command{{Args: []string{"x"}}}}}}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		roundTrip[paxos.Message](t, data)
		roundTrip[paxos.Record](t, data)
		roundTrip[Request](t, data)
		roundTrip[Reply](t, data)
		roundTrip[View](t, data)
		roundTrip[keep.Op](t, data)
		roundTrip[keep.Report](t, data)
		roundTrip[keep.Grants](t, data)
		roundTrip[keep.Listing](t, data)
	})
}

func roundTrip[T any, P interface {
	*T
	codec.Coder
}](t *testing.T, data []byte) {
	first, second := P(new(T)), P(new(T))
	if codec.Decode(data, first) != nil {
		return
	}
	encoded := codec.Append(nil, first)
	if err := codec.Decode(encoded, second); err != nil || !bytes.Equal(encoded, codec.Append(nil, second)) {
		t.Errorf("%+v becomes %+v, %v", first, second, err)
	}
}
