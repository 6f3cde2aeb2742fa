package paxos

import (
	"errors"
	"fmt"
	"slices"

	"spoolkit/timeserverd/internal/codec"
)

const (
	recordOverhead = 64        // bytes of memory beside a record's value
	maxLesson      = 512 << 10 // bytes of values in one Teach
)

// ErrDiverged marks a log that is damaged, or differs from another node's.
var ErrDiverged = errors.New("the log's checksum is wrong")

// log is the learner's state.
type log struct {
	base    Checkpoint
	records []Record // chosen, from instance base.Instance+1 on
	size    int      // of records, in bytes
	open    Record   // the vote in the next instance, if it has a Value
	members []Member
	voters  []string

	// What has changed since the last Write.
	newBase bool
	newFrom uint64 // the first such instance, or 0
}

func (l *log) chosen() uint64 { return l.base.Instance + uint64(len(l.records)) }

func (l *log) sum() uint64 { return l.sumAt(l.chosen()) }

func (l *log) sumAt(instance uint64) uint64 {
	if instance == l.base.Instance {
		return l.base.Sum
	}
	return l.records[instance-l.base.Instance-1].Sum
}

func (l *log) setMembers(members []Member) {
	l.members, l.voters = members, nil
	for _, member := range members {
		if member.Disk != 0 {
			l.voters = append(l.voters, member.Name)
		}
	}
}

// vote puts a value in the open instance, in place of any other.
func (l *log) vote(ballot Ballot, value []byte) {
	l.open = Record{ballot, value, chain(l.sum(), value)}
	if l.newFrom == 0 {
		l.newFrom = l.chosen() + 1
	}
}

// recover replays a disk. Only its last record can be open.
func (n *Node) recover(disk Write) error {
	if disk.Checkpoint != nil {
		n.install(*disk.Checkpoint)
	}
	for _, record := range disk.Records {
		if n.open.Value != nil || record.Sum != chain(n.sum(), record.Value) {
			return fmt.Errorf("%w at instance %d", ErrDiverged, n.chosen()+1)
		}
		if n.open = record; n.chosen() < disk.Chosen {
			n.choose()
		}
	}
	if n.chosen() != disk.Chosen {
		return fmt.Errorf("%w: it ends at instance %d of %d", ErrDiverged, n.chosen(), disk.Chosen)
	}
	n.newBase = false
	return n.out.Fault
}

// install replaces the whole log with a checkpoint.
func (n *Node) install(base Checkpoint) {
	n.log = log{base: base, newBase: true}
	n.setMembers(base.Members)
	if err := n.config.Machine.Restore(base.Machine); err != nil {
		n.out.Fault = fmt.Errorf("checkpoint at instance %d: %w", base.Instance, err)
	}
}

// choose closes the open instance and applies its value. It returns the
// result of each operation.
func (n *Node) choose() (results []error) {
	var v value
	if err := codec.Decode(n.open.Value, &v); err != nil {
		n.out.Fault = fmt.Errorf("instance %d: %w", n.chosen()+1, err)
	}
	n.records = append(n.records, n.open)
	n.size += len(n.open.Value) + recordOverhead
	n.open = Record{}
	if v.members != nil {
		n.setMembers(v.members)
	}
	results = make([]error, len(v.ops))
	for i, op := range v.ops {
		results[i] = n.config.Machine.Apply(op)
	}
	return results
}

// cut replaces the chosen records with a checkpoint, once there are enough.
func (n *Node) cut(needed bool) {
	if n.size < n.config.MinLog || needed && n.size < n.config.MaxLog {
		return
	}
	n.base = Checkpoint{n.base.Cluster, n.chosen(), n.sum(), n.members, n.config.Machine.Snapshot()}
	n.records, n.size, n.newBase, n.newFrom = nil, 0, true, 0
}

// check compares another node's checksum with ours, if we still have it.
func (n *Node) check(m Message) bool {
	if m.Chosen >= n.base.Instance && m.Chosen <= n.chosen() && m.Sum != n.sumAt(m.Chosen) {
		n.out.Fault = fmt.Errorf("%w: instance %d differs from that of %s", ErrDiverged, m.Chosen, m.From)
	}
	return n.out.Fault == nil
}

// teach sends the author of m the next chosen values that it lacks, and
// returns the last instance sent. It never sends the open one.
func (n *Node) teach(m Message) uint64 {
	lesson := Message{Kind: Teach, Ballot: n.promised, Stamp: n.seen, Chosen: m.Chosen}
	if m.Cluster == 0 || m.Chosen < n.base.Instance {
		lesson.Checkpoint, lesson.Chosen = n.base, n.base.Instance
	}
	lesson.Sum = n.sumAt(lesson.Chosen)
	size := 0
	for _, record := range n.records[lesson.Chosen-n.base.Instance:] {
		if size >= maxLesson {
			break
		}
		size += len(record.Value)
		lesson.Values = append(lesson.Values, record.Value)
	}
	n.send(m.From, lesson)
	return lesson.Chosen + uint64(len(lesson.Values))
}

func (n *Node) onTeach(m Message) {
	blank := n.base.Cluster == 0
	last := m.Chosen + uint64(len(m.Values))
	switch whole := m.Checkpoint.Cluster != 0; {
	case blank && !whole, !blank && last <= n.chosen(), !whole && m.Chosen > n.chosen():
		return
	case whole && (blank || m.Chosen > n.chosen()):
		n.install(m.Checkpoint)
	}
	if !n.check(m) {
		return
	}
	if n.lead != nil {
		n.resign() // its promises were for an instance that has closed
	}
	n.witness(m)
	for _, value := range m.Values[n.chosen()-m.Chosen:] {
		n.vote(Ballot{}, value)
		n.choose()
	}
	if n.election.Leader(n.now.Mono) == "" {
		n.nextCall = 0 // ask for more
	}
}

// changes returns the records that the disk lacks.
func (l *log) changes() (base *Checkpoint, first uint64, records []Record) {
	first = l.newFrom
	if l.newBase {
		base, first = new(l.base), l.base.Instance+1
	}
	if first != 0 {
		records = slices.Clone(l.records[first-l.base.Instance-1:])
		if l.open.Value != nil {
			records = append(records, l.open)
		}
	}
	l.newBase, l.newFrom = false, 0
	return base, first, records
}
