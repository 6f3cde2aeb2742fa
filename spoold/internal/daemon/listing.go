package daemon

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"
	"time"

	"spoolkit/internal/identity"
	"spoolkit/internal/service"
	"spoolkit/spoold/internal/control"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/queue"
)

// listLimit is how many jobs queue.txt shows.
const listLimit = 200

// describe returns a job as listings show it, but for what the scheduler knows.
func (d *daemon) describe(j *queue.Job, spec job.Spec) control.Item {
	if j.Final != nil {
		return control.Item{Record: *j.Final}
	}
	item := control.Item{Record: recordOf(j, spec)}
	if run := j.Runs()[0]; j.Points == 0 && run != nil {
		item.Record = runRecord(j, run, spec)
		item.Seconds = (clock() - run.Clock).Seconds()
	} else if j.Points == 0 {
		item.Started = time.Time{} // an earlier try does not count
	} else if j.Progress != nil {
		item.PointsEnded, item.PointsRunning = j.Progress.Ended, len(j.Runs())
		if !item.Started.IsZero() {
			item.Seconds = max(0, time.Since(item.Started).Seconds())
		}
	}
	if item.State = outbox.Waiting; len(j.Runs()) > 0 {
		item.State = outbox.Running
	} else if j.Held {
		item.State = outbox.Held
	}
	switch {
	case j.Stop != nil:
		item.Reason = "being stopped"
	case j.HeldForUser:
		item.Reason = "held by the administrator"
	case j.Held:
		item.Reason = "held until spoold release"
	case j.Unbound:
		item.Reason = "looking for the jobs that it comes after"
	case len(j.Needs) > 0:
		item.Reason = fmt.Sprint("after job ", j.Needs[0])
		if len(j.Needs) > 1 {
			item.Reason += fmt.Sprintf(" and %d more", len(j.Needs)-1)
		}
	}
	return item
}

// listing returns the running jobs, those in line, and then the rest, with the
// commands of those that a user may see. A limit of 0 is none.
func (d *daemon) listing(limit, uid int) *control.Listing {
	if limit <= 0 {
		limit = math.MaxInt
	}
	l, running := d.summary()
	seen := map[uint64]bool{}
	list := func(j *queue.Job) *control.Item {
		if seen[j.ID] || len(l.Jobs) >= limit {
			return &control.Item{}
		}
		var spec job.Spec
		if mayUse(uid, j.Owner) {
			spec = d.spec(j)
		}
		seen[j.ID], l.Jobs = true, append(l.Jobs, d.describe(j, spec))
		return &l.Jobs[len(l.Jobs)-1]
	}
	for _, id := range running {
		list(d.queue.Job(id))
	}
	now, paused := clock(), d.paused() != nil
	for _, outlook := range d.scheduler.Forecast(now, min(limit, d.queue.Open)) {
		item := list(d.queue.Job(outlook.ID))
		if item.Reason = outlook.Why; paused {
			item.Reason = "starts are paused"
		} else if outlook.Known {
			item.Latest = time.Now().Add(outlook.Latest - now).Round(time.Second)
		}
	}
	for j := range d.queue.Jobs() {
		if len(l.Jobs) >= min(limit, d.queue.Open) {
			break
		} else if j.Final == nil {
			list(j)
		}
	}
	l.More = d.queue.Open - len(l.Jobs)
	return l
}

// summary returns a listing without jobs, and the ids of those that run.
func (d *daemon) summary() (*control.Listing, []uint64) {
	l := &control.Listing{Notes: d.notes(), Jobs: []control.Item{}}
	ids := map[uint64]bool{}
	for _, r := range d.runs {
		ids[r.ID] = true
	}
	for _, node := range d.nodes() {
		if l.Used += node.Used; node.State == "up" {
			l.Slots += max(node.Slots, node.Used)
		} else {
			l.Slots += node.Used
		}
	}
	l.Running, l.Waiting = len(ids), d.queue.Open-len(ids)
	return l, slices.Sorted(maps.Keys(ids))
}

// listingOf returns a listing of these jobs alone, ended or not.
func (d *daemon) listingOf(jobs []*queue.Job) *control.Listing {
	l := d.listing(10*listLimit, nobody)
	items := map[uint64]control.Item{}
	for _, item := range l.Jobs {
		items[item.ID] = item
	}
	l.Jobs, l.More = nil, 0
	for _, j := range jobs {
		item := d.describe(j, d.spec(j))
		item.Reason, item.Latest = cmp.Or(items[j.ID].Reason, item.Reason), items[j.ID].Latest
		l.Jobs = append(l.Jobs, item)
	}
	return l
}

// show writes queue.txt, and systemd's status line, if they have changed.
func (d *daemon) show(l *control.Listing) {
	const name = "queue.txt"
	table := l.String()
	out, err := folder.Open(d.spool.Out)
	if err != nil {
		return
	}
	defer out.Close()
	if table == d.shown && out.Has(name) {
		return
	}
	service.SetStatus(strings.Join(append([]string{l.Headline()}, l.Notes...), "; "))
	file, err := out.Create("."+name, 0o644, identity.Self())
	if err != nil {
		return
	}
	_ = file.Chmod(0o644) // whatever the umask; not every file system has modes
	if _, err = file.WriteString(table); cmp.Or(err, file.Close()) == nil && out.Replace("."+name, out, name) == nil {
		d.shown = table
	}
}

func (d *daemon) nodes() []control.Node {
	jobs := map[string][]uint64{}
	for _, r := range d.runs {
		for _, share := range r.Shares {
			jobs[share.Host] = append(jobs[share.Host], r.ID)
		}
	}
	var nodes []control.Node
	for _, host := range d.monitor.States() {
		node := control.Node{Name: host.Name, State: "up", Reason: host.Why, Slots: host.Slots, Used: d.scheduler.Used(host.Name),
			Jobs: append([]uint64{}, slices.Compact(slices.Sorted(slices.Values(jobs[host.Name])))...)}
		switch {
		case d.queue.Drained[host.Name]:
			node.State = "drained"
		case !host.Known:
			node.State = "probing"
		case !host.Up:
			node.State = "down"
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// search returns a user's jobs that have ended, or for the administrator all,
// in the order in which they ended.
func (d *daemon) search(uid int, request *control.Request) (response control.Response, err error) {
	filter, clue := cmp.Or(request.Filter, &control.Filter{}), ""
	id, name := parseWord(cmp.Or(request.Words...))
	if filter.Name = cmp.Or(string(name), filter.Name); id != 0 {
		clue = queue.WithID(id)
	}
	if _, err := path.Match(filter.Name, ""); err != nil {
		return response, badInput("the name is a faulty pattern")
	} else if filter.Name != "" && !strings.ContainsAny(filter.Name, `*?[\`) {
		clue = queue.WithName(folder.Name(filter.Name))
	}
	var recent []queue.Entry
	err = d.ask(func() error {
		for j := range d.queue.Jobs() {
			if j.Published {
				recent = append(recent, j.Entry())
			}
		}
		return nil
	})
	if err != nil {
		return response, err
	}
	slices.SortStableFunc(recent, func(a, b queue.Entry) int { return a.Ended.Compare(b.Ended) })
	seen := map[uint64]bool{}
	take := func(e *queue.Entry) bool {
		if request.Limit > 0 && len(response.Records) >= request.Limit {
			return false
		} else if !seen[e.ID] && (id == 0 || id == e.ID) && mayUse(uid, &e.Owner) && filter.Matches(&e.Record, string(e.File)) {
			seen[e.ID], response.Records = true, append(response.Records, e.Record)
		}
		return true
	}
	for i := range slices.Backward(recent) {
		take(&recent[i])
	}
	d.history.Search(clue)(take)
	slices.Reverse(response.Records)
	return response, nil
}
