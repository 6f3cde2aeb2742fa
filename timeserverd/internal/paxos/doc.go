// Package paxos is timeserverd's agreement: a replicated log, and timestamps
// that never repeat. It has no sockets, files, clocks or goroutines.
//
// The caller feeds a Node through Step, Lost, Propose, Change and Stamp, then
// calls Flush, and again at Deadline. Flush returns messages that may be sent
// at once. Unwritten returns what must go to disk, one write at a time; once
// it is synced the caller says so with Written. A node's votes report only
// what is on its disk, so a slow disk delays votes but never heartbeats.
// Messages may be lost, repeated or reordered.
//
// # The log
//
// The log is Multi-Paxos (Lamport, "Paxos Made Simple", §3), laid out as
// PhxPaxos does it. One instance is open at a time and its value is a batch,
// so instance ids have no gaps. An acceptor votes only on the instance after
// the last that it knows to be chosen; one that lags is taught chosen values,
// or a checkpoint if they have been cut. A checksum chains the chosen values.
//
// A value may instead replace the list of members, from the next instance on.
// Its proposer then runs phase 1 again. A vote counts only if it comes from
// the disk that the list names, so a replica that has lost its disk is a
// stranger until it has caught up and the log has admitted its new one.
//
// A cluster is founded by the last of its peers, once all of them have said
// that their disks are blank. A majority would not do: one lost disk and one
// unused disk could then found a second cluster.
//
// # Timestamps
//
// Stamps bypass the log. The leader draws them from the agreed clock, sends
// the latest in a numbered beat, and answers once a majority has acknowledged
// that beat. An acceptor acknowledges only the ballot it has promised, and
// only stamps under a ceiling on its disk, which it raises ahead of need. A
// promise carries the highest stamp seen, or after a restart the ceiling, and
// the new leader starts above it. So a deposed leader can finish no round.
//
// Majorities of two member lists need not meet. A leader therefore gives no
// stamps while a list is being chosen, and whatever tells a node that a value
// is chosen also carries the sender's ballot and stamp, which reach the disk
// together with it.
package paxos
