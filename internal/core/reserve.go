package core

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/fleet"
	"github.com/billet-sched/billet/pkg/selection"
)

// reservedShare keeps most of a pool working: one host in this many may be reserved.
const reservedShare = 4

// reserving is a line's part in reservations. It has at most one at a time.
type reserving struct {
	reserver *task
	// unreservable is when the line last found no host to reserve.
	unreservable time.Time
}

// reserve empties hosts for tasks that need an empty one and have waited long,
// since shared tasks could otherwise keep every host busy for ever.
func (s *State) reserve() {
	limit := max(1, len(s.hosts)/reservedShare)
	if s.reservations >= limit {
		return
	}
	var due []*line
	for l := range s.holding {
		if l.ticket != nil && l.reserver == nil &&
			s.now.Sub(l.first().pendingSince) >= s.cfg.ReserveAfter && s.now.Sub(l.unreservable) >= s.cfg.ReserveAfter {
			due = append(due, l)
		}
	}
	slices.SortFunc(due, (*line).compare)
	for _, l := range due {
		if s.reservations == limit {
			return
		}
		account := s.index.ToReserve(l.demand)
		if account == nil {
			l.unreservable = s.now
			continue
		}
		t := l.first()
		c := t.change(reserved)
		c.Host = account.ID()
		s.decide(c)
		s.step.records.reserved(t, activity.Reserved)
	}
}

func (s *State) applyReserved(t *task, h *host) {
	h.ReservedFor, t.reservation, t.line.reserver = t.id, h, t
	h.Reserved = t.line.demand.Need
	s.reservations++
	s.index.Update(h.Host)
	s.fleetVersion++
}

func (s *State) unreserve(h *host) {
	t := s.tasks[h.ReservedFor]
	if t == nil {
		return
	}
	h.ReservedFor, t.reservation, t.line.reserver = "", nil, nil
	h.Reserved = fleet.Amounts{}
	s.reservations--
	s.changed(h)
}

func (s *State) tryReservation(h *host) {
	t := s.tasks[h.ReservedFor]
	if choice, ok := selection.Fulfil(h.Host, s.demand(t)); ok {
		s.assign(t, choice)
	} else {
		s.step.records.reserved(t, activity.ReReserved)
	}
}
