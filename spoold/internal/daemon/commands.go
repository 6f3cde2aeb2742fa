package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"spoolkit/internal/config"
	"spoolkit/internal/service"
	"spoolkit/spoold/internal/control"
	"spoolkit/spoold/internal/folder"
	"spoolkit/spoold/internal/job"
	"spoolkit/spoold/internal/outbox"
	"spoolkit/spoold/internal/queue"
	"spoolkit/spoold/internal/schedule"
)

// dropLimit is how long a command other than wait waits for a file to leave IN.
const dropLimit = 5 * time.Second

// answer serves one call on the control socket, outside the loop.
func (d *daemon) answer(ctx context.Context, caller control.Caller, request *control.Request) (control.Response, error) {
	switch uid := caller.UID; {
	case uid < 0:
		return control.Response{}, service.WithStatus(service.Denied, errors.New("the kernel does not say who you are"))
	case request.Op == "submit":
		return d.submit(uid, request)
	case request.Op == "wait":
		return d.wait(caller.Await(ctx), uid, request.Words)
	case request.Op == "history":
		return d.search(uid, request)
	case request.Op == "nodes":
		return d.respond(func() control.Response { return control.Response{Nodes: d.nodes()} })
	case request.Op == "drain" || request.Op == "resume":
		return control.Response{}, d.change(func() error { return d.drain(uid, request.Words, request.Op == "drain") })
	case request.Op == "status" && len(request.Words) == 0:
		if !request.Commands {
			uid = nobody // unpacking specs would be most of the work
		}
		return d.respond(func() control.Response { return control.Response{Queue: d.listing(request.Limit, uid)} })
	}
	ctx, cancel := context.WithTimeout(ctx, dropLimit)
	defer cancel()
	jobs, err := d.find(ctx, caller.UID, request.Words)
	switch {
	case err != nil:
		return control.Response{}, err
	case request.Op == "status":
		return d.respond(func() control.Response { return control.Response{Queue: d.listingOf(jobs)} })
	case request.Op == "tail" && len(jobs) == 1:
		return d.tail(jobs[0], request.Point)
	case request.Op == "retry" && len(jobs) == 1:
		id, err := d.retry(jobs[0])
		return control.Response{ID: id}, err
	}
	return control.Response{}, d.change(func() error { return d.steerAll(caller.UID, jobs, request) })
}

// respond returns a response that is made in the loop.
func (d *daemon) respond(build func() control.Response) (control.Response, error) {
	var response control.Response
	if err := d.ask(func() error { response = build(); return nil }); err != nil {
		return control.Response{}, err
	}
	return response, nil
}

func badInput(format string, args ...any) error {
	return service.WithStatus(service.BadInput, fmt.Errorf(format, args...))
}

func validName(name folder.Name) bool {
	return name != "" && name[0] != '.' && !strings.ContainsAny(string(name), "/\x00")
}

func (d *daemon) submit(uid int, request *control.Request) (control.Response, error) {
	user, known, err := lookUp(uid)
	if err != nil {
		return control.Response{}, service.WithStatus(service.TryAgain, err)
	}
	name := job.NameOf(cmp.Or(request.Words...))
	if name != "" && !validName(name) || !filepath.IsAbs(request.Dir) {
		return control.Response{}, badInput("a job's name may not start with a dot, or hold a slash")
	}
	a := newArrival(name, user, known, d.inbox.Shared())
	if a.mayScript = true; a.refusal == nil && request.Spec == nil {
		a.File, a.refusal = job.Parse(request.File)
	} else if a.refusal == nil {
		a.Spec = *request.Spec
		a.refusal, a.Program = a.Check(), path.Clean(a.Program)
	}
	if a.Dir, a.numbered = request.Dir, name == ""; a.numbered {
		a.name = "job"
		if program := folder.Name(path.Base(a.Program)); request.Spec != nil && validName(program) && len(program) < maxName/2 {
			a.name = program
		}
	}
	if err := d.database.check(a); err != nil {
		return control.Response{}, err
	}
	d.setup.Load().admit(a)
	var j *queue.Job
	if err := d.change(func() (err error) { j, err = d.add(a); return err }); err != nil {
		return control.Response{}, err
	}
	if !a.numbered { // a script may now look for its log, and must not find an earlier one
		_ = d.afterChores() // the job is safe even if the daemon stops
	}
	if a.refusal != nil {
		return control.Response{}, badInput("job %d is rejected: %w", j.ID, a.refusal)
	}
	return control.Response{ID: j.ID}, nil
}

// wait returns the logs of jobs once they have appeared. With no words, it
// waits for all that the user has in IN and in the queue.
func (d *daemon) wait(ctx context.Context, uid int, words []folder.Name) (response control.Response, err error) {
	var jobs []*queue.Job
	if len(words) == 0 {
		jobs, err = d.findAll(ctx, uid)
	} else {
		jobs, err = d.find(ctx, uid, words)
	}
	if err != nil {
		return response, err
	}
	var ends []chan struct{}
	err = d.ask(func() error {
		for _, j := range jobs {
			if !j.Published && d.ends[j.ID] == nil {
				d.ends[j.ID] = make(chan struct{})
			}
			ends = append(ends, d.ends[j.ID])
		}
		return nil
	})
	if err != nil {
		return response, err
	}
	for i, ended := range ends {
		if ended != nil {
			select {
			case <-ended:
			case <-ctx.Done():
				return response, ctx.Err()
			}
		}
		response.Records = append(response.Records, *jobs[i].Final)
	}
	return response, nil
}

// tail says where the output of a job, or of a point from 1, is to be read.
func (d *daemon) tail(j *queue.Job, point int) (control.Response, error) {
	if j.Points > 0 && point == 0 {
		return control.Response{}, badInput("job %d is a sweep; choose one of its points with --point", j.ID)
	} else if point < 0 || point > j.Points {
		return control.Response{}, badInput("job %d has %d points", j.ID, j.Points)
	}
	point = max(0, point-1)
	response, err := d.respond(func() control.Response {
		view := *j
		view.Superseded = j.Superseded || j.Published && d.place(j).Head().ID != j.ID
		place, record := d.pointPlace(&view, point), outbox.Record{ID: j.ID, Verdict: outbox.Verdict{State: outbox.Waiting}}
		var paths []folder.Name
		if r := d.byKey[schedule.Key{ID: j.ID, Point: point}]; r != nil {
			d.showRun(r)
			record.State, record.Started = outbox.Running, r.Started
			paths = []folder.Name{folder.Name(place.Path(outbox.LiveOut)), folder.Name(place.Path(outbox.LiveErr))}
		} else if j.Published || j.Points > 0 && !j.Waits(point) && place.Head().ID != 0 {
			record.State, record.Ended = place.Head().State, time.Now()
			paths = []folder.Name{folder.Name(place.Path(outbox.Res)), folder.Name(place.Path(outbox.Log))}
		}
		return control.Response{Records: []outbox.Record{record}, Paths: paths}
	})
	return response, cmp.Or(err, d.afterChores())
}

// steerAll changes all of the jobs, or none.
func (d *daemon) steerAll(uid int, jobs []*queue.Job, request *control.Request) error {
	slices.SortFunc(jobs, func(a, b *queue.Job) int { return cmp.Compare(a.ID, b.ID) })
	jobs = slices.Compact(jobs) // two words may mean one job
	limit := time.Duration(d.setup.Load().MaxTimeout)
	for _, j := range jobs {
		switch {
		case j.Final != nil && (request.Op != "cancel" || len(jobs) == 1):
			return badInput("job %d has ended as %s", j.ID, j.Final.State)
		case request.Op == "hold" && j.Points == 0 && len(j.Runs()) > 0:
			return badInput("job %d is running; only a job that waits can be held", j.ID)
		case request.Op == "release" && j.HeldForUser && !isAdmin(uid):
			return service.WithStatus(service.Denied, fmt.Errorf("job %d is held by the administrator", j.ID))
		case request.Op == "extend" && (request.By <= 0 || request.By > config.MaxDuration-j.Timeout):
			return badInput("a timeout can only grow, and to ten years at most")
		case request.Op == "extend" && limit != 0 && j.Timeout+request.By > limit && !isAdmin(uid):
			return badInput("job %d would pass max_timeout, %s; ask the administrator", j.ID, config.FormatDuration(limit))
		}
	}
	user, _, _ := lookUp(uid)
	for _, j := range jobs {
		steering := j.Steering
		switch {
		case j.Final != nil:
			continue
		case request.Op == "cancel":
			d.stop(j, outbox.Verdict{State: outbox.Cancelled, Reason: "cancelled by " + user.Name})
			continue
		case request.Op == "hold":
			steering.Held, steering.HeldForUser = true, j.HeldForUser || uid != j.Owner.UID
		case request.Op == "release":
			steering.Held, steering.HeldForUser = false, false
		case request.Op == "extend":
			steering.Timeout += request.By
		default:
			return service.WithStatus(service.Usage, errors.New("the running daemon lacks this command; restart it"))
		}
		d.steer(j, steering)
		d.enqueue(j)
		d.amend(j)
	}
	return nil
}

// drain stops or resumes starts on hosts, or with none on all.
func (d *daemon) drain(uid int, words []folder.Name, on bool) error {
	if !isAdmin(uid) {
		return service.WithStatus(service.Denied, errors.New("only the administrator may drain and resume"))
	}
	var names []string
	for _, word := range words {
		name := strings.ToLower(string(word))
		for _, host := range d.hosts {
			if host.Local && name == "localhost" {
				name = host.Name
			}
		}
		if _, known := d.hosts[name]; !known && !d.queue.Drained[name] {
			return badInput("there is no host %s; spoold nodes lists them", word)
		}
		names = append(names, name)
	}
	if len(names) == 0 {
		names = []string{""}
	}
	for _, name := range names {
		d.queue.Apply(queue.Change{Drain: &queue.Drain{Host: name, On: on}})
	}
	d.setHosts()
	return nil
}
