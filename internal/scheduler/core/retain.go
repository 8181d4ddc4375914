package core

import (
	"slices"
	"time"
)

// keepAtLeast outranks Config.KeepTasks, so that whoever waits on a burst of
// tasks can still read their results.
const keepAtLeast = time.Minute

// Tick does what depends on time alone. Call it a few times a second, after the
// step's other inputs.
func (s *State) Tick() {
	if s.mustering {
		s.callRoll()
		return
	}
	s.Continue()
	s.reviewStanding()
	s.vacate()
	s.giveUpStalled()
	s.forgive()
	s.endDelays()
	s.retryGangs()
	// The task that a queue gave way to may since have lost its host, which nothing announces.
	for _, q := range s.queues {
		q.unstall()
	}
	s.place()
	// Only after a whole pass is it known what does not fit.
	if !s.passCut {
		s.preempt()
		s.reconsiderReservations()
		s.reserve()
	}
	s.forgetOld()
	s.forgetContexts()
	s.forgetHosts()
}

// maxForgotten is how many tasks one tick forgets.
const maxForgotten = 32 << 10

func (s *State) forgetOld() {
	n := 0
	for ; n < min(len(s.ended), maxForgotten) && s.ended[n].announced(); n++ {
		age := s.now.Sub(s.ended[n].ended)
		if age < s.cfg.KeepFor && (len(s.ended)-n <= s.cfg.KeepTasks || age < keepAtLeast) {
			break
		}
	}
	if n > 0 {
		s.decide(Change{Kind: forgotten, Count: n, Counted: true})
	}
}

// announced reports whether an ended task has had its final events.
func (t *task) announced() bool { return !t.isRest() || t.array.announced == t.array.size() }

// forgetLarge forgets an owner's oldest ended tasks that count against its limit, to free so many bytes.
func (s *State) forgetLarge(owner string, bytes int, keep map[string]bool) {
	var ids []string
	for _, t := range s.ended {
		if bytes <= 0 || len(ids) == maxForgotten || s.now.Sub(t.ended) < keepAtLeast {
			break
		}
		if t.owner != owner || keep[t.id] || keep[t.request()] || !t.announced() || t.bytes() == 0 || t.array != nil && t.array.open() > 0 {
			continue
		}
		ids = append(ids, t.id)
		bytes -= t.bytes() / max(1, t.spec.Count)
	}
	if len(ids) > 0 {
		s.decide(Change{Kind: forgottenEarly, Tasks: ids})
	}
}

// remember counts an attempt that has ended, and was never assigned in this state.
func (s *State) remember(t *task, h *host) {
	s.index.Remember(h.Host, t.owner)
	h.kept++
}

func (s *State) applyForgotten(n int, counted bool) {
	s.forget(s.ended[:n], counted)
	clear(s.ended[:n])
	s.ended = s.ended[n:]
	if len(s.arrivals) > 2*(len(s.tasks)+len(s.arrays)) {
		s.arrivals = slices.DeleteFunc(s.arrivals, isForgotten)
	}
}

func (s *State) applyForgottenEarly(ids []string) {
	listed := map[string]bool{}
	for _, id := range ids {
		listed[id] = true
	}
	var tasks []*task
	s.ended = slices.DeleteFunc(s.ended, func(t *task) bool {
		if listed[t.id] {
			tasks = append(tasks, t)
		}
		return listed[t.id]
	})
	s.forget(tasks, true)
	s.arrivals = slices.DeleteFunc(s.arrivals, isForgotten)
}

func isForgotten(t *task) bool { return t.forgotten }

// forget drops entries of ended from everything else. If they are counted, their contexts remember how they ended.
func (s *State) forget(tasks []*task, counted bool) {
	arrays := map[*array]struct{}{}
	for _, t := range tasks {
		n := t.represents()
		s.eachTally(t, func(g *tally) { g.kept.add(t.state, -n) })
		if t.array != nil {
			t.array.forgotten.add(t.state, n)
		}
		if counted {
			s.contexts[t.context].forgotten.add(t.state, n)
		}
		s.leaveContext(t)
		for _, a := range t.attempts {
			s.index.Forget(a.host.Host, t.owner)
			a.host.kept--
		}
		if t.isRest() {
			t.array.restForgotten = true
		} else {
			t.forgotten = true
			delete(s.tasks, t.id)
		}
		switch a := t.array; {
		case a == nil:
			s.unregister(t)
		case a.kept.total() == 0:
			a.rest.forgotten = true
			delete(s.arrays, a.id)
			s.unregister(a.rest)
		}
		if t.array != nil && t.gang == nil {
			arrays[t.array] = struct{}{}
		}
	}
	for a := range arrays {
		a.members = slices.DeleteFunc(a.members, isForgotten)
	}
}

func (s *State) unregister(t *task) {
	s.countNumbered(t.id, -1)
	s.adjustOwner(t.owner, 0, -t.bytes())
}
