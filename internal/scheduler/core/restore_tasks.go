package core

import (
	"cmp"

	"github.com/billet-sched/billet/pkg/api"
)

func (r *restorer) addTask(image *taskImage) {
	request := image.Request
	switch {
	case request == nil && r.request.Array == nil:
		r.addMember(image, r.all[len(r.all)-1].index+1)
	case request == nil:
		r.addMember(image, image.Index)
	case r.sources[request.Source].spec.Count == 0:
		t := r.newEntry(request)
		r.readTask(t, image)
		r.keep(t)
		if !t.forgotten {
			r.register(t)
		}
	case request.Array == nil:
		// Version 1 begins with the first member. Until one turns out to be kept, the array is forgotten.
		rest := &taskImage{State: api.Pending, Queue: image.Queue, Forgotten: true}
		r.addArray(request, rest, &arrayImage{Next: int32(r.sources[request.Source].spec.Count)})
		r.addMember(image, 0)
	default:
		r.addArray(request, image, request.Array)
	}
}

func (r *restorer) newEntry(request *requestImage) *task {
	r.request = request
	t := &task{
		source: r.sources[request.Source], trouble: &untroubled, id: request.ID, anonymous: request.Anonymous,
		command: request.Command, env: request.Env, serial: request.Serial, digest: request.Print,
	}
	if request.Gang != 0 {
		if r.gangs[request.Gang] == nil {
			r.gangs[request.Gang] = new(gang)
		}
		t.gang = r.gangs[request.Gang]
	}
	return t
}

func (r *restorer) addArray(request *requestImage, rest *taskImage, image *arrayImage) {
	t := r.newEntry(request)
	a := &array{
		id: t.id, rest: t, next: image.Next, early: map[int32]struct{}{}, announced: image.Announced, restForgotten: image.RestForgotten,
		tally: tally{begun: request.Begun, forgotten: image.Forgotten.restore()}, started: image.Started.time(), ended: image.Ended.time(),
	}
	for _, index := range image.Early {
		a.early[index] = struct{}{}
	}
	t.array, r.array, r.rests[t.serial] = a, a, t
	r.readTask(t, rest)
	if request.Failure == t.reference() {
		a.failure = t
	}
	if t.forgotten {
		return
	}
	r.keepArray(a)
	if !a.restForgotten {
		r.countIn(t, a.uncreated())
	}
	if t.gang != nil && a.uncreated() > 0 && t.state == api.Pending {
		t.gang.open += a.uncreated()
		r.deferGang(a)
	}
}

func (r *restorer) keepArray(a *array) {
	a.rest.forgotten = false
	r.context(a.rest.context)
	r.register(a.rest)
}

func (r *restorer) addMember(image *taskImage, index int32) {
	a := r.array
	t := a.member(index)
	t.trouble = &untroubled
	r.readTask(t, image)
	if t.serial == r.request.Failure {
		a.failure = t
	}
	if !t.forgotten || t.gang != nil {
		a.members = append(a.members, t)
	}
	if t.state == api.Pending && len(t.attempts) == 0 {
		a.fresh++
	}
	if r.request.Array == nil {
		r.inferArray(a, t)
	}
	if !t.forgotten {
		r.tasks[t.id] = t
	}
	r.keep(t)
}

// inferArray works out from a member what version 1 does not say of its array.
func (r *restorer) inferArray(a *array, t *task) {
	if t.forgotten {
		a.forgotten.add(t.state, 1)
	} else if a.rest.forgotten {
		r.keepArray(a)
	}
	a.noteTimes(t)
}

func (r *restorer) readTask(t *task, image *taskImage) {
	t.state, t.exitCode, t.ran, t.forgotten = image.State, image.ExitCode, image.Ran, image.Forgotten
	t.pendingSince, t.started, t.ended, t.runTime = image.Pending.time(), image.Started.time(), image.Ended.time(), image.RunTime
	path := cmp.Or(image.Queue, api.DefaultQueue)
	t.queue = r.queues[path]
	if t.queue == nil {
		t.queue = &queue{path: path} // The task ended, and the queue was removed.
	}
	for _, a := range image.Attempts {
		h := r.hosts[a.Host]
		if t.forgotten && h == nil {
			h = newHost(api.Host{ID: a.Host})
		}
		t.attempts = append(t.attempts, attempt{host: h, key: a.Key, event: a.Event, since: a.Since.time(), gpus: a.GPUs, why: *a.Why, end: a.End.restore()})
	}
	x := image.Trouble
	if x == nil {
		return
	}
	t.own()
	t.reason, t.spent, t.failedOn, t.stopping, t.evicted, t.free = x.Reason, x.Spent, x.FailedOn, x.Stopping, x.Evicted, x.Free
	if x.RetryAt != 0 {
		r.delay(t, x.RetryAt.time())
	}
	if x.GivenUp {
		t.markGivenUp()
	}
}

func (r *restorer) context(name string) *taskContext {
	if r.contexts[name] == nil {
		r.contexts[name] = &taskContext{name: name, tally: tally{begun: true}}
	}
	return r.contexts[name]
}

// keep enters a task in its gang and, unless it is forgotten, in the tallies and on its hosts.
func (r *restorer) keep(t *task) {
	r.all = append(r.all, t)
	if t.gang != nil {
		t.gang.members = append(t.gang.members, t)
		t.gang.open += oneIf(!t.state.Final())
	}
	if t.forgotten {
		return
	}
	// This stands for version 1, which says nothing of contexts.
	if c := r.context(t.context); t.state.Final() && t.state != api.Succeeded && t.ended.After(c.failedAt) {
		c.failedAt = t.ended
	}
	r.countIn(t, 1)
	for _, a := range t.attempts[:len(t.attempts)-oneIf(t.active())] {
		r.remember(t, a.host)
	}
	if t.active() {
		r.occupy(t, r.claim(t))
	}
}

func (r *restorer) addContext(image *contextImage) {
	c := r.context(image.Name)
	c.forgotten, c.failing, c.failedAt, c.begun = image.Forgotten.restore(), image.Failing, image.FailedAt.time(), image.Begun
	if image.Empty {
		c.place = r.emptied.PushBack(c)
	}
}
