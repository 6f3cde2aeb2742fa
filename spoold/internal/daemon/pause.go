package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"spoolkit/spoold/internal/folder"
)

// trustDisks is how long a look at the free space holds.
const trustDisks = 20 * time.Millisecond

// pauses are the faults that hold the daemon up. Each mends by itself.
type pauses struct {
	unwritten   error // the journal takes no commit
	full        error // a disk is
	misshapen   error // a folder is missing, or cannot be made safe
	cannotStart error // until the next tick
	probing     bool
	looked      time.Time
}

// note sets one of the pauses, and logs a change.
func (d *daemon) note(pause *error, err error) {
	if err != nil && (*pause == nil || (*pause).Error() != err.Error()) {
		slog.Warn("paused", "error", err)
	} else if err == nil && *pause != nil {
		slog.Info("no longer paused", "was", *pause)
	}
	*pause = err
}

func (d *daemon) lookAtDisks() {
	d.looked = time.Now()
	d.note(&d.full, cmp.Or(folder.Room(d.spool.State, folder.MinRoom), folder.Room(d.spool.Work, folder.MinRoom), folder.Room(d.spool.Out, folder.MinRoom)))
}

// blocked returns why no job can be accepted or started now.
func (d *daemon) blocked() error {
	if time.Since(d.looked) > trustDisks {
		d.lookAtDisks()
	}
	return cmp.Or(d.unwritten, d.full)
}

var (
	errDrained = errors.New("the queue is drained; spoold resume ends that")
	errProbing = errors.New("the hosts are being probed")
)

// paused returns why no job can start now.
func (d *daemon) paused() error {
	switch {
	case d.queue.Drained[""]:
		return errDrained
	case d.probing: // a job with no size would take only the hosts that answer first
		return errProbing
	}
	return cmp.Or(d.blocked(), d.misshapen, d.cannotStart)
}

// notes says what is held up, and why.
func (d *daemon) notes() []string {
	notes := []string{}
	if err := d.paused(); err != nil {
		notes = append(notes, "starts are paused: "+err.Error())
	}
	if err := cmp.Or(d.blocked(), d.database.fault()); err != nil {
		notes = append(notes, "new files wait in IN: "+err.Error())
	}
	if d.unloaded != nil {
		notes = append(notes, "the last reload was refused, and the old configuration holds; the daemon's log says why")
	}
	if d.held > 0 {
		notes = append(notes, fmt.Sprintf("%d results or job files cannot be moved: %v", d.held, d.heldBy))
	}
	return notes
}
