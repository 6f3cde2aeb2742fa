// Package queue is spoold's memory: every job that is not yet history.
//
// The state is held in memory. Apply changes it and notes the change; Commit
// appends all noted changes to STATE/journal, as one frame, with one sync.
// Nothing that depends on a change happens before its commit, and whatever
// follows a commit can be done twice.
//
//	State      On disk                  Committed by    After a crash
//	---------  -----------------------  --------------  -----------------------------------------
//	dropped    the file in IN           its writer      it is found again
//	accepted   accept, with a claim     journal sync    earlier results are moved to NAME.old and
//	                                                    the claimed file is removed, never read
//	waiting    accept                   (the same)      it waits, in the same order
//	running    start, naming a          journal sync,   the supervisor is adopted. If it left a
//	           supervisor; files in     before the      will, that gives the outcome, or shows
//	           the work folder          order is given  that the job never ran, and it waits
//	                                                    again. If not, the job is interrupted
//	ended      end, which carries       journal sync,   it is published again: what is missing
//	           small output; larger     after that of   or cut short is written from the journal,
//	           output is staged         staged files    and staged files are renamed
//	published  the files in OUT, the    nothing yet     as for ended
//	           log last
//	settled    the same, and a line in  syncs of OUT,   nothing is left to do
//	           STATE/history            IN and history,
//	                                    then settle
//
// An interrupted job runs again only if it asked for retries.
//
// # Formats, version 1
//
// The journal is text. Its first line is "spoold journal 1". A frame is a
// line "#LENGTH CRC", both in hexadecimal, and then LENGTH bytes: one Change
// a line, in JSON. Zeros follow the last frame, so that a commit changes no
// metadata. A bad frame is torn if it is the last and is cut short or has
// holes; nothing had depended on it, and it is dropped with a warning. Any
// other bad frame is damage, and Open refuses the journal.
//
// When the journal is half again as long as its live contents, it is replaced
// by those alone. They begin with the last id, so none is ever reused.
//
// The history is STATE/history/v1-NUMBER, one Entry a line, in JSON. Only the
// newest 64 files of 1 MiB are kept. Start-up does not read them.
package queue
