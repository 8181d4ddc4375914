package task

import (
	"slices"
)

// Forgotten reports whether the table has dropped the task.
func (t *Task) Forgotten() bool { return t.forgotten }

func (s *Store) forgetOldest(n int, counted bool) bool {
	if n < 0 || n > len(s.ended) {
		return false
	}
	s.forget(s.ended[:n], counted)
	clear(s.ended[:n])
	s.ended = s.ended[n:]
	s.compactArrivals()
	return true
}

// compactArrivals removes the forgotten entries once they are the greater part.
func (s *Store) compactArrivals() {
	if len(s.arrivals) > 2*(len(s.byID)+len(s.arrays)) {
		s.arrivals = slices.DeleteFunc(s.arrivals, (*Task).Forgotten)
	}
}

func (s *Store) forgetListed(ids []string) {
	listed := map[string]bool{}
	for _, id := range ids {
		listed[id] = true
	}
	var tasks []*Task
	s.ended = slices.DeleteFunc(s.ended, func(t *Task) bool {
		if listed[t.id] {
			tasks = append(tasks, t)
		}
		return listed[t.id]
	})
	s.forget(tasks, true)
	s.arrivals = slices.DeleteFunc(s.arrivals, (*Task).Forgotten)
}

// forget drops entries of ended from everything else. If they are counted, their contexts remember how they ended.
func (s *Store) forget(tasks []*Task, counted bool) {
	arrays := map[*Array]struct{}{}
	for _, t := range tasks {
		s.forgetOne(t, counted)
		if t.array != nil && t.gang == nil {
			arrays[t.array] = struct{}{}
		}
	}
	for a := range arrays {
		a.members = slices.DeleteFunc(a.members, (*Task).Forgotten)
	}
}

func (s *Store) forgetOne(t *Task, counted bool) {
	n := t.represents()
	s.eachTally(t, func(g *tally) { g.kept.add(t.state, -n) })
	if t.array != nil {
		t.array.forgotten.add(t.state, n)
	}
	if counted {
		s.contexts[t.context].eachVerdict(t.owner, func(v *Verdict) { v.forgotten.add(t.state, n) })
	}
	s.leaveContext(t)
	for i := range t.attempts {
		s.hostStore.ForgetAttempt(t.attempts[i].Host, t.owner)
	}
	if t.IsRemainder() {
		t.array.remainderForgotten = true
	} else {
		t.forgotten = true
		delete(s.byID, t.id)
	}
	switch a := t.array; {
	case a == nil:
		s.unregister(t)
	case a.kept.total() == 0:
		a.remainder.forgotten = true
		delete(s.arrays, a.id)
		s.unregister(a.remainder)
	}
	s.observer.TaskForgotten(t)
}
