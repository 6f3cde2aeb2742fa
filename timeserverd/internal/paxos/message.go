package paxos

import (
	"cmp"
	"hash/crc32"
	"time"

	"spoolkit/timeserverd/internal/codec"
)

// Ballot numbers a leadership. No two disks use the same one.
type Ballot struct{ Round, Disk uint64 }

// Less reports whether b is older than other.
func (b Ballot) Less(other Ballot) bool {
	return cmp.Or(cmp.Compare(b.Round, other.Round), cmp.Compare(b.Disk, other.Disk)) < 0
}

// Code implements codec.Coder.
func (b *Ballot) Code(c *codec.Codec) { codec.Int(c, &b.Round, &b.Disk) }

// Member is a node of the cluster. Lists of them run from lowest rank to highest.
type Member struct {
	Name, Addr string
	Disk       uint64 // 0 until it has caught up and may vote
}

// Code implements codec.Coder.
func (m *Member) Code(c *codec.Codec) {
	codec.Bytes(c, &m.Name, &m.Addr)
	codec.Int(c, &m.Disk)
}

// Names returns the members' names, in order.
func Names(members []Member) []string {
	names := make([]string, len(members))
	for i, member := range members {
		names[i] = member.Name
	}
	return names
}

// value is what an instance decides: new members, or operations for the Machine.
type value struct {
	members []Member
	ops     [][]byte
}

func (v *value) Code(c *codec.Codec) {
	codec.List(c, &v.members)
	codec.Strings(c, &v.ops)
}

// Record is an acceptor's vote in one instance.
type Record struct {
	Ballot Ballot // zero if the value was taught, being chosen already
	Value  []byte
	Sum    uint64 // of all values up to this one
}

// Code implements codec.Coder.
func (r *Record) Code(c *codec.Codec) {
	r.Ballot.Code(c)
	codec.Bytes(c, &r.Value)
	codec.Int(c, &r.Sum)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// chain extends a checksum by one value.
func chain(sum uint64, value []byte) uint64 {
	return uint64(crc32.Update(uint32(sum), castagnoli, value))
}

// Checkpoint stands for the log up to and including an instance.
type Checkpoint struct {
	Cluster       uint64 // names the founding; 0 on a blank disk
	Instance, Sum uint64
	Members       []Member
	Machine       []byte
}

// Code implements codec.Coder.
func (p *Checkpoint) Code(c *codec.Codec) {
	codec.Int(c, &p.Cluster, &p.Instance, &p.Sum)
	codec.List(c, &p.Members)
	codec.Bytes(c, &p.Machine)
}

// Vows is the part of an acceptor's state that belongs to no one instance.
type Vows struct {
	Promised Ballot
	Ceiling  int64  // no stamp above it has been acknowledged
	Chosen   uint64 // at least this many instances are chosen
}

// Code implements codec.Coder.
func (v *Vows) Code(c *codec.Codec) {
	v.Promised.Code(c)
	codec.Int(c, &v.Ceiling)
	codec.Int(c, &v.Chosen)
}

// Write is an atomic change to a disk. What a disk holds is one Write too.
type Write struct {
	Vows
	Checkpoint *Checkpoint // if set, it replaces the old one and every record
	First      uint64      // the instance of Records[0]
	Records    []Record
}

// Code implements codec.Coder.
func (w *Write) Code(c *codec.Codec) {
	w.Vows.Code(c)
	whole := w.Checkpoint != nil
	if codec.Bool(c, &whole); whole {
		if w.Checkpoint == nil {
			w.Checkpoint = new(Checkpoint)
		}
		w.Checkpoint.Code(c)
	}
	codec.Int(c, &w.First)
	codec.List(c, &w.Records)
}

// Add makes a change to what a disk holds, unless it would leave a gap.
func (w *Write) Add(change Write) bool {
	if change.Checkpoint != nil {
		*w = Write{Checkpoint: change.Checkpoint, First: change.First}
	}
	if kept := change.First - w.First; change.Records != nil {
		if kept > uint64(len(w.Records)) {
			return false
		}
		w.Records = append(w.Records[:kept], change.Records...)
	}
	w.Vows = change.Vows
	return true
}

// Kind says what a Message is for.
type Kind uint8

// The kinds of message.
const (
	Call    Kind = iota // the sender has no leader
	Prepare             // phase 1a
	Promise             // phase 1b
	Beat                // a heartbeat and a round of stamps; with a Value, phase 2a
	Ack                 // the answer to a Beat, and phase 2b
	Refuse              // the sender has promised a later ballot
	Teach               // chosen values
)

// Message passes between nodes. Each kind uses a few of the fields.
type Message struct {
	Kind          Kind
	From, To      string
	Cluster, Disk uint64 // the sender's
	Ballot        Ballot

	// Chosen counts the instances that the sender knows to be chosen, and Sum
	// is their checksum. In a Teach they are those before Values. In a blank
	// node's Call, Sum is that of its peers' names.
	Chosen, Sum uint64
	Value       []byte // Beat, Promise: proposed or accepted in instance Chosen+1
	Voted       Ballot // Promise: in which Value was accepted
	Accepted    uint64 // Ack: an instance whose vote in Ballot is on disk
	Values      [][]byte
	Checkpoint  Checkpoint // Teach: if it has a Cluster, it precedes Values

	Round uint64        // Beat, Ack
	Sent  time.Duration // Prepare, Beat: the sender's monotonic clock, which answers echo
	Stamp int64         // the highest that the sender has seen; in an Ack, its ceiling
	Clock int64         // Beat: the agreed time. Promise, Ack: the sender's wall clock
	// Nonce shows that a message is fresh. A Beat echoes the Boot in the
	// receiver's Ack; a blank node's Call echoes the receiver's Disk.
	Nonce uint64

	Heirs     []string // Beat: the live voters that are caught up
	Stamping  bool     // Beat: stamps are being drawn
	HandOver  bool     // Beat: the receiver is to lead
	Lagging   bool     // Beat: some member still needs the log. Ack: this one does
	Restarted bool     // Promise: Stamp is a ceiling
}

// Code implements codec.Coder. To is the connection's business.
func (m *Message) Code(c *codec.Codec) {
	codec.Int(c, &m.Kind)
	codec.Bytes(c, &m.From)
	codec.Int(c, &m.Cluster, &m.Disk, &m.Chosen, &m.Sum, &m.Accepted, &m.Round, &m.Nonce)
	m.Ballot.Code(c)
	m.Voted.Code(c)
	codec.Bytes(c, &m.Value)
	codec.Strings(c, &m.Values)
	m.Checkpoint.Code(c)
	codec.Int(c, &m.Sent)
	codec.Int(c, &m.Stamp, &m.Clock)
	codec.Strings(c, &m.Heirs)
	codec.Bool(c, &m.Stamping, &m.HandOver, &m.Lagging, &m.Restarted)
}
