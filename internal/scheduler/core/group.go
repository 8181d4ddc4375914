package core

import (
	"cmp"
	"iter"

	"github.com/billet-sched/billet/pkg/api"
)

// failureOf returns the task that keeps an id from succeeding, if one has ended so.
func (s *State) failureOf(id string) *task {
	if a := s.arrays[id]; a != nil {
		return a.failure
	}
	if t := s.find(id); t != nil && t.state.Final() && t.state != api.Succeeded {
		return t
	}
	return nil
}

// open reports whether an entry of arrivals, which is a task or an array's rest, has work that has not ended.
func (t *task) open() bool {
	if t.isRest() {
		return t.array.open() > 0
	}
	return !t.state.Final()
}

// allTasks yields, by serial, the tasks that have been created and are not forgotten.
func (s *State) allTasks() iter.Seq[*task] {
	return func(yield func(*task) bool) {
		for i, entry := range s.arrivals {
			tasks := s.arrivals[i : i+1]
			if entry.array != nil {
				tasks = entry.array.members
			}
			for _, t := range tasks {
				if !t.forgotten && !yield(t) {
					return
				}
			}
		}
	}
}

func (s *State) applyAccepted(c *Change) {
	size := max(1, c.Spec.Count)
	t := &task{
		source: s.shelves.sourceOf(c.Spec, c.Context, c.Client, c.Trace, s.now), trouble: &untroubled,
		id: c.Task, anonymous: c.Spec.ID == "", command: c.Spec.Command, env: c.Spec.Env,
		serial: s.serial + 1, digest: c.Print, queue: s.queues[cmp.Or(c.Queue, api.DefaultQueue)], state: api.Pending,
	}
	s.serial += uint64(size)
	if leader := s.named(c.Gang); leader != nil {
		t.gang = leader.gang
	} else if c.Gang != "" {
		t.gang = new(gang)
	}
	if t.gang != nil {
		t.gang.open += size
	}
	if context := s.enterContext(c.Context); c.Afresh {
		context.forgotten = counts{}
	}
	if c.Spec.Count > 0 {
		t.array = &array{id: t.id, rest: t, early: map[int32]struct{}{}}
	}
	s.register(t)
	s.countIn(t, size)
	switch {
	case t.array == nil:
		s.index.Observe(t.spec)
		s.noteFresh(t)
		if t.gang != nil {
			t.gang.members = append(t.gang.members, t)
		}
	case t.gang != nil:
		s.deferGang(t.array)
	}
	s.await(t)
	for a := t.array; a != nil && !c.Lazy && a.next < a.size(); {
		s.createNamed(api.MemberID(a.id, int(a.next)))
	}
}

// register enters a single task or an array under its id.
func (s *State) register(t *task) {
	if t.array != nil {
		s.arrays[t.id] = t.array
	} else {
		s.tasks[t.id] = t
	}
	s.arrivals = append(s.arrivals, t)
	s.countNumbered(t.id, 1)
	s.adjustOwner(t.owner, 0, t.bytes())
}

// countIn adds n tasks in the state of t to its tallies and its owner's account.
func (s *State) countIn(t *task, n int) {
	s.eachTally(t, func(g *tally) { g.kept.add(t.state, n) })
	if !t.state.Final() {
		s.adjustOwner(t.owner, n, 0)
	}
}

// deferGang notes an array whose members are to be created with the rest of their gang.
func (s *State) deferGang(a *array) {
	g := a.rest.gang
	if len(s.partial[g]) == 0 {
		s.partialOrder = append(s.partialOrder, g)
	}
	s.partial[g] = append(s.partial[g], a)
}

// await has a new task or array wait for those in its After, or else for a host.
func (s *State) await(t *task) {
	for _, id := range t.spec.After {
		// One that is still unknown comes later in the same document.
		if !s.TaskState(id).Final() {
			s.createNamed(id)
			t.blockers++
			s.dependents[id] = append(s.dependents[id], t)
		}
	}
	switch {
	case t.blockers == 0:
		s.unblocked(t)
	case t.array != nil:
		s.fill(t.array, nil)
	}
}

func (s *State) unblocked(t *task) {
	switch {
	case t.array != nil:
		s.admitArray(t.array)
	case t.state == api.Pending && t.line == nil && !t.delayed():
		s.enqueue(t)
		s.noteFresh(t)
	}
}

// noteTimes widens an array's times to those of a member that has ended, as its host measured them.
func (a *array) noteTimes(t *task) {
	started, ended := measured(t.started, t.ended, t.runTime)
	if !started.IsZero() && (a.started.IsZero() || started.Before(a.started)) {
		a.started = started
	}
	if ended.After(a.ended) {
		a.ended = ended
	}
}

// noteEnd tells a task's groups, and those that wait for it, that it has ended.
func (s *State) noteEnd(t *task) {
	s.adjustOwner(t.owner, -t.represents(), 0)
	s.contexts[t.context].noteEnd(t)
	if !t.isRest() {
		s.unblock(t.id)
	}
	if a := t.array; a != nil {
		a.noteTimes(t)
		if t.state != api.Succeeded && a.failure == nil {
			a.failure = t
		}
		if a.open() == 0 {
			s.unblock(a.id)
		}
	}
	if g := t.gang; g != nil {
		g.open -= t.represents()
		if l := s.lines[t.gangKey()]; l != nil {
			s.reorder(l)
		}
	}
}

func (s *State) unblock(id string) {
	for _, next := range s.dependents[id] {
		next.blockers--
		if next.blockers == 0 {
			s.unblocked(next)
		}
	}
	delete(s.dependents, id)
}
