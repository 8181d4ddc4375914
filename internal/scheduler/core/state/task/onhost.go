package task

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/pkg/api"
)

// onHost is the tasks on one host. Its maps go from the keys of attempts to their tasks.
type onHost struct {
	active map[string]*Task
	// givenUp has the attempts that were retried for the host's silence, and can still be reclaimed.
	givenUp map[string]*Task
	// forfeits counts those that no longer can.
	forfeits    int
	reservation *Reservation
}

func (x *Table) on(h *host.Host) onHost {
	if on := x.onHosts[h]; on != nil {
		return *on
	}
	return onHost{}
}

func (s *Store) editOn(h *host.Host) *onHost {
	on := s.onHosts[h]
	if on == nil {
		on = &onHost{active: map[string]*Task{}, givenUp: map[string]*Task{}}
		s.onHosts[h] = on
	}
	return on
}

// ForgetHost drops what is kept about a host.
func (s *Store) ForgetHost(h *host.Host) { delete(s.onHosts, h) }

// ActiveAttempt returns the task whose active attempt on a host has a key, or nil.
func (x *Table) ActiveAttempt(h *host.Host, key string) *Task { return x.on(h).active[key] }

// ActiveCount counts a host's active tasks.
func (x *Table) ActiveCount(h *host.Host) int { return len(x.on(h).active) }

// Active yields a host's active tasks in no order.
func (x *Table) Active(h *host.Host) iter.Seq[*Task] { return maps.Values(x.on(h).active) }

// ActiveInOrder returns a new list of a host's active tasks, in order of assignment.
func (x *Table) ActiveInOrder(h *host.Host) []*Task {
	return slices.SortedFunc(x.Active(h), func(a, b *Task) int { return cmp.Compare(a.last().event, b.last().event) })
}

// GivenUpAttempt returns the task whose attempt on a host has a key and can be reclaimed, or nil.
func (x *Table) GivenUpAttempt(h *host.Host, key string) *Task { return x.on(h).givenUp[key] }

// GivenUp returns a new list of the tasks whose attempts on a host can be reclaimed, by serial.
func (x *Table) GivenUp(h *host.Host) []*Task {
	givenUp := x.on(h).givenUp
	if len(givenUp) == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Values(givenUp), BySerial)
}

// Forfeits rises whenever an attempt on a host leaves GivenUp. It is not stored.
func (x *Table) Forfeits(h *host.Host) int { return x.on(h).forfeits }

func (x *Table) claimOf(t *Task) fleet.Claim {
	if t.class != nil && t.gang == nil {
		return t.class.demand.Claim
	}
	demand, _ := x.SharedDemand(t)
	return demand.Claim
}

// occupy charges a task's last attempt to its host and its queue.
func (s *Store) occupy(t *Task, claim fleet.Claim) {
	a := t.last()
	claim.Task = t.id
	claim.Owner = t.owner
	claim.GPUs = a.GPUs
	on := s.editOn(a.Host)
	on.active[a.Key] = t
	if on.reservation != nil {
		on.reservation.estimate = nil
	}
	s.queues.Charge(t.queue, t.owner, claim.Need)
	s.hostStore.Take(a.Host, claim)
}

func (s *Store) release(t *Task) {
	h := t.Host()
	delete(s.editOn(h).active, t.Key())
	s.unwarn(t)
	s.queues.Refund(t.queue, t.owner, h.Claim(t.id).Need)
	s.hostStore.Release(h, t.id)
	s.hostStore.NumberOrder(h)
	s.WorkLeft(h)
}

func (s *Store) markGivenUp(t *Task) {
	s.editOn(t.Host()).givenUp[t.Key()] = t
	t.editRetry().givenUp = true
}

// forfeit ends the time in which a task's last attempt can be reclaimed.
func (s *Store) forfeit(t *Task) {
	if t.retry == nil || !t.retry.givenUp {
		return
	}
	on := s.editOn(t.Host())
	delete(on.givenUp, t.Key())
	on.forfeits++
	t.retry.givenUp = false
}

// ForfeitGivenUp does so for all the attempts that were given up on a host.
func (s *Store) ForfeitGivenUp(h *host.Host) {
	for _, t := range s.on(h).givenUp {
		s.forfeit(t)
	}
}

// reclaim undoes a retry. The host has taken no work since, so it has the room.
func (s *Store) reclaim(t *Task) bool {
	if !t.Pending() || t.retry == nil || !t.retry.givenUp {
		return false
	}
	s.leaveWaiting(t)
	a := t.last()
	t.started = a.end.started
	if t.started.IsZero() {
		s.setState(t, api.Assigned)
	} else {
		s.setState(t, api.Running)
	}
	a.end = nil
	t.exitCode = nil
	t.retry.used--
	t.retry.reason = ""
	// The attempt was counted when it was assigned, and occupy counts it again.
	s.hostStore.ForgetAttempt(a.Host, t.owner)
	s.occupy(t, s.claimOf(t))
	s.hostStore.NumberOrder(a.Host)
	return true
}

// The default waits for an unreachable attempt: longWait if nothing would replace it, and at most shortWait otherwise.
const (
	longWait  = 30 * time.Minute
	shortWait = 10 * time.Minute
)

// WaitEnds returns when an unreachable attempt is given up, if its host stays silent.
func (x *Table) WaitEnds(t *Task, hostTimeout time.Duration) time.Time {
	h := t.Host()
	end := h.LostAt().Add(x.waitFor(t, hostTimeout))
	if end.Before(h.BrakeUntil()) && !t.Cancelling() {
		return h.BrakeUntil()
	}
	return end
}

func (x *Table) waitFor(t *Task, hostTimeout time.Duration) time.Duration {
	switch {
	case t.Stopping():
		return 0
	case t.spec.LostAfter != nil:
		return time.Duration(*t.spec.LostAfter)
	case !t.HasRetries() || !x.hosts.Index().FitsElsewhere(x.DemandAvoiding(t, nil)):
		return longWait
	case t.started.IsZero():
		return hostTimeout
	}
	ran := t.Host().LostAt().Sub(t.started)
	return max(hostTimeout, min(ran, shortWait))
}

// DescribeWait says how long an unreachable attempt is waited for.
func (x *Table) DescribeWait(t *Task, hostTimeout time.Duration) string {
	return fmt.Sprintf("host %s is out of touch, and is waited for until %s, or until it is drained",
		t.Host().ID(), x.WaitEnds(t, hostTimeout).UTC().Format(time.RFC3339))
}
