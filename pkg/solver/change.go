package solver

import "math"

// change is one step of the local search: a move, a swap or a handover. It takes a slot to another host.
// In a swap, other comes back from there. A handover is a swap within one partition.
type change struct {
	slot, other, to int32
	// overflow and cost are what it adds. Overflow decides first.
	overflow int64
	cost     float64
	// budget and allowance are what it takes from the state's limits of those names.
	budget, allowance int
}

// noChange is what any change has to beat.
func noChange() change { return change{slot: none, cost: -minGain} }

func (c *change) found() bool { return c.slot != none }

func (c *change) beats(other *change) bool {
	return c.overflow < other.overflow || c.overflow == other.overflow && c.cost < other.cost
}

func (s *state) apply(c change) {
	from := s.slots[c.slot].host
	s.unassign(c.slot)
	if c.other != none {
		s.unassign(c.other)
		s.assign(c.other, from)
	}
	s.assign(c.slot, c.to)
	s.budget -= c.budget
	s.allowance -= c.allowance
}

// evaluateMove replaces best if it is better to take slot r to a host, and other, unless it is none, back.
// The cheap terms come first, so that most candidates are dropped early.
func (s *state) evaluateMove(r, other, to int32, rs *rules, best *change) {
	s.steps--
	a := &s.slots[r]
	from := a.host
	out, in := s.size(a.part), s.nothing
	var b *slot
	if other != none {
		b = &s.slots[other]
		if b.part == a.part {
			return
		}
		in = s.size(b.part)
	}
	costThere, overflowThere, overfillsThere := s.loadChange(to, out, in)
	if overfillsThere && !rs.mayOverfill {
		return
	}
	costHere, overflowHere, overfillsHere := s.loadChange(from, in, out)
	overflowOfLimits, overfillsLimit := s.limitChange(a, b, to)
	if (overfillsHere || overfillsLimit) && !rs.mayOverfill {
		return
	}
	c := change{slot: r, other: other, to: to}
	c.overflow = overflowHere + overflowThere + overflowOfLimits
	c.cost = costHere + costThere
	if rs.onlyOverflow {
		if c.overflow >= 0 {
			return
		}
		// The overflow removed becomes a gain in cost, and all such changes tie on overflow.
		c.cost += mul(rs.movePrice, float64(c.overflow)/(4*replicaOverflow))
		c.overflow = -1
	}
	if c.overflow > best.overflow {
		return
	}
	if a.top || b != nil && b.top {
		if !a.top {
			out = s.nothing
		}
		if b != nil && !b.top {
			in = s.nothing
		}
		c.cost += s.topChange(from, in, out) + s.topChange(to, out, in)
	}
	// Only a replica that has left its home can get a price refunded.
	if mayRefund := a.moved || b != nil && b.moved; !mayRefund && s.cannotWin(&c, best) {
		return
	}
	if s.finishMove(&c, a, b, rs, best) {
		*best = c
	}
}

// tieMargin is more than counts add to the worth of a change, unless it is of light replicas.
const tieMargin = 0.004

// cannotWin reports whether a change is too far behind for counts to make up the difference.
func (s *state) cannotWin(c, best *change) bool {
	return c.overflow == best.overflow && c.cost > best.cost+tieMargin && !s.anyLight && !s.hasPreferences()
}

// finishMove adds prices, preferences and counts to a move or a swap, and reports whether it is allowed and beats best.
func (s *state) finishMove(c *change, a, b *slot, rs *rules, best *change) bool {
	price, moves := s.priceOfMove(a, c.to, rs)
	if b != nil {
		priceBack, movesBack := s.priceOfMove(b, a.host, rs)
		price += priceBack
		moves += movesBack
	}
	c.cost += price
	if math.IsInf(price, 1) || s.cannotWin(c, best) {
		return false
	}
	if !s.allows(c.slot, c.to) || b != nil && !s.allows(c.other, a.host) {
		return false
	}
	// In a swap of two running replicas, one has to be made before either is dropped.
	if b != nil && !rs.mayOverfill && a.home && b.home && !s.hasRoom(a.part, c.to) && !s.hasRoom(b.part, a.host) {
		return false
	}
	preference, allowed := s.preferenceChange(a, b, c.to)
	c.cost += preference
	c.cost += s.countChange(a, b, a.host, c.to)
	c.budget, c.allowance = moves, moves
	if s.opt.MaxMoves != nil {
		c.budget += s.possibleHandover(a) + s.possibleHandover(b)
	}
	return allowed && moves <= s.allowance && c.beats(best) && s.withinBudget(c.budget)
}

// handoverMoves is what a handover takes from the budget: a demotion and a promotion.
const handoverMoves = 2

// possibleHandover returns the budget for the handover that a second move in a partition can amount to.
func (s *state) possibleHandover(sl *slot) int {
	if sl == nil {
		return 0
	}
	slots, _ := s.slotsOf(sl.part)
	for i := range slots {
		if slots[i].moved && &slots[i] != sl {
			return handoverMoves
		}
	}
	return 0
}

// withinBudget also notes a refusal, for the plan's summary.
func (s *state) withinBudget(moves int) bool {
	if moves > s.budget {
		s.limited = true
		return false
	}
	return true
}

// evaluateHandover replaces best if it is better for top slot r to exchange hosts with another slot of its partition.
func (s *state) evaluateHandover(r, other int32, rs *rules, best *change) {
	s.steps--
	a, b := &s.slots[r], &s.slots[other]
	if b.top || b.host == none || a.pinned || b.pinned {
		return
	}
	// A partition without a leader cannot wait for a new replica.
	if a.home && !b.home && s.start[a.part][0].role != 0 {
		return
	}
	size := s.size(a.part)
	c := change{slot: r, other: other, to: b.host, budget: handoverMoves}
	c.cost = s.topChange(a.host, s.nothing, size) + s.topChange(b.host, size, s.nothing) + s.priceOfHandover(a, b.host, rs)
	if s.cannotWin(&c, best) {
		return
	}
	sc := s.countsOf(a.part)
	c.cost += sc.tops.moveCost(a.host, b.host)
	if sc.light {
		c.cost += s.counts.lightTops.moveCost(a.host, b.host)
	}
	preference, _ := s.preferenceChange(a, b, b.host)
	c.cost += preference
	if c.beats(best) && s.withinBudget(c.budget) {
		*best = c
	}
}
