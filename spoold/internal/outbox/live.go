package outbox

import (
	"cmp"
	"time"

	"spoolkit/spoold/internal/folder"
)

// ShowAfter is how long a job runs before its output is shown in OUT.
const ShowAfter = 500 * time.Millisecond

// The suffixes under which a running job's output is shown.
const (
	LiveOut = ".out.live"
	LiveErr = ".err.live"
)

// Show links a running job's output so far into p. It is a courtesy, and
// cheap to repeat, so failures pass in silence.
func (p Place) Show(site *Site) {
	work, err := folder.Open(site.Work)
	if err != nil {
		return
	}
	defer work.Close()
	dir, err := p.open()
	if err != nil {
		return
	}
	defer dir.Close()
	for from, to := range map[string]string{Res: LiveOut, Err: LiveErr} {
		if work.Has(site.Stem+from) && !dir.Has(p.Base+to) {
			_ = work.Link(site.Stem+from, dir, p.Base+to)
		}
	}
}

// Hide takes away what Show made.
func (p Place) Hide() {
	if dir, err := p.open(); err == nil {
		_ = cmp.Or(dir.Remove(p.Base+LiveOut), dir.Remove(p.Base+LiveErr)) // a folder of that name is the owner's
		dir.Close()
	}
}
