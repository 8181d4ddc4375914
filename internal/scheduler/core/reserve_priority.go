package core

import (
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
)

// A reservation keeps a host from other queues, and from the tasks that come after it in its own. It
// gives no right over a higher priority there, which may use the host, its part of a limit and its
// place among the pool's reservations.

func (l *line) outranks(h *host) bool {
	if len(h.reservers) == 0 {
		return false
	}
	t := h.reservers[0]
	return t.spec.Priority < l.key.priority && t.queue == l.queue && !t.preempts
}

// yields reports whether a reserved host must first let a higher priority have its turn. It wakes such a line that it can take.
func (s *State) yields(h *host) bool {
	if len(h.reservers) == 0 || h.reservers[0].preempts {
		return false
	}
	q, priority := h.reservers[0].queue, h.reservers[0].spec.Priority
	plain, _ := q.backlog.Above(h.Host, priority)
	gang := s.gangs.best(func() (*gangClass, bool) { return q.gangBacklog.Above(h.Host, priority) })
	if l := moreUrgent(plain, gang); l != nil && q.hasTurn() {
		s.wake(l, h)
	} else if l != nil {
		s.wake(l, nil)
	}
	return len(q.ready) > 0 && q.hasTurn() && q.ready[0].outranks(h)
}

// outranked lists the reservations that a line outranks, by one task of each, the least urgent first.
func (s *State) outranked(l *line) (tasks []*task) {
	for _, h := range s.reservedHosts {
		if l.outranks(h) {
			tasks = append(tasks, h.reservers[0])
		}
	}
	slices.SortStableFunc(tasks, func(a, b *task) int { return b.line.compare(a.line) })
	return slices.CompactFunc(tasks, func(a, b *task) bool { return a.gang != nil && a.gang == b.gang })
}

// reservationsInTheWay returns outranked reservations without which a line would be within all limits, or nil.
func (s *State) reservationsInTheWay(l *line) []*task {
	var tasks []*task
	var freed allowance
	for _, t := range s.outranked(l) {
		over := l.overrunWithout(freed)
		if over.code == "" {
			return tasks
		}
		if over.code != activity.OwnerLimit || t.owner == l.key.owner {
			tasks = append(tasks, t)
			freed.add(t, l.key.owner)
		}
	}
	if l.overrunWithout(freed).code != "" {
		return nil
	}
	return tasks
}

// add counts in the reservation of a task or of its gang.
func (r *allowance) add(t *task, owner string) {
	var sum fleet.Amounts
	for _, member := range t.party() {
		sum = sum.Plus(member.need())
	}
	r.queue = r.queue.Plus(sum)
	if t.owner == owner {
		r.owner = r.owner.Plus(sum)
	}
}

// outrank ends some reservations for a line's sake.
func (s *State) outrank(l *line, tasks []*task) {
	for _, t := range tasks {
		if t.reservation != nil {
			s.giveUp(t, l.first().id+" has a higher priority")
		}
	}
}

// reserveInstead gives a line that is due a reservation in place of some that it outranks, and reports whether it did.
func (s *State) reserveInstead(l *line) bool {
	outranked := s.outranked(l)
	if outranked == nil {
		return false
	}
	ending := s.reservationsInTheWay(l)
	if ending == nil && l.overrun().code != "" {
		return false
	}
	party := l.party()
	hosts := s.hostsToReserve(party, func(h *host) bool { return len(h.reservers) == 0 || l.outranks(h) })
	if hosts == nil {
		return false
	}
	for _, h := range hosts {
		ending = append(ending, h.reservers...)
	}
	if len(ending) == 0 && !s.roomToReserve() {
		ending = outranked[:1]
	}
	s.outrank(l, ending)
	s.reserveAll(party, hosts)
	return true
}
