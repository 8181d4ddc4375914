package solver

import (
	"cmp"
	"slices"
)

// effort says how much of a host's neighbourhood one try samples: so many partner hosts,
// and with each so many moves and swaps.
type effort struct {
	partners, moves, swaps int
	// maxFailures is how many tries may find nothing before the host is left alone.
	maxFailures int
	// onlyClearGains skips replicas whose leaving cannot repay a move, and chains of handovers.
	onlyClearGains bool
}

// freeEffort is for changes that need no move, where any gain will do.
func freeEffort() effort { return effort{partners: 2, moves: 8, swaps: 32, maxFailures: 40} }

// mixEffort is for improveMix, which needs swaps above all.
func mixEffort() effort { return effort{partners: 4, moves: 4, swaps: 48, maxFailures: 40} }

// paidEffort is for changes that cost a move, where only the best of many will do.
func paidEffort() effort {
	return effort{partners: 8, moves: 24, swaps: 48, maxFailures: 1, onlyClearGains: true}
}

// fullEffort is for the last of those, and for overflow.
func fullEffort() effort { return effort{partners: 10, moves: 96, swaps: 256, maxFailures: 4} }

// descent is one run of hill climbing: changes to the hosts that are above a goal, until none is or nothing helps.
type descent struct {
	rules
	effort
	// goal and topGoal are the excesses that need no change. A host that overflows always needs one.
	goal, topGoal float64
}

// excess returns how far a host is above its targets, by load or by count.
func (s *state) excess(h int32) (all, top float64) {
	load, topLoad := s.load(h)
	all = s.targets[h].excess(load)
	top = s.targets[h].topExcess(topLoad)
	s.countExcesses(h, func(ofAll, ofTops float64) {
		all = max(all, ofAll)
		top = max(top, ofTops)
	})
	return all, top
}

// triesPerTurn keeps one host from taking all the good partners.
const triesPerTurn = 4

// descend reports whether it left every host within the goals.
func (s *state) descend(d descent) (reached bool) {
	failures := make([]int, len(s.hosts))
	// In a small pool a few tries see all that there is.
	maxFailures := min(d.maxFailures, 2+len(s.slots)/4)
	// Each sweep finds the hosts that changes to others have pushed above the goal.
	for tried := true; tried; s.steps -= len(s.hosts) {
		tried = false
		reached = true
		for h := range s.hostCount() {
			if !s.hosts[h].active || len(s.slotsOn[h]) == 0 {
				continue
			}
			for range triesPerTurn {
				all, top := s.excess(h)
				over := all > d.goal || s.overflow(h) > 0
				topOver := top > d.topGoal
				if !over && !topOver {
					break
				}
				reached = false
				if failures[h] >= maxFailures {
					break
				}
				if s.outOfSteps() {
					return false
				}
				tried = true
				if s.improve(h, &d, over, topOver) {
					failures[h] = max(0, failures[h]-2)
				} else {
					failures[h]++
				}
			}
		}
	}
	return reached
}

// improve makes the best change that one try at a host finds, and reports whether there was one.
func (s *state) improve(h int32, d *descent, over, topOver bool) bool {
	s.steps--
	best := noChange()
	rs := d.rules
	if topOver {
		s.sampleHandovers(h, &rs, &best)
	}
	if !over {
		if best.found() {
			s.apply(best)
			return true
		}
		// Top roles alone are not worth moving a replica from its home.
		rs.movePrice = inf()
	}
	s.sampleMoves(h, &rs, d.effort, &best)
	if best.found() {
		s.apply(best)
		return true
	}
	return topOver && !d.onlyClearGains && s.chainHandovers(h, &rs)
}

// maxSlotsPerTry is how many of a host's replicas one try covers.
const maxSlotsPerTry = 256

// someSlots returns a run of a host's slots, which is all of them unless there are very many.
func (s *state) someSlots(h int32) []int32 {
	list := s.slotsOn[h]
	if len(list) <= maxSlotsPerTry {
		return list
	}
	// The start is drawn from a wider range and clamped, so that the ends are covered as often as the middle.
	start := s.rng.below(len(list)+maxSlotsPerTry) - maxSlotsPerTry
	start = min(max(0, start), len(list)-maxSlotsPerTry)
	return list[start:][:maxSlotsPerTry]
}

func (s *state) sampleHandovers(h int32, rs *rules, best *change) {
	for _, r := range s.someSlots(h) {
		if !s.slots[r].top {
			continue
		}
		slots, first := s.slotsOf(s.slots[r].part)
		for i := range slots {
			if !slots[i].top {
				s.evaluateHandover(r, first+int32(i), rs, best)
			}
		}
	}
}

// chainHandovers is an ejection chain of two: it hands a top role to a host at no gain,
// if that host can hand another on for more.
func (s *state) chainHandovers(h int32, rs *rules) bool {
	const chains, redraws = 6, 8
	for range chains {
		r := s.rng.pick(s.slotsOn[h])
		for i := 0; i < redraws && !s.slots[r].top; i++ {
			r = s.rng.pick(s.slotsOn[h])
		}
		if !s.slots[r].top {
			continue
		}
		slots, firstSlot := s.slotsOf(s.slots[r].part)
		first := change{slot: none, cost: inf()}
		s.evaluateHandover(r, firstSlot+int32(s.rng.below(len(slots))), rs, &first)
		if !first.found() {
			continue
		}
		s.apply(first)
		second := change{slot: none, cost: -first.cost - minGain}
		s.sampleHandovers(first.to, rs, &second)
		if second.found() {
			s.apply(second)
			return true
		}
		undo := change{slot: first.slot, other: first.other, to: h, budget: -first.budget}
		s.apply(undo)
	}
	return false
}

// appendMovable appends the slots on a host that may leave it.
func (s *state) appendMovable(list []int32, h int32, rs *rules) []int32 {
	s.steps -= min(len(s.slotsOn[h]), maxSlotsPerTry) / 8
	movesAllowed := rs.movePrice < inf()
	for _, r := range s.someSlots(h) {
		if sl := &s.slots[r]; !sl.pinned && (!sl.home || movesAllowed || s.hasSpareHome(sl.part)) {
			list = append(list, r)
		}
	}
	return list
}

// hasSpareHome reports whether a partition began with more replicas than it needs. Choosing among those is free.
func (s *state) hasSpareHome(p int32) bool { return len(s.homes[p]) > s.serviceOf(p).copies() }

// sampleMoves evaluates moves from a host to some partners, and swaps with them.
func (s *state) sampleMoves(h int32, rs *rules, e effort, best *change) {
	s.ours = s.appendMovable(s.ours[:0], h, rs)
	if e.onlyClearGains && !s.anyLight && !s.hasPreferences() {
		s.steps -= len(s.ours)
		s.ours = slices.DeleteFunc(s.ours, func(r int32) bool { return !s.couldRepayMove(r, rs) })
	}
	if len(s.ours) == 0 {
		return
	}
	for i := range min(e.partners, len(s.hosts)) {
		partner := int32(i)
		if len(s.hosts) > e.partners {
			partner = s.pickPartner(s.rng.pick(s.ours))
		}
		if partner == none || partner == h || !s.hosts[partner].active {
			continue
		}
		for j := range s.rng.upTo(e.moves, len(s.ours)) {
			s.evaluateMove(s.ours[j], none, partner, rs, best)
		}
		s.theirs = s.appendMovable(s.theirs[:0], partner, rs)
		for pair := range s.rng.upTo(e.swaps, len(s.ours)*len(s.theirs)) {
			s.evaluateMove(s.ours[pair/len(s.theirs)], s.theirs[pair%len(s.theirs)], partner, rs, best)
		}
	}
}

// couldRepayMove reports whether a host would gain the price of a move if a slot just vanished.
func (s *state) couldRepayMove(r int32, rs *rules) bool {
	sl := &s.slots[r]
	cost, overflow, _ := s.loadChange(sl.host, s.nothing, s.size(sl.part))
	if sl.top {
		cost += s.topChange(sl.host, s.nothing, s.size(sl.part))
	}
	return overflow < 0 || -cost > rs.movePrice
}

// pickPartner picks a host that slot r might go to.
func (s *state) pickPartner(r int32) int32 {
	p := s.slots[r].part
	class := s.classOf(r)
	switch {
	case s.hasSpareHome(p):
		return s.homes[p][s.rng.below(len(s.homes[p]))].host
	case len(class.open) == 0:
		return none
	case s.rng.below(2) == 0:
		return s.pickEmptyHost(class)
	}
	return s.rng.pick(class.open)
}

// pickEmptyHost picks one of the emptiest hosts if it can, and otherwise any of the class.
func (s *state) pickEmptyHost(c *class) int32 {
	s.emptiestLeft--
	if s.emptiestLeft < 0 {
		s.findEmptiest()
	}
	// The lower of two picks favours the very emptiest.
	n := len(s.emptiest)
	if h := s.emptiest[min(s.rng.below(n), s.rng.below(n))]; c.has[h] {
		return h
	}
	return s.rng.pick(c.open)
}

// findEmptiest lists the fifth of the open hosts that is furthest below its targets.
func (s *state) findEmptiest() {
	excess := make([]float64, len(s.hosts))
	open := s.emptiest[:0]
	for h := range s.hostCount() {
		if !s.hosts[h].open {
			continue
		}
		load, _ := s.load(h)
		excess[h] = s.targets[h].excess(load)
		if light := &s.counts.light; s.anyLight {
			excess[h] += (float64(light.get(h)) - light.fair(h)) / (unitCountExcess * light.mean)
		}
		open = append(open, h)
	}
	slices.SortFunc(open, func(a, b int32) int { return cmp.Or(cmp.Compare(excess[a], excess[b]), int(a-b)) })
	s.emptiest = open[:1+len(open)/5]
	s.emptiestLeft = len(s.hosts)
}

// revertUnprofitable takes back the moves and handovers that turn out not to be worth their price.
func (s *state) revertUnprofitable(rs rules) {
	for again := true; again; {
		again = false
		for r := range int32(len(s.slots)) {
			if best := s.bestRevert(r, &rs); best.found() {
				s.apply(best)
				again = !s.outOfSteps()
			}
		}
	}
}

// bestRevert tries a slot on each of its partition's homes.
func (s *state) bestRevert(r int32, rs *rules) change {
	best := noChange()
	sl := &s.slots[r]
	if sl.host == none || sl.pinned {
		return best
	}
	if asAtStart := sl.home && (!sl.top || s.wasTop(sl.part, sl.host)); asAtStart {
		return best
	}
	slots, first := s.slotsOf(sl.part)
	for _, home := range s.homes[sl.part] {
		switch i := slices.IndexFunc(slots, func(other slot) bool { return other.host == home.host }); {
		case i < 0 && !sl.home:
			s.evaluateMove(r, none, home.host, rs, &best)
		case i >= 0 && sl.top && home.role == 0:
			s.evaluateHandover(r, first+int32(i), rs, &best)
		}
	}
	return best
}
