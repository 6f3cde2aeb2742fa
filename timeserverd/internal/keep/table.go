// Package keep decides which node runs each kept command. It does no I/O.
//
// The Table is the state that the log replicates. The leader's Planner hears
// the nodes' reports, grants leases, and proposes each change to a run:
//
//	idle ──Begin──▶ running ──Revoke──▶ revoked
//	  ▲                │ End               │ End
//	  └────────────────┴───────────────────┘
//
// A group begins only while idle, so it is enough that End is never proposed
// while a process lives. It is proposed when the run's node confirms that all
// are gone, or when the run is revoked and its last lease has run out.
package keep

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"spoolkit/timeserverd/internal/codec"
)

// Limits on the table.
const (
	MaxCommands = 512
	MaxCommand  = 16 << 10 // bytes in one registration
)

// DefaultRestarts is how many failures in a row move a group to another node.
const DefaultRestarts = 10

// Command is a program to keep alive.
type Command struct {
	Name, User, Dir string
	Args, Env       []string
	Removed         bool // it leaves the table when its run ends
}

// Code implements codec.Coder.
func (k *Command) Code(c *codec.Codec) {
	codec.Bytes(c, &k.Name, &k.User, &k.Dir)
	codec.Strings(c, &k.Args)
	codec.Strings(c, &k.Env)
	codec.Bool(c, &k.Removed)
}

func (k Command) equal(other Command) bool {
	return k.User == other.User && k.Dir == other.Dir && k.Removed == other.Removed &&
		slices.Equal(k.Args, other.Args) && slices.Equal(k.Env, other.Env)
}

// Group is commands that run on one node, and start and end together. A lone
// command is a group of its own name.
type Group struct {
	Name     string
	Commands []Command
	On       []string // the allowed nodes, best first; if empty, any member
	Limit    int      // of failures in a row on one node
	Stopped  bool

	// The current run, or the last one.
	Epoch   uint64
	Node    string
	Session uint64 // the node's process that holds the run; 0 when idle
	Ending  bool   // it has been asked to stop, and keeps its lease meanwhile
	Revoked bool   // it gets no more leases

	Goal     string // the node to which it was told to move
	Failures int    // since the last healthy run
	Restarts int
	LastExit string
}

// Code implements codec.Coder.
func (g *Group) Code(c *codec.Codec) {
	codec.Bytes(c, &g.Name, &g.Node, &g.Goal, &g.LastExit)
	codec.List(c, &g.Commands)
	codec.Strings(c, &g.On)
	codec.Int(c, &g.Limit, &g.Failures, &g.Restarts)
	codec.Int(c, &g.Epoch, &g.Session)
	codec.Bool(c, &g.Stopped, &g.Ending, &g.Revoked)
}

// Running reports whether a node holds a run of the group.
func (g *Group) Running() bool { return g.Session != 0 }

func (g *Group) allows(node string) bool { return len(g.On) == 0 || slices.Contains(g.On, node) }

func (g *Group) command(name string) int {
	return slices.IndexFunc(g.Commands, func(k Command) bool { return k.Name == name })
}

// Verb says what an Op does.
type Verb uint8

// The administrator's verbs, then the planner's.
const (
	Add Verb = iota
	Replace
	Remove
	Stop
	Start
	Move
	Begin
	Revoke
	End
)

// Cause says why a run ended.
type Cause uint8

// The causes. Only the last two count as failures.
const (
	Asked  Cause = iota
	Lost         // its node, or its lease
	Died         // after a healthy run
	Failed       // soon after its start
)

// Op is a change to the table.
type Op struct {
	ID      uint64 // if not 0, a repeat is ignored, as a client sends one to each new leader
	Verb    Verb
	Name    string // a group; for Remove, Stop, Start and Move also a command
	Command Command
	On      []string // Add, Replace: if set, the group's from now on
	Limit   int      // likewise
	Node    string   // Move, Begin
	Goal    string   // Begin: the group's, when the op was made
	Session uint64   // Begin
	Epoch   uint64   // the planner's verbs: the group's, when the op was made
	Cause   Cause    // End
	Exit    string   // End
}

// Code implements codec.Coder.
func (o *Op) Code(c *codec.Codec) {
	codec.Int(c, &o.Verb)
	codec.Bytes(c, &o.Name, &o.Node, &o.Goal, &o.Exit)
	o.Command.Code(c)
	codec.Strings(c, &o.On)
	codec.Int(c, &o.Limit)
	codec.Int(c, &o.ID, &o.Session, &o.Epoch)
	codec.Int(c, &o.Cause)
}

var validName = regexp.MustCompile(`^\w[\w.@-]{0,63}$`)

// Check refuses an op that no administrator may propose.
func (o *Op) Check() error {
	switch {
	case o.Verb > Move:
		return errors.New("not an administrator's operation")
	case o.Verb > Replace:
		return nil
	case len(o.Command.Args) == 0 || o.Command.Args[0] == "":
		return errors.New("the command is empty")
	case !utf8.ValidString(strings.Join(slices.Concat(o.Command.Args, o.Command.Env, []string{o.Command.Dir}), " ")):
		return errors.New("the command is not UTF-8; put it in a script")
	case len(codec.Append(nil, o)) > MaxCommand:
		return fmt.Errorf("the command is longer than %d KiB; put it in a script", MaxCommand>>10)
	}
	for _, setting := range o.Command.Env {
		if strings.Index(setting, "=") < 1 {
			return fmt.Errorf("%q sets no variable; write NAME=VALUE", setting)
		}
	}
	for _, name := range []string{o.Command.Name, o.Name} {
		if !validName.MatchString(name) {
			return fmt.Errorf("%q is not a name; use up to 64 letters, digits and _.@-", name)
		}
	}
	return nil
}

// Table is every kept command. It implements paxos.Machine.
type Table struct {
	Groups []Group     // by name
	Epoch  uint64      // the last one given
	done   [128]uint64 // the IDs of the latest ops, in a ring
	next   uint8
	// News counts the changes that a node must act on. It is not replicated.
	News uint64
}

// Code implements codec.Coder.
func (t *Table) Code(c *codec.Codec) {
	codec.List(c, &t.Groups)
	codec.Int(c, &t.Epoch)
	codec.Int(c, &t.next)
	for i := range t.done {
		codec.Int(c, &t.done[i])
	}
}

// Snapshot returns the table's binary form.
func (t *Table) Snapshot() []byte { return codec.Append(nil, t) }

// Restore replaces the table with a snapshot.
func (t *Table) Restore(snapshot []byte) error {
	*t = Table{News: t.News + 1}
	return codec.Decode(snapshot, t)
}

func (t *Table) search(name string) (int, bool) {
	return slices.BinarySearchFunc(t.Groups, name, func(g Group, name string) int { return strings.Compare(g.Name, name) })
}

// Find returns the group that has a name, or a command of that name, or nil.
func (t *Table) Find(name string) *Group {
	i, found := t.search(name)
	if !found {
		if i = slices.IndexFunc(t.Groups, func(g Group) bool { return g.command(name) >= 0 }); i < 0 {
			return nil
		}
	}
	return &t.Groups[i]
}

// Apply carries out an Op.
func (t *Table) Apply(encoded []byte) error {
	var op Op
	if err := codec.Decode(encoded, &op); err != nil || op.ID != 0 && slices.Contains(t.done[:], op.ID) {
		return err
	}
	err := t.apply(op)
	if err == nil && op.ID != 0 {
		t.done[int(t.next)%len(t.done)] = op.ID
		t.next++
	}
	return err
}

func (t *Table) apply(op Op) error {
	if op.Verb == Add || op.Verb == Replace {
		return t.add(op)
	}
	g := t.Find(op.Name)
	switch {
	case g == nil && op.Verb == Remove:
	case g == nil:
		return fmt.Errorf("nothing named %q is kept", op.Name)
	case op.Verb == Remove:
		whole := g.command(op.Name) < 0
		for i := range g.Commands {
			g.Commands[i].Removed = g.Commands[i].Removed || whole || g.Commands[i].Name == op.Name
		}
		t.interrupt(g)
	case op.Verb == Stop:
		g.Stopped = true
		t.interrupt(g)
	case op.Verb == Start && g.Stopped:
		g.Stopped, g.Failures = false, 0
	case op.Verb == Move && !g.allows(op.Node):
		return fmt.Errorf("%s may run only on %s", op.Name, strings.Join(g.On, ", "))
	case op.Verb == Move && (!g.Running() || g.Ending || g.Node != op.Node):
		g.Goal, g.Failures = op.Node, 0
		t.interrupt(g)
	case op.Verb >= Begin && op.Epoch == g.Epoch:
		t.advance(g, op)
	}
	return nil
}

func (t *Table) add(op Op) error {
	for _, name := range []string{op.Command.Name, op.Name} {
		if g := t.Find(name); g != nil && g.Name != op.Name {
			return fmt.Errorf("the name %s is taken in group %s; remove it first", name, g.Name)
		}
	}
	at, found := t.search(op.Name)
	g := Group{Name: op.Name, Limit: DefaultRestarts}
	if found {
		g = t.Groups[at]
	}
	i := g.command(op.Command.Name)
	same := i >= 0 && g.Commands[i].equal(op.Command)
	switch {
	case i < 0 && t.size() >= MaxCommands:
		return fmt.Errorf("at most %d commands can be kept", MaxCommands)
	case i < 0:
		g.Commands = append(g.Commands, op.Command)
	case same || op.Verb == Replace || g.Commands[i].Removed:
		g.Commands[i] = op.Command
	default:
		return fmt.Errorf("%s is already kept, as another command; use --replace", op.Command.Name)
	}
	if g.Limit = cmp.Or(op.Limit, g.Limit); op.On != nil {
		g.On = op.On
	}
	if !found {
		t.Groups = slices.Insert(t.Groups, at, g)
	}
	if t.Groups[at] = g; !same || !g.allows(g.Node) {
		t.Groups[at].Failures = 0
		t.interrupt(&t.Groups[at])
	}
	return nil
}

func (t *Table) size() (commands int) {
	for i := range t.Groups {
		commands += len(t.Groups[i].Commands)
	}
	return commands
}

// interrupt asks a group's run to end. An idle group drops its removed commands.
func (t *Table) interrupt(g *Group) {
	if g.Running() {
		g.Ending = true
		t.News++
		return
	}
	if g.Commands = slices.DeleteFunc(g.Commands, func(k Command) bool { return k.Removed }); len(g.Commands) == 0 {
		i, _ := t.search(g.Name)
		t.Groups = slices.Delete(t.Groups, i, i+1)
	}
}

// advance takes a run through its states.
func (t *Table) advance(g *Group, op Op) {
	switch {
	case op.Verb == Begin && !g.Running() && !g.Stopped && g.allows(op.Node) && op.Goal == g.Goal:
		t.Epoch++
		t.News++
		g.Epoch, g.Node, g.Session, g.Goal = t.Epoch, op.Node, op.Session, ""
	case op.Verb == Revoke && g.Running():
		g.Revoked = true
	case op.Verb == End && g.Running():
		g.Session, g.Ending, g.Revoked, g.LastExit = 0, false, false, op.Exit
		switch op.Cause {
		case Failed:
			g.Failures++
		case Died:
			g.Failures = 1
		}
		if op.Cause != Asked {
			g.Restarts++
		}
		t.interrupt(g)
	}
}
