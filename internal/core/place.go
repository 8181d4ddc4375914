package core

import (
	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/pkg/activity"
)

// place is one pass. Afterwards no task that its queue's limits allow fits any host.
//
// Each opened host calls the most urgent blocked line that it can take, in the first
// queue that has one, and calls again once that line has had a turn. So queues go
// by their shares, lines strictly by priority and arrival, and a freed slot touches
// only the lines that could use it.
func (s *State) place() {
	for {
		for len(s.opened) > 0 {
			h := pop(&s.opened)
			h.opened = false
			s.offer(h)
		}
		if len(s.summoned) > 0 {
			s.tryReservedGang(pop(&s.summoned))
			continue
		}
		l := s.nextLine()
		if l == nil {
			break
		}
		s.recall(l)
		s.try(l)
		s.readmit(l.queue, l.key.owner)
	}
	s.recallAll()
	for l := range s.resting {
		s.block(l)
	}
}

func (q *queue) hasTurn() bool { return len(q.ready) == 0 || q.ready[0] != q.stalledOn }

func (s *State) nextLine() *line {
	for _, q := range s.leaves() {
		if len(q.ready) > 0 && q.hasTurn() {
			return q.ready[0]
		}
	}
	return nil
}

func (s *State) offer(h *host) {
	if len(h.reservers) > 0 {
		s.tryReservation(h)
	}
	// A queue without a turn keeps what it could place ready, and the host looks further.
	for _, q := range s.leaves() {
		for {
			l, ok := q.backlog.Best(h.Host, s.gap(h))
			if !ok {
				break
			}
			if q.hasTurn() {
				s.wake(l, h)
				return
			}
			s.wake(l, nil)
		}
	}
	s.index.Offered(h.Host)
}

// try gives a ready line its turn.
func (s *State) try(l *line) {
	if l.gang != nil && len(l.tasks) < l.gang.open {
		s.hold(l, s.gathering)
		return
	}
	over := l.queue.overrun(l.key.owner, l.need())
	if over.code == activity.BeyondLimit {
		s.hold(l, s.oversized)
		return
	}
	if over.code == activity.OwnerLimit {
		s.holdForOwner(l)
		return
	}
	if over.code == "" {
		over = s.awaitedAbove(l)
	}
	party := l.party()
	choices := s.choose(l, party, nil)
	switch {
	case over.code != "" && (choices != nil || l.insists):
		// Smaller tasks behind it would take the room under the maximum for ever.
		l.queue.stalledOn, l.queue.stalledBy, over.queue.stalled = l, over, append(over.queue.stalled, l.queue)
		s.recallAll()
	case choices != nil:
		l.served, l.insists = s.now, false
		s.assign(party, choices)
	default:
		if l.insists {
			s.reserveFor(l)
		}
		if l.gang != nil {
			// A host that can take one member would call it again at once.
			s.hold(l, s.resting)
		} else {
			s.block(l)
		}
	}
}

// choose finds a host for each of a party, or returns nil. It changes nothing. For a
// gang that does not fit, stuck is called with the members so far in their places.
func (s *State) choose(l *line, party []*task, stuck func(placed int, d *placement.Demand)) (choices []placement.Choice) {
	if l.gang == nil {
		if choice, ok := s.chooseOne(party[0], l.demand); ok {
			return []placement.Choice{choice}
		}
		return nil
	}
	s.index.Rehearse(func(take func(*placement.Demand, placement.Choice)) {
		for i, t := range party {
			d := s.demand(t)
			if stuck != nil {
				d = d.Unpacked() // An explanation must make no difference to later decisions.
			}
			choice, ok := s.chooseOne(t, d)
			if !ok {
				if choices = nil; stuck != nil {
					stuck(i, d)
				} else {
					l.demand = d
				}
				return
			}
			take(d, choice)
			choices = append(choices, choice)
		}
	})
	return choices
}

func (s *State) chooseOne(t *task, d *placement.Demand) (placement.Choice, bool) {
	if t.reservation != nil {
		if choice, ok := placement.Fulfil(t.reservation.Host, d); ok {
			return choice, true
		}
	}
	if choice, ok := s.index.Select(d); ok {
		return choice, true
	}
	return s.backfill(d)
}

func (s *State) assign(party []*task, choices []placement.Choice) {
	party = append([]*task(nil), party...)
	fulfilled := party[0].reservation != nil
	for i, t := range party {
		c, choice := t.change(assigned), &choices[i]
		c.Host, c.Attempt, c.GPUs, c.Why = choice.Host.ID(), len(t.attempts)+1, choice.GPUs, &choice.Why
		s.decide(c)
	}
	for _, t := range party {
		order := s.orderFor(t.last().host)
		order.Start = append(order.Start, s.toStart(t))
		s.step.records.allocated(t, order.Start[len(order.Start)-1].Resources, fulfilled)
		s.noteTrial(t)
	}
	if len(s.order) > 1 {
		s.recallAll() // Another queue may come first now.
	}
}
