package task

import (
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
)

// Reservation keeps a host for one task, for some of a gang, or for the tasks of one class that preempt there.
type Reservation struct {
	host       *host.Host
	tasks      []*Task
	progress   time.Time
	departures int
	// estimate is a cache, and nil until it is needed.
	estimate *StartEstimate
}

// Host is the host that is kept.
func (r *Reservation) Host() *host.Host { return r.host }

// Tasks returns the tasks that the host is kept for. It is empty once the reservation has ended.
func (r *Reservation) Tasks() []*Task { return r.tasks }

// First returns the first of them.
func (r *Reservation) First() *Task { return r.tasks[0] }

// Preempts reports whether the reservation was made to take back a guarantee.
func (r *Reservation) Preempts() bool { return r.First().Preempts() }

// Progress is when the host was reserved, or work last left it.
func (r *Reservation) Progress() time.Time { return r.progress }

// Departures rises whenever work leaves the host. A snapshot keeps only whether it is zero.
func (r *Reservation) Departures() int { return r.departures }

// Reservation is nil unless a host is kept for the task.
func (t *Task) Reservation() *Reservation {
	if t.retry == nil {
		return nil
	}
	return t.retry.reservation
}

// Preempts reports whether the task's reservation was made to take back a guarantee.
func (t *Task) Preempts() bool { return t.retry != nil && t.retry.preempts }

// Victims returns the tasks that are stopped for that.
func (t *Task) Victims() []*Task {
	if t.retry == nil {
		return nil
	}
	return t.retry.victims
}

// Preemptor is the task that this one makes room for, or nil. It lasts until the attempt or that reservation ends.
func (t *Task) Preemptor() *Task {
	if t.retry == nil {
		return nil
	}
	return t.retry.preemptor
}

// PreemptAt is when a task that has a Preemptor is stopped.
func (t *Task) PreemptAt() time.Time { return t.retry.preemptAt }

// Reservations returns all of them, oldest first.
func (x *Table) Reservations() []*Reservation { return x.reservations }

// ReservationOn returns a host's reservation, or nil.
func (x *Table) ReservationOn(h *host.Host) *Reservation {
	if len(x.reservations) == 0 {
		return nil
	}
	return x.on(h).reservation
}

// Warned returns the victims that have not been ordered to stop yet.
func (x *Table) Warned() []*Task { return x.warned }

func (s *Store) reserve(t *Task, h *host.Host, preempts bool) bool {
	if t.class == nil || t.Reservation() != nil || h == nil {
		return false
	}
	on := s.editOn(h)
	if on.reservation == nil {
		on.reservation = &Reservation{host: h, progress: s.at.Now}
		s.reservations = append(s.reservations, on.reservation)
	}
	r := on.reservation
	r.tasks = append(r.tasks, t)
	t.editRetry().reservation = r
	t.retry.preempts = preempts
	t.class.reserved++
	s.queues.Charge(t.queue, t.owner, t.need)
	h.Reserved = h.Reserved.Plus(t.need)
	s.reservationChanged(r)
	return true
}

// Unreserve ends a host's reservation, if it has one.
func (s *Store) Unreserve(h *host.Host) {
	for r := s.ReservationOn(h); r != nil && len(r.tasks) > 0; {
		s.unreserveTask(r.First())
	}
}

// unreserveTask ends a task's reservation, and those of the rest of its gang.
func (s *Store) unreserveTask(of *Task) {
	if of.Reservation() == nil {
		return
	}
	for _, t := range of.Unit() {
		r := t.Reservation()
		if r == nil {
			continue
		}
		r.tasks = without(r.tasks, t)
		if len(r.tasks) == 0 {
			s.reservations = without(s.reservations, r)
			s.editOn(r.host).reservation = nil
		}
		for len(t.retry.victims) > 0 {
			s.unwarn(t.retry.victims[0])
		}
		s.queues.Refund(t.queue, t.owner, t.need)
		t.retry.reservation = nil
		t.retry.preempts = false
		t.class.reserved--
		r.host.Reserved = r.host.Reserved.Minus(t.need)
		s.reservationChanged(r)
	}
}

func (s *Store) reservationChanged(r *Reservation) {
	if len(r.tasks) > 0 {
		r.host.ReservedFor = r.First().id
	} else {
		r.host.ReservedFor = ""
		r.host.Reserved = fleet.Amounts{}
	}
	r.estimate = nil
	s.hostStore.Changed(r.host)
}

// WorkLeft notes the progress of a host's reservation, after a task or a replica has left the host.
func (s *Store) WorkLeft(h *host.Host) {
	if r := s.ReservationOn(h); r != nil {
		r.progress = s.at.Now
		r.departures++
		r.estimate = nil
	}
}

func (s *Store) warn(victim, preemptor *Task, stopAt time.Time) bool {
	if preemptor == nil || !preemptor.Preempts() {
		return false
	}
	victim.editRetry().preemptor = preemptor
	victim.retry.preemptAt = stopAt
	preemptor.retry.victims = append(preemptor.retry.victims, victim)
	s.warned = append(s.warned, victim)
	return true
}

func (s *Store) unwarn(victim *Task) {
	preemptor := victim.Preemptor()
	if preemptor == nil {
		return
	}
	preemptor.retry.victims = without(preemptor.retry.victims, victim)
	s.warned = without(s.warned, victim)
	victim.retry.preemptor = nil
	victim.retry.preemptAt = time.Time{}
}
