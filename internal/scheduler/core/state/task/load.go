package task

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/scheduler/core/snapshot"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/pkg/api"
)

// maxPresized bounds the room that is made for tasks before they are read.
const maxPresized = 2_000_000

// Loader fills an empty store from a snapshot. It panics on a reference to something that the snapshot lacks.
type Loader struct {
	s *Store
	// all has the tasks by serial, forgotten ones too.
	all        []*Task
	remainders map[uint64]*Task
	gangs      map[uint64]*Gang
	pins       map[uint64]*imagePin
	// origins are those of the part in hand. request and array are the last that were read.
	origins []*origin
	request *snapshot.Request
	array   *Array
}

// Loader returns a loader for the store, whose hosts must be loaded before its tasks.
func (s *Store) Loader(pool *snapshot.Pool) *Loader {
	room := min(max(0, pool.Tasks), maxPresized)
	s.byID = make(map[string]*Task, room)
	s.arrivals = make([]*Task, 0, room)
	s.serial = pool.Serial
	return &Loader{
		s: s, all: make([]*Task, 0, room),
		remainders: map[uint64]*Task{}, gangs: map[uint64]*Gang{}, pins: map[uint64]*imagePin{},
	}
}

// Load adds the tasks of a part.
func (l *Loader) Load(part *snapshot.Part) {
	l.origins = l.origins[:0]
	for _, o := range part.Origins {
		if o.Pin != 0 && l.pins[o.Pin] == nil {
			l.pins[o.Pin] = &imagePin{first: o.Pin, digest: o.ImageDigest}
		}
		shared := l.s.interned.origin(part.Specs[o.Spec], o.Context, o.Owner, o.Trace, o.Submitted.Time(), l.pins[o.Pin])
		l.origins = append(l.origins, shared)
	}
	for i := range part.Tasks {
		l.add(&part.Tasks[i])
	}
}

func (l *Loader) add(image *snapshot.Task) {
	request := image.Request
	switch {
	case request == nil && l.request.Array == nil:
		l.addMember(image, l.all[len(l.all)-1].index+1)
	case request == nil:
		l.addMember(image, image.Index)
	case l.origins[request.Origin].spec.Count == 0:
		t := l.newEntry(request)
		l.read(t, image)
		l.keep(t)
		if !t.forgotten {
			l.s.register(t)
		}
	case request.Array == nil:
		// Version 1 begins with the first member. Until one turns out to be kept, the array is forgotten.
		remainder := &snapshot.Task{State: api.Pending, Queue: image.Queue, Forgotten: true}
		l.addArray(request, remainder, &snapshot.Array{Next: int32(l.origins[request.Origin].spec.Count)})
		l.addMember(image, 0)
	default:
		l.addArray(request, image, request.Array)
	}
}

func (l *Loader) newEntry(request *snapshot.Request) *Task {
	l.request = request
	t := &Task{
		origin: l.origins[request.Origin], id: request.ID, anonymous: request.Anonymous,
		command: request.Command, env: request.Env, serial: request.Serial, fingerprint: request.Fingerprint,
	}
	if request.Gang != 0 {
		if l.gangs[request.Gang] == nil {
			l.gangs[request.Gang] = new(Gang)
		}
		t.gang = l.gangs[request.Gang]
	}
	return t
}

func countsOf(image snapshot.EndedCounts) counts {
	return counts{succeeded: image.Succeeded, failed: image.Failed, cancelled: image.Cancelled, lost: image.Lost}
}

func (l *Loader) addArray(request *snapshot.Request, remainder *snapshot.Task, image *snapshot.Array) {
	t := l.newEntry(request)
	a := &Array{
		id: t.id, remainder: t, next: image.Next, early: map[int32]struct{}{},
		announced: image.Announced, remainderForgotten: image.RemainderForgotten,
		tally:   tally{begun: request.Begun, forgotten: countsOf(image.Forgotten)},
		started: image.Started.Time(), ended: image.Ended.Time(),
	}
	for _, index := range image.Early {
		a.early[index] = struct{}{}
	}
	t.array = a
	l.array = a
	l.remainders[t.reference()] = t
	l.read(t, remainder)
	if request.Failure == t.reference() {
		a.failure = t
	}
	if t.forgotten {
		return
	}
	l.keepArray(a)
	if !a.remainderForgotten {
		l.s.countIn(t, a.Uncreated())
	}
	if t.gang != nil && a.Uncreated() > 0 && t.Pending() {
		t.gang.open += a.Uncreated()
		l.s.deferToGang(a)
	}
}

func (l *Loader) keepArray(a *Array) {
	a.remainder.forgotten = false
	l.context(a.remainder.context).addOwner(a.remainder.owner)
	l.s.register(a.remainder)
}

func (l *Loader) addMember(image *snapshot.Task, index int32) {
	a := l.array
	t := a.member(index)
	t.retry = nil
	l.read(t, image)
	if t.serial == l.request.Failure {
		a.failure = t
	}
	if !t.forgotten || t.gang != nil {
		a.members = append(a.members, t)
	}
	if t.Pending() && len(t.attempts) == 0 {
		a.untried++
	}
	if l.request.Array == nil {
		l.inferArray(a, t)
	}
	if !t.forgotten {
		l.s.byID[t.id] = t
	}
	l.keep(t)
}

// inferArray works out from a member what version 1 does not say of its array.
func (l *Loader) inferArray(a *Array, t *Task) {
	if t.forgotten {
		a.forgotten.add(t.state, 1)
	} else if a.remainder.forgotten {
		l.keepArray(a)
	}
	a.noteTimes(t)
}

func (l *Loader) read(t *Task, image *snapshot.Task) {
	t.state = image.State
	t.exitCode = image.ExitCode
	t.ran = image.Ran
	t.forgotten = image.Forgotten
	t.pendingSince = image.Pending.Time()
	t.started = image.Started.Time()
	t.ended = image.Ended.Time()
	t.runTime = image.RunTime
	t.queue = l.s.queues.Get(image.Queue)
	if t.queue == nil {
		t.queue = queue.Removed(cmp.Or(image.Queue, api.DefaultQueue))
	}
	for _, a := range image.Attempts {
		attempt := Attempt{Host: l.s.hosts.Get(a.Host), Key: a.Key, event: a.Event, Since: a.Since.Time(), GPUs: a.GPUs, Why: *a.Why}
		attempt.outputs = a.Outputs
		if t.forgotten && attempt.Host == nil {
			attempt.Host = host.Placeholder(a.Host)
		}
		if e := a.End; e != nil {
			attempt.end = &attemptEnd{started: e.Started.Time(), ended: e.Ended.Time(), exitCode: e.ExitCode, reason: e.Reason}
		}
		t.attempts = append(t.attempts, attempt)
	}
	r := image.Retry
	if r == nil {
		return
	}
	t.retry = &retryState{reason: r.Reason, used: r.RetriesUsed, failedOn: r.FailedOn, stopping: r.Stopping, evicted: r.Evicted, free: r.Free}
	if r.RetryAt != 0 {
		l.s.delay(t, r.RetryAt.Time())
	}
	if r.GivenUp {
		l.s.markGivenUp(t)
	}
}

// context returns a context, and makes it if it is new. Finish marks those that have not begun.
func (l *Loader) context(name string) *Context {
	c := l.s.contexts[name]
	if c == nil {
		c = &Context{name: name}
		c.begun = true
		l.s.contexts[name] = c
	}
	return c
}

// keep enters a task in its gang and, unless it is forgotten, in the tallies and on its hosts.
func (l *Loader) keep(t *Task) {
	l.all = append(l.all, t)
	if g := t.gang; g != nil {
		g.members = append(g.members, t)
		if !t.state.Final() {
			g.open++
		}
	}
	if t.forgotten {
		return
	}
	// Version 1 says nothing of contexts. For a later one, Finish overwrites this.
	c := l.context(t.context)
	c.addOwner(t.owner)
	c.eachVerdict(t.owner, func(v *Verdict) {
		v.begun = true
		if t.state.Final() && t.state != api.Succeeded && t.ended.After(v.failedAt) {
			v.failedAt = t.ended
		}
	})
	l.s.countIn(t, 1)
	over := t.attempts
	if t.Active() {
		over = over[:len(over)-1]
	}
	for i := range over {
		l.s.hostStore.RememberAttempt(over[i].Host, t.owner)
	}
	if t.Active() {
		l.s.occupy(t, l.s.claimOf(t))
	}
}

func (l *Loader) lookUp(reference uint64) *Task {
	if t := l.remainders[reference]; t != nil {
		return t
	}
	at, found := slices.BinarySearchFunc(l.all, reference, compareSerial)
	if !found {
		panic("it lacks a task that it refers to")
	}
	return l.all[at]
}

func (l *Loader) lookUpAll(references []uint64) []*Task {
	tasks := make([]*Task, len(references))
	for i, reference := range references {
		tasks[i] = l.lookUp(reference)
	}
	return tasks
}

// Finish restores what refers from one task to another, once all parts are loaded.
func (l *Loader) Finish(pool *snapshot.Pool) {
	s := l.s
	s.ended = l.lookUpAll(pool.Ended)
	s.endedWithOutputs = l.lookUpAll(pool.EndedWithOutputs)
	s.cancellations = pool.Cancellations
	for _, id := range pool.Unannounced {
		if s.arrays[id] == nil {
			panic("it lacks an array that it refers to")
		}
		s.unannounced = append(s.unannounced, s.arrays[id])
	}
	l.linkDependents(pool.Dependents)
	l.linkContexts(pool)
	for t := range s.All() {
		if t.Pending() && !t.Delayed() && (!t.AwaitsOthers() || !t.pendingSince.IsZero()) {
			s.enqueue(t, t.pendingSince)
		}
	}
	for _, image := range pool.Reservations {
		l.linkReservation(image)
	}
	s.warned = l.lookUpAll(pool.Warned)
}

func (l *Loader) linkDependents(images []snapshot.Dependents) {
	for _, d := range images {
		waiting := l.lookUpAll(d.Tasks)
		for i, t := range waiting {
			waiting[i] = t.entry() // Version 1 lists an array's members.
		}
		waiting = slices.Compact(waiting)
		for _, t := range waiting {
			t.blockers++
		}
		l.s.dependents[d.Of] = waiting
	}
}

func (l *Loader) linkContexts(pool *snapshot.Pool) {
	for _, image := range pool.Contexts {
		c := l.context(image.Name)
		for _, own := range image.Owners {
			c.addOwner(own.Owner)
		}
		for _, own := range image.Owners {
			c.VerdictFor(own.Owner).load(own.Verdict)
		}
		c.load(image.Verdict)
		if image.Empty {
			c.emptied = l.s.emptied.PushBack(c)
		}
	}
	for _, name := range pool.Unbegun {
		l.s.contexts[name].begun = false
	}
}

func (v *Verdict) load(image snapshot.Verdict) {
	v.forgotten = countsOf(image.Forgotten)
	v.failing = image.Failing
	v.failedAt = image.FailedAt.Time()
	v.begun = image.Begun
}

func (l *Loader) linkReservation(image snapshot.Reservation) {
	t := l.lookUp(image.Task)
	if !l.s.reserve(t, l.s.hosts.Get(image.Host), image.Preempts) {
		panic(fmt.Sprintf("task %s cannot reserve host %s", t.id, image.Host))
	}
	r := t.Reservation()
	r.progress = image.Progress.Time()
	if image.LostWork {
		r.departures = 1
	}
	for _, victim := range image.Victims {
		l.s.warn(l.lookUp(victim.Task), t, victim.Deadline.Time())
	}
}
