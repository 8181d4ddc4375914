package pass

import (
	"slices"

	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/queue"
	"github.com/billet-sched/billet/internal/scheduler/core/state/task"
	"github.com/billet-sched/billet/pkg/activity"
)

// A reservation keeps a host from other queues, and from the tasks that come after it in its own. It
// gives no right over a higher priority there, which may use the host, its part of a limit and its
// place among the pool's reservations.

// outranks reports whether a class has such a right over a reservation, which may be nil.
func outranks(c *task.Class, r *task.Reservation) bool {
	return r != nil && !r.Preempts() && r.First().Queue() == c.Queue() && r.First().Spec().Priority < c.Priority()
}

// defersToPriority reports whether a reserved host must first let a higher priority be tried. It wakes such a class that may fit it.
func (p *Scheduler) defersToPriority(h *host.Host) bool {
	r := p.Tasks.ReservationOn(h)
	if r == nil || r.Preempts() {
		return false
	}
	q, priority := p.queueOf(r.First().Queue()), r.First().Spec().Priority
	plain, _ := q.blocked.Above(h.Host, priority)
	gang := p.gangs.best(func() (*gangGroup, bool) { return q.blockedGangs.Above(h.Host, priority) })
	switch c := moreUrgent(plain, gang); {
	case c == nil:
	case q.stalled():
		p.wake(c)
	default:
		p.wakeBy(c, h)
	}
	return len(q.ready) > 0 && !q.stalled() && outranks(q.ready[0].Class, r)
}

// outranked lists the reservations that a class outranks, by one task of each, the least urgent first.
func (p *Scheduler) outranked(c *class) (tasks []*task.Task) {
	for _, r := range p.Tasks.Reservations() {
		if outranks(c.Class, r) {
			tasks = append(tasks, r.First())
		}
	}
	slices.SortStableFunc(tasks, func(a, b *task.Task) int { return b.Class().Compare(a.Class()) })
	return slices.CompactFunc(tasks, func(a, b *task.Task) bool { return a.Gang() != nil && a.Gang() == b.Gang() })
}

// reservationsInTheWay returns outranked reservations without which a class would be within all limits, or nil.
func (p *Scheduler) reservationsInTheWay(c *class) []*task.Task {
	var tasks []*task.Task
	var freed queue.Discount
	for _, t := range p.outranked(c) {
		over := c.overrunWithout(freed)
		if over.Code == "" {
			return tasks
		}
		sameOwner := t.Owner() == c.Owner()
		if over.Code == activity.OwnerLimit && !sameOwner {
			continue
		}
		tasks = append(tasks, t)
		for _, member := range t.Unit() {
			freed.Queue = freed.Queue.Plus(member.Need())
			if sameOwner {
				freed.Owner = freed.Owner.Plus(member.Need())
			}
		}
	}
	if c.overrunWithout(freed).Code != "" {
		return nil
	}
	return tasks
}

// outrank ends some tasks' reservations for a class's sake.
func (p *Scheduler) outrank(c *class, tasks []*task.Task) {
	for _, t := range tasks {
		if t.Reservation() != nil {
			p.unreserve(t, c.First().ID()+" has a higher priority")
		}
	}
}

// reserveInstead gives a class that is due a reservation in place of some that it outranks, and reports whether it did.
func (p *Scheduler) reserveInstead(c *class) bool {
	outranked := p.outranked(c)
	if outranked == nil {
		return false
	}
	ending := p.reservationsInTheWay(c)
	if ending == nil && c.overrun().Code != "" {
		return false
	}
	unit := c.Unit()
	hosts := p.hostsToReserve(unit, func(h *host.Host) bool { return p.unreserved(h) || outranks(c.Class, p.Tasks.ReservationOn(h)) })
	if hosts == nil {
		return false
	}
	for _, h := range hosts {
		if r := p.Tasks.ReservationOn(h); r != nil {
			ending = append(ending, r.Tasks()...)
		}
	}
	if len(ending) == 0 && !p.roomToReserve() {
		ending = outranked[:1]
	}
	p.outrank(c, ending)
	p.reserveAll(unit, hosts)
	return true
}
