package core

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// reservedShare keeps most of a pool working: no reservation begins while one host
	// in this many is reserved.
	reservedShare = 4
	// maxAttempts is how many lines look for a reservation in one tick, unless they have maxMembers tasks to place.
	maxAttempts, maxMembers = 16, 1000
	// firstPatience is how many times Config.ReserveAfter a reservation may go without
	// progress. It doubles with each change of host, so some reservation outlasts any task.
	firstPatience = 5
	// maxDoublings bounds that, and the pause after a look in vain.
	maxDoublings = 12
)

// reserving is a line's part in reservations.
type reserving struct {
	// reserved counts its tasks that have one.
	reserved int

	// The rest is the writer's own. served is when the line last placed a task.
	served time.Time
	// insists means that it is due, and waits for room under its queue's maximum.
	insists bool
	// notBefore follows a look in vain, of which there have been so many in a row.
	notBefore time.Time
	failures  int
	// switches counts the reservations that it gave up.
	switches int
}

// reservation is a host's part. The host is kept for one task, for some of a gang,
// or for the tasks of one line that preempt there.
type reservation struct {
	reservers []*task
	// progress is when the host was reserved or last lost work.
	progress time.Time
	// lostWork means that it has done so since the reservation was last tried.
	lostWork bool
	// outlook is the writer's own, and nil until it is needed.
	outlook *outlook
}

// roomToReserve leaves out of the share, up to half the pool, the hosts where nothing
// has ended for a while, or one long task would keep everyone else from reserving.
func (s *State) roomToReserve() bool {
	moving := 0
	for _, h := range s.reservedHosts {
		moving += oneIf(s.now.Sub(h.progress) < s.cfg.ReserveAfter)
	}
	return moving < max(1, len(s.hosts)/reservedShare) && len(s.reservedHosts) < (len(s.hosts)+1)/2
}

// reserve lets lines that have waited long keep hosts from new work, since smaller
// tasks could otherwise keep every host busy for ever.
func (s *State) reserve() {
	due := s.dueLines()
	members := 0
	for n := 0; n < maxAttempts && members < maxMembers; n++ {
		i := slices.IndexFunc(s.leaves(), func(q *queue) bool { return len(due[q]) > 0 })
		if i < 0 {
			return
		}
		q := s.order[i]
		l := due[q][0]
		due[q] = due[q][1:]
		members += len(l.party())
		switch {
		case s.reserveInstead(l):
		case l.limited != nil:
			s.beginStarving(l)
		case !s.roomToReserve():
		case !s.reserveFor(l):
			return
		}
	}
}

// dueLines returns each queue's most urgent lines that have waited long, for a host or for their owner's limit.
func (s *State) dueLines() map[*queue][]*line {
	room := s.roomToReserve()
	// Without room for another reservation, only a priority above the lowest that has one can get any.
	lowest := map[*queue]int{}
	for _, h := range s.reservedHosts {
		t := h.reservers[0]
		if least, known := lowest[t.queue]; !t.preempts && (!known || t.spec.Priority < least) {
			lowest[t.queue] = t.spec.Priority
		}
	}
	due := map[*queue][]*line{}
	for _, l := range s.lines {
		if !l.blocked() && l.limited == nil || l.reserved > 0 || s.now.Before(l.notBefore) ||
			min(s.now.Sub(l.first().pendingSince), s.now.Sub(l.served)) < s.cfg.ReserveAfter {
			continue
		}
		if least, known := lowest[l.queue]; !room && l.limited == nil && (!known || l.key.priority <= least) {
			continue
		}
		list := due[l.queue]
		if at, _ := slices.BinarySearchFunc(list, l, (*line).compare); at < maxAttempts {
			due[l.queue] = slices.Insert(list, at, l)[:min(len(list)+1, maxAttempts)]
		}
	}
	return due
}

// reserveFor reserves hosts for a line's party if it can. It returns false if only
// other reservations are in the way: later lines must then let those run out.
func (s *State) reserveFor(l *line) bool {
	l.insists = false
	party, over := l.party(), l.overrun()
	hosts := s.hostsToReserve(party, func(h *host) bool { return len(h.reservers) == 0 })
	switch {
	case hosts != nil && over.code == "":
		l.failures = 0
		s.reserveAll(party, hosts)
	case hosts != nil && over.code == activity.QueueMax:
		l.insists = true
		s.wake(l, nil)
	case hosts == nil && l.gang != nil && over.code == "" && s.hostsToReserve(party, anyHost) != nil:
		return false
	default:
		if hosts == nil {
			s.endStarving(l)
		}
		l.notBefore, l.failures = s.now.Add(s.cfg.ReserveAfter/4<<min(l.failures, 4)), l.failures+1
	}
	return true
}

func anyHost(*host) bool { return true }

func (s *State) reserveAll(party []*task, hosts []*host) {
	for i, t := range party {
		c := t.change(reserved)
		c.Host = hosts[i].ID()
		s.decide(c)
		s.step.records.reserved(t, activity.Reserved)
	}
	for _, h := range slices.Compact(slices.Clone(hosts)) {
		if s.outlookOf(h).replicas {
			s.callForRebalance("host "+h.ID()+" is reserved for "+h.ReservedFor, "")
		}
	}
}

// reconsiderReservations moves the reservations that are getting nowhere, if there is another place for them.
func (s *State) reconsiderReservations() {
	for _, h := range slices.Clone(s.reservedHosts) {
		if len(h.reservers) == 0 || h.reservers[0].preempts {
			continue
		}
		t := h.reservers[0]
		patience := firstPatience * s.cfg.ReserveAfter << min(t.line.switches, maxDoublings)
		stuck := slices.ContainsFunc(s.plan.unplaced, func(u activity.Shortfall) bool { return u.Stays == h.ID() })
		if stuck {
			patience /= firstPatience
		}
		if o := s.outlookOf(h); s.now.Sub(h.progress) < patience || o.blockers == 0 || !o.ready.IsZero() {
			continue
		}
		party := t.party()
		hosts := s.hostsToReserve(party, func(other *host) bool {
			return other != h && (len(other.reservers) == 0 || t.gang != nil && other.reservers[0].gang == t.gang)
		})
		if h.progress = s.now; hosts == nil && !stuck {
			continue
		}
		t.line.switches++
		reason := "no work has left the host for " + api.Duration(patience).String()
		if stuck {
			reason = "a replica on the host has nowhere to go"
		}
		if s.giveUp(t, reason); hosts != nil {
			s.reserveAll(party, hosts)
		} else {
			t.line.notBefore = s.now.Add(firstPatience * patience)
		}
	}
}

func (s *State) giveUp(t *task, reason string) {
	c := t.change(unreserved)
	c.Host, c.Reason = t.reservation.ID(), reason
	s.decide(c)
}

func (s *State) applyReserved(t *task, h *host, preempts bool) {
	if len(h.reservers) == 0 {
		s.reservedHosts, h.reservation = append(s.reservedHosts, h), reservation{progress: s.now}
	}
	t.own()
	t.reservation, t.preempts, h.reservers = h, preempts, append(h.reservers, t)
	t.line.reserved++
	s.charge(t, t.need())
	h.Reserved = h.Reserved.Plus(t.need())
	s.reservationChanged(h)
}

// unreserve ends whatever reservations a host has.
func (s *State) unreserve(h *host) {
	for len(h.reservers) > 0 {
		s.unreserveTask(h.reservers[0])
	}
}

// unreserveTask ends a task's reservation, and those of the rest of its gang.
func (s *State) unreserveTask(of *task) {
	if of.reservation == nil {
		return
	}
	for _, t := range of.party() {
		h := t.reservation
		if h == nil {
			continue
		}
		h.reservers = slices.DeleteFunc(h.reservers, func(other *task) bool { return other == t })
		if len(h.reservers) == 0 {
			s.reservedHosts = slices.DeleteFunc(s.reservedHosts, func(other *host) bool { return other == h })
		}
		s.spare(t)
		s.refund(t, t.need())
		t.reservation, t.preempts = nil, false
		t.line.reserved--
		h.Reserved = h.Reserved.Minus(t.need())
		s.reservationChanged(h)
	}
}

func (s *State) reservationChanged(h *host) {
	if h.ReservedFor = ""; len(h.reservers) > 0 {
		h.ReservedFor = h.reservers[0].id
	} else {
		h.Reserved = fleet.Amounts{}
	}
	h.outlook = nil
	s.changed(h)
}

// tryReservation fulfils what it can on a host, without a second look at any limit.
func (s *State) tryReservation(h *host) {
	renews := h.lostWork
	h.lostWork = false
	// One whose victims have gone comes first, or it would lose their room to one that can still make its own.
	reservers := slices.Clone(h.reservers)
	slices.SortStableFunc(reservers, func(a, b *task) int { return len(a.victims) - len(b.victims) })
	for _, t := range reservers {
		if t.gang != nil {
			if !slices.Contains(s.summoned, t.line) {
				s.summoned = append(s.summoned, t.line)
			}
			return
		}
		if choice, ok := placement.Fulfil(h.Host, s.demand(t)); ok {
			t.line.served = s.now
			s.assign([]*task{t}, []placement.Choice{choice})
		} else if renews {
			s.step.records.reserved(t, activity.ReReserved)
		}
	}
}

// tryReservedGang does not wait for its queue's turn, which the gang's own reservation may hold up.
func (s *State) tryReservedGang(l *line) {
	if l.reserved == 0 {
		return
	}
	party := l.party()
	if choices, class := s.choose(l, party); choices != nil {
		s.assign(party, choices)
	} else if l.blocked() {
		s.park(l, class)
	}
}

// freed takes note that work has left a host.
func (s *State) freed(h *host) {
	h.progress, h.lostWork, h.outlook = s.now, true, nil
	s.fleetVersion++
	s.open(h)
}
