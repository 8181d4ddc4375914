package task

import (
	"cmp"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
	"github.com/billet-sched/billet/pkg/api"
)

// Save adds the tasks to a snapshot.
func (x *Table) Save(to *snapshot.Snapshot) {
	x.saveLinks(&to.Pool)
	x.saveContexts(&to.Pool)
	tasks, gangs := x.reachable()
	for len(tasks) > 0 {
		part := partOf(tasks[:min(len(tasks), snapshot.PartLength)], gangs)
		to.Parts = append(to.Parts, part)
		tasks = tasks[len(part.Tasks):]
	}
}

// reference is how a snapshot names a task.
func (t *Task) reference() uint64 {
	if t.IsRemainder() {
		return t.serial | snapshot.RemainderBit
	}
	return t.serial
}

func references(tasks []*Task) []uint64 {
	list := make([]uint64, len(tasks))
	for i, t := range tasks {
		list[i] = t.reference()
	}
	return list
}

func (x *Table) saveLinks(pool *snapshot.Pool) {
	pool.Tasks = len(x.byID)
	pool.Serial = x.serial
	pool.Ended = references(x.ended)
	pool.EndedWithOutputs = references(x.endedWithOutputs)
	pool.Warned = references(x.warned)
	pool.Cancellations = slices.Clone(x.cancellations)
	for _, id := range slices.Sorted(maps.Keys(x.dependents)) {
		open := slices.DeleteFunc(slices.Clone(x.dependents[id]), func(t *Task) bool { return !t.Open() })
		if len(open) > 0 {
			pool.Dependents = append(pool.Dependents, snapshot.Dependents{Of: id, Tasks: references(open)})
		}
	}
	for _, r := range x.reservations {
		for _, t := range r.tasks {
			image := snapshot.Reservation{
				Host: r.host.ID(), Task: t.serial, Progress: snapshot.At(r.progress), LostWork: r.departures > 0, Preempts: t.Preempts(),
			}
			for _, victim := range t.Victims() {
				image.Victims = append(image.Victims, snapshot.Victim{Task: victim.serial, Deadline: snapshot.At(victim.PreemptAt())})
			}
			pool.Reservations = append(pool.Reservations, image)
		}
	}
	for _, a := range x.unannounced {
		pool.Unannounced = append(pool.Unannounced, a.id)
	}
}

func (x *Table) saveContexts(pool *snapshot.Pool) {
	for name, c := range x.contexts {
		if c.emptied != nil {
			continue
		}
		if c.HasForgotten() || c.failing || !c.failedAt.IsZero() || c.byOwner != nil {
			pool.Contexts = append(pool.Contexts, c.image())
		}
		if !c.begun {
			pool.Unbegun = append(pool.Unbegun, name)
		}
	}
	slices.Sort(pool.Unbegun)
	slices.SortFunc(pool.Contexts, func(a, b snapshot.Context) int { return cmp.Compare(a.Name, b.Name) })
	for e := x.emptied.Front(); e != nil; e = e.Next() {
		pool.Contexts = append(pool.Contexts, e.Value.(*Context).image())
	}
}

func (c *Context) image() snapshot.Context {
	image := snapshot.Context{Name: c.name, Verdict: c.Verdict.image(), Empty: c.emptied != nil}
	if c.byOwner == nil {
		image.Owners = []snapshot.OwnerVerdict{{Owner: c.firstOwner, Verdict: image.Verdict}}
	}
	for _, owner := range slices.Sorted(maps.Keys(c.byOwner)) {
		image.Owners = append(image.Owners, snapshot.OwnerVerdict{Owner: owner, Verdict: c.byOwner[owner].image()})
	}
	return image
}

func (v *Verdict) image() snapshot.Verdict {
	return snapshot.Verdict{Forgotten: v.forgotten.image(), Failing: v.failing, FailedAt: snapshot.At(v.failedAt), Begun: v.begun}
}

func (c *counts) image() snapshot.EndedCounts {
	return snapshot.EndedCounts{Succeeded: c.succeeded, Failed: c.failed, Cancelled: c.cancelled, Lost: c.lost}
}

// reachable lists by serial the tasks that are kept, each array's remainder before its members. It adds the forgotten
// ones that are still needed: an array's failure, and the members of a gang. It also names each gang by a serial.
func (x *Table) reachable() ([]*Task, map[*Gang]uint64) {
	entries := make([]*Task, 0, len(x.arrivals))
	gangs := map[*Gang]uint64{}
	for _, t := range x.arrivals {
		if t.forgotten {
			continue
		}
		entries = append(entries, t)
		if t.gang == nil || gangs[t.gang] != 0 {
			continue
		}
		gangs[t.gang] = t.serial
		for _, member := range t.gang.members {
			if entry := member.entry(); entry.forgotten && member.index == 0 {
				entries = append(entries, entry)
			}
		}
	}
	if len(gangs) > 0 {
		slices.SortFunc(entries, BySerial)
	}
	list := make([]*Task, 0, len(x.byID)+len(x.arrays))
	for _, t := range entries {
		list = append(list, t)
		a := t.array
		if a == nil {
			continue
		}
		from := len(list)
		list = append(list, a.members...)
		if f := a.failure; f != nil && f != t && f.forgotten && t.gang == nil {
			at, _ := a.search(f.index)
			list = slices.Insert(list, from+at, f)
		}
	}
	return list, gangs
}

// partBytes ends a part early, so that large tasks do not make a huge frame.
const partBytes = 1 << 20

// partOf returns a part with as many of the tasks as fit.
func partOf(tasks []*Task, gangs map[*Gang]uint64) snapshot.Part {
	size := 0
	for i, t := range tasks {
		if size > partBytes {
			tasks = tasks[:i]
			break
		}
		if t == t.entry() {
			size += t.Bytes()
		}
	}
	part := snapshot.Part{Tasks: make([]snapshot.Task, len(tasks))}
	specs, origins := map[*api.Task]int{}, map[*origin]int{}
	for i, t := range tasks {
		part.Tasks[i] = t.image()
		if t != t.entry() {
			continue
		}
		at, known := origins[t.origin]
		if !known {
			if _, known := specs[t.spec]; !known {
				specs[t.spec] = len(part.Specs)
				part.Specs = append(part.Specs, t.spec)
			}
			at = len(part.Origins)
			origins[t.origin] = at
			part.Origins = append(part.Origins, t.originImage(specs[t.spec]))
		}
		part.Tasks[i].Request = t.requestImage(at, gangs[t.gang])
	}
	return part
}

func (t *Task) originImage(spec int) snapshot.Origin {
	o := snapshot.Origin{Spec: spec, Context: t.context, Owner: t.owner, Trace: t.trace, Submitted: snapshot.At(t.submitted)}
	if t.pin != nil {
		o.Pin = t.pin.first
		o.ImageDigest = t.pin.digest
	}
	return o
}

func (t *Task) image() snapshot.Task {
	image := snapshot.Task{
		Index: t.index, State: t.state, Started: snapshot.At(t.started), Ended: snapshot.At(t.ended),
		RunTime: t.runTime, ExitCode: t.exitCode, Ran: t.ran, Forgotten: t.forgotten,
	}
	if path := t.queue.Path(); path != api.DefaultQueue {
		image.Queue = path
	}
	if t.class != nil || t.IsRemainder() {
		image.Pending = snapshot.At(t.pendingSince)
	}
	if r := t.retry; r != nil && (r.reason != "" || r.used > 0 || len(r.failedOn) > 0 || r.stopping != "") {
		image.Retry = &snapshot.RetryState{
			Reason: r.reason, RetriesUsed: r.used, FailedOn: r.failedOn, RetryAt: snapshot.At(r.retryAt), GivenUp: r.givenUp,
			Stopping: r.stopping, Evicted: r.evicted, Free: r.free,
		}
	}
	for i := range t.attempts {
		image.Attempts = append(image.Attempts, t.attempts[i].image())
	}
	return image
}

func (a *Attempt) image() snapshot.Attempt {
	image := snapshot.Attempt{Host: a.Host.ID(), Key: a.Key, Event: a.event, Since: snapshot.At(a.Since), GPUs: a.GPUs, Why: &a.Why}
	image.Outputs = a.outputs
	if e := a.end; e != nil {
		image.End = &snapshot.AttemptEnd{Started: snapshot.At(e.started), Ended: snapshot.At(e.ended), ExitCode: e.exitCode, Reason: e.reason}
	}
	return image
}

func (t *Task) requestImage(origin int, gang uint64) *snapshot.Request {
	r := &snapshot.Request{
		ID: t.id, Anonymous: t.anonymous, Origin: origin, Command: t.command, Env: t.env,
		Serial: t.serial, Fingerprint: t.fingerprint, Gang: gang,
	}
	if a := t.array; a != nil {
		r.Begun = a.begun
		if a.failure != nil {
			r.Failure = a.failure.reference()
		}
		r.Array = &snapshot.Array{
			Next: a.next, Early: slices.Sorted(maps.Keys(a.early)), Announced: a.announced, RemainderForgotten: a.remainderForgotten,
			Forgotten: a.forgotten.image(), Started: snapshot.At(a.started), Ended: snapshot.At(a.ended),
		}
	}
	return r
}
