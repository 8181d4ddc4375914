package core

import (
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/pkg/activity"
)

// place is one pass. Afterwards no task that its queue's limits allow fits any host,
// though a gang may be left for a later tick. A pass that has placed many stops short,
// and leaves its ready lines to the next step.
//
// Each opened host calls the most urgent blocked line that it can take, in the first
// queue that has one, and calls again once that line has had a turn. So queues go
// by their shares, lines strictly by priority and arrival, and a freed slot touches
// only the lines that could use it.
func (s *State) place() {
	var yielded []*host
	limit := len(s.step.changes) + passChanges
	s.passCut = false
	for !s.passCut {
		for len(s.opened) > 0 {
			h := pop(&s.opened)
			h.opened = false
			if s.yields(h) {
				yielded = append(yielded, h)
			} else {
				s.offer(h)
			}
		}
		if len(s.summoned) > 0 {
			l := pop(&s.summoned)
			if l.reserved > 0 && s.yields(l.first().reservation) {
				yielded = append(yielded, l.first().reservation)
			} else {
				s.tryReservedGang(l)
			}
		} else if l := s.nextLine(); l != nil && len(s.step.changes) >= limit {
			s.passCut = true
		} else if l != nil {
			s.recall(l)
			s.try(l)
			s.readmit(l.queue, l.key.owner)
		} else if len(yielded) > 0 {
			s.openAll(&yielded)
		} else if !s.sweepGangs() {
			break
		}
	}
	s.openAll(&yielded)
	s.recallAll()
	s.gangs.endPass()
}

func (s *State) openAll(hosts *[]*host) {
	for len(*hosts) > 0 {
		s.open(pop(hosts))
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
	s.wakeHolders(h)
	if len(h.reservers) > 0 {
		s.tryReservation(h)
	}
	// A queue without a turn keeps what it could place ready, and the host looks further.
	for _, q := range s.leaves() {
		for {
			plain, _ := q.backlog.Best(h.Host, s.gap(h))
			gang := s.gangs.best(func() (*gangClass, bool) { return q.gangBacklog.Best(h.Host, s.gap(h)) })
			l := moreUrgent(plain, gang)
			if l == nil {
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

// moreUrgent returns the first of two lines, either of which may be nil.
func moreUrgent(a, b *line) *line {
	if a == nil || b != nil && b.compare(a) < 0 {
		return b
	}
	return a
}

// try gives a ready line its turn.
func (s *State) try(l *line) {
	if l.gang != nil {
		s.gangs.unpark(l.gang)
	}
	if l.gang != nil && len(l.tasks) < l.gang.open {
		s.hold(l, s.gathering)
		return
	}
	over := l.overrun()
	if over.code == activity.BeyondLimit {
		s.endStarving(l)
		s.hold(l, s.oversized)
		return
	}
	var inTheWay []*task
	if over.code != "" {
		inTheWay = s.reservationsInTheWay(l)
	}
	if over.code == activity.OwnerLimit && inTheWay == nil {
		s.holdForOwner(l)
		return
	}
	if over.code == "" {
		over = s.awaitedAbove(l)
	}
	party := l.party()
	choices, class := s.choose(l, party)
	switch {
	case choices != nil && inTheWay != nil:
		s.outrank(l, inTheWay) // It is still ready, and has its turn again.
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
			s.park(l, class)
		} else {
			s.block(l)
		}
	}
}

// choose finds a host for each of a party, or returns nil. It changes no host. For a gang it also returns the class.
func (s *State) choose(l *line, party []*task) ([]placement.Choice, *gangClass) {
	if l.gang == nil {
		if choice, ok := s.chooseOne(party[0], l.demand); ok {
			return []placement.Choice{choice}, nil
		}
		return nil, nil
	}
	class := s.classOf(l, party)
	// Gangs with reservations are few, and their hosts stand idle.
	if s.hopeless(class) || !s.gangs.mayTry() && l.reserved == 0 {
		return nil, class
	}
	return s.chooseGang(class, party), class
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
	for _, h := range s.reservedHosts {
		if right := s.guestRight(t.line, d, h); right != "" {
			if choice, ok := placement.OfferUnder(h.Host, d, right); ok {
				return choice, true
			}
		}
	}
	return placement.Choice{}, false
}

// guestRight returns the rule that lets a line's task use a host that is reserved for another, or "".
func (s *State) guestRight(l *line, d *placement.Demand, h *host) activity.Code {
	switch {
	case d.Timeout > 0 && d.Timeout <= s.gap(h):
		return activity.Backfilled
	case l.outranks(h):
		return activity.Outranked
	}
	return ""
}

func (s *State) assign(party []*task, choices []placement.Choice) {
	party = append([]*task(nil), party...)
	if slices.ContainsFunc(party, s.cancelIfCovered) {
		return
	}
	fulfilled := party[0].reservation != nil
	s.endStarving(party[0].line)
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
