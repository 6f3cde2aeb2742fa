package core

import (
	"time"

	"spoolkit/timeserverd/internal/codec"
	"spoolkit/timeserverd/internal/paxos"
)

// Kind says what a Request asks for. Each may be repeated without harm.
type Kind uint8

// The kinds of request.
const (
	Stamps Kind = iota // Count of them
	Renew              // Body is a keep.Report; the reply's is keep.Grants
	List               // the reply's Body is a keep.Listing
	Keep               // Body is a keep.Op
	Amend              // Body is a paxos.Change
)

// MaxStamps is the most that one request may ask for.
const MaxStamps = 1 << 24

// Request is what a holder of the cluster key asks of the leader.
type Request struct {
	ID     uint64       // not 0
	Ballot paxos.Ballot // from the leader's View; under any other it is dropped
	Kind   Kind
	Count  int64
	Body   []byte
}

// Code implements codec.Coder.
func (r *Request) Code(c *codec.Codec) {
	codec.Int(c, &r.ID)
	r.Ballot.Code(c)
	codec.Int(c, &r.Kind)
	codec.Int(c, &r.Count)
	codec.Bytes(c, &r.Body)
}

// Reply answers a Request. With an ID of 0, its Body is a View.
type Reply struct {
	To           uint64 // the client, as the caller numbered it; not sent
	ID           uint64
	Stamp, Clock int64 // the first stamp, and the agreed time
	Refusal      string
	Body         []byte
}

// Code implements codec.Coder.
func (r *Reply) Code(c *codec.Codec) {
	codec.Int(c, &r.ID)
	codec.Int(c, &r.Stamp, &r.Clock)
	codec.Bytes(c, &r.Refusal)
	codec.Bytes(c, &r.Body)
}

// View is what a replica tells each client on connection, and whenever more
// than its Chosen and Skew have changed.
type View struct {
	Node, Leader    string
	PID             int
	Ballot          paxos.Ballot // zero unless it leads
	Votes           bool
	Members         []paxos.Member
	Awaited         []string // the peers that keep a cluster from being founded
	Cluster, Chosen uint64
	Skew            time.Duration
}

// Code implements codec.Coder.
func (v *View) Code(c *codec.Codec) {
	codec.Bytes(c, &v.Node, &v.Leader)
	codec.Int(c, &v.PID)
	v.Ballot.Code(c)
	codec.Bool(c, &v.Votes)
	codec.List(c, &v.Members)
	codec.Strings(c, &v.Awaited)
	codec.Int(c, &v.Cluster, &v.Chosen)
	codec.Int(c, &v.Skew)
}

// Leads reports whether the replica leads.
func (v *View) Leads() bool { return v.Ballot != paxos.Ballot{} }
