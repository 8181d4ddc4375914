package host

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/pkg/api"
)

// Dependents is the replicated state that a change to a host bears on.
type Dependents interface {
	// Unreserve ends a host's reservations.
	Unreserve(*Host)
	// ForfeitGivenUp ends the time in which the attempts that were given up on a host can be reclaimed.
	ForfeitGivenUp(*Host)
	// ContactChanged follows a host's loss or return.
	ContactChanged(*Host)
	// SetCapacity gives the total of the hosts in service, after it has changed.
	SetCapacity(fleet.Amounts)
	// ForgetHost drops what is kept about a host.
	ForgetHost(*Host)
}

// Store is a Table with the methods that change it. Only the replicated state holds one.
type Store struct {
	Table
	at         *change.Position
	dependents Dependents
	capacity   fleet.Amounts
}

// NewStore returns a store without hosts.
func NewStore(at *change.Position, dependents Dependents) *Store {
	table := Table{byID: map[string]*Host{}, suspended: map[*Host]struct{}{}, index: placement.NewIndex(), observer: unobserved{}}
	return &Store{Table: table, at: at, dependents: dependents}
}

// Observe has an observer hear of every later change.
func (s *Store) Observe(o Observer) { s.observer = o }

// Apply applies a change, and reports false if it does not fit the state.
func (s *Store) Apply(c change.OfHost) bool {
	h := s.byID[c.HostID()]
	if c, ok := c.(*change.HostDescribed); ok {
		s.describe(h, c)
		return true
	}
	if h == nil {
		return false
	}
	switch c := c.(type) {
	case *change.HostCondition:
		s.setCondition(h, c)
	case *change.HostTerm:
		h.term = c.Term
		s.NumberOrder(h)
	case *change.HostUp:
		h.Lost = false
		h.brakeUntil = time.Time{}
		s.contactChanged(h)
	case *change.HostLost:
		s.lose(h, c)
	case *change.HostAbandoned:
		h.brakeUntil = time.Time{}
	case *change.HostForgotten:
		return s.forget(h)
	case *change.HostDraining:
		s.setDraining(h, true, c.Deadline)
	case *change.HostUndrained:
		s.setDraining(h, false, time.Time{})
	case *change.HostDrained:
		h.drained = true
	case *change.HostHeld:
		s.suspend(h, c.Suspension)
	case *change.HostQuarantined:
		h.quarantined = true
		s.suspend(h, c.Suspension)
	case *change.HostReleased:
		h.quarantined = false
		if c.Client != "" {
			h.losses = nil
		}
		s.suspend(h, change.Suspension{})
	default:
		return false
	}
	return true
}

func (s *Store) add(spec *api.Host) *Host {
	h := &Host{Host: fleet.NewHost(*spec)}
	at, _ := s.search(spec.ID)
	s.sorted = slices.Insert(s.sorted, at, h)
	s.byID[spec.ID] = h
	return h
}

func (s *Store) describe(h *Host, c *change.HostDescribed) {
	notedOwners := h != nil && h.Has(protocol.FeatureDirectoryOwner)
	if h == nil {
		h = s.add(c.Spec)
		h.Lost = true
		h.lostAt = s.at.Now
	}
	if before := h.Spec(); before.Zone != c.Spec.Zone || before.Pod != c.Spec.Pod || before.Cluster != c.Spec.Cluster {
		s.observer.HostMoved()
	}
	h.Describe(*c.Spec)
	if !notedOwners && h.Has(protocol.FeatureDirectoryOwner) {
		h.ownersSince = s.at.Commit()
	}
	if h.instance != c.Instance {
		s.dependents.ForfeitGivenUp(h)
	}
	h.instance = c.Instance
	s.dependents.Unreserve(h) // The host may no longer suit the task.
	s.Changed(h)
}

func (s *Store) setCondition(h *Host, c *change.HostCondition) {
	h.Measured = c.Memory
	h.Paused = c.Paused
	h.ShortOf = c.Short
	h.left = c.Left
	h.interval = c.Interval
	if h.State() != api.HostUp {
		s.dependents.Unreserve(h)
	}
	s.Changed(h)
}

func (s *Store) lose(h *Host, c *change.HostLost) {
	if !c.Blameless {
		h.losses = append(h.losses[max(0, len(h.losses)+1-FlapLosses):], s.at.Now)
	}
	h.Lost = true
	h.lostAt = s.at.Now
	h.brakeUntil = c.BrakeUntil
	// What its last heartbeat said no longer holds.
	h.Measured = nil
	h.Paused = false
	h.ShortOf = ""
	h.left = false
	s.dependents.Unreserve(h)
	s.contactChanged(h)
}

func (s *Store) contactChanged(h *Host) {
	s.dependents.ForfeitGivenUp(h)
	s.dependents.ContactChanged(h)
	s.NumberOrder(h)
	s.Changed(h)
}

func (s *Store) setDraining(h *Host, draining bool, deadline time.Time) {
	h.Draining = draining
	h.drainDeadline = deadline
	h.drained = false
	s.dependents.ForfeitGivenUp(h)
	s.dependents.Unreserve(h)
	s.Changed(h)
}

func (s *Store) suspend(h *Host, to change.Suspension) {
	h.Quarantine = ""
	h.suspendedUntil = to.Until
	h.strikes = to.Strikes
	if !to.Until.IsZero() {
		h.Quarantine = to.Reason
		s.dependents.Unreserve(h)
	}
	s.listIfSuspended(h)
	s.Changed(h)
}

func (s *Store) listIfSuspended(h *Host) {
	if h.Suspended() {
		s.suspended[h] = struct{}{}
	} else {
		delete(s.suspended, h)
	}
}

func (s *Store) forget(h *Host) bool {
	if !h.Forgettable() {
		return false
	}
	at, _ := s.search(h.ID())
	s.sorted = slices.Delete(s.sorted, at, at+1)
	delete(s.byID, h.ID())
	delete(s.suspended, h)
	s.index.Remove(h.Host)
	s.version++
	s.dependents.ForgetHost(h)
	s.observer.HostForgotten(h)
	return true
}

// Configure applies the pool's settings to the index. Call Changed for every host afterwards.
func (s *Store) Configure(settings api.Settings) { s.index.Configure(settings) }

// Changed brings the index and the pool's capacity up to date with a host, which may now have room.
func (s *Store) Changed(h *Host) {
	s.reindex(h)
	var capacity fleet.Amounts
	if h.inService() {
		capacity = h.Capacity()
	}
	if !capacity.Equal(h.counted) {
		s.capacity = s.capacity.Minus(h.counted).Plus(capacity)
		h.counted = capacity
		s.dependents.SetCapacity(s.capacity)
	}
}

// NumberOrder gives a host its next order number, once per commit. Followers count too,
// so after a takeover the hosts that are in step need no full order.
func (s *Store) NumberOrder(h *Host) {
	if commit := s.at.Commit(); h.orderedIn != commit {
		h.orderedIn = commit
		h.orderNumber++
	}
}

// Take charges a host with the claim of an attempt or a replica.
func (s *Store) Take(h *Host, claim fleet.Claim) {
	s.index.Take(h.Host, claim)
	s.version++
	if !claim.Replica {
		h.attempts++
	}
	if claim.Exclusivity == api.ContextExclusive {
		s.observer.HostOpened(h) // The hold lets in the context's other such tasks.
	}
}

// Release ends a claim. An attempt still counts on the host until ForgetAttempt.
func (s *Store) Release(h *Host, claim string) {
	s.index.Release(h.Host, claim)
	s.version++
	s.observer.HostOpened(h)
}

// RememberAttempt counts an attempt that has ended without a Take in this state.
func (s *Store) RememberAttempt(h *Host, owner string) {
	s.index.Remember(h.Host, owner)
	h.attempts++
}

// ForgetAttempt stops counting an attempt.
func (s *Store) ForgetAttempt(h *Host, owner string) {
	s.index.Forget(h.Host, owner)
	h.attempts--
}

// Declined pauses a host that has refused to start something. The caller then releases that claim.
func (s *Store) Declined(h *Host) {
	h.Paused = true
	h.declinedAt = s.at.Now
}
