package solver

import (
	"cmp"
	"math"
	"slices"
)

// effort says how widely one look at a host samples, and how many looks in a row
// may find nothing before the host is left alone.
type effort struct{ partners, moves, swaps, patience int }

var (
	// quick and dogged are for changes that cost nothing, where any gain will do.
	quick  = effort{partners: 2, moves: 8, swaps: 32, patience: 40}
	dogged = effort{partners: 4, moves: 4, swaps: 48, patience: 40}
	// choosy is for changes that cost a move, where only the best will.
	choosy = effort{partners: 8, moves: 24, swaps: 48, patience: 1}
	// thorough is for the last of those.
	thorough = effort{partners: 10, moves: 96, swaps: 256, patience: 4}
)

// pass is one descent: changes to the hosts that are above a goal, until none is or nothing helps.
type pass struct {
	terms
	effort
	// goal and topGoal are the strains that need no change. A host that overflows always does.
	goal, topGoal float64
}

var never = math.Inf(1)

// strain returns how far a host is above its aims, by load or by count.
func (s *state) strain(h int32) (all, top float64) {
	load, topLoad := s.load(h)
	aim := &s.aims[h]
	all, top = mul(load-aim.level, aim.scale), mul(topLoad-aim.topLevel, aim.topScale)
	s.countStrains(h, func(strain float64, ofTops bool) {
		if ofTops {
			top = max(top, strain)
		} else {
			all = max(all, strain)
		}
	})
	return all, top
}

// descend runs a pass, and reports whether it left every host within the goals.
func (s *state) descend(p pass) bool {
	failures := make([]int, len(s.hosts))
	// In a small pool a few looks see all that there is.
	p.patience = min(p.patience, 2+len(s.slots)/4)
	for {
		// Each sweep finds the hosts that changes to others have pushed above the goal.
		tried, reached := false, true
		for h := range int32(len(s.hosts)) {
			if !s.hosts[h].active || len(s.on[h]) == 0 {
				continue
			}
			// A host gets a few looks at a time, so that none takes all the good partners.
			for range 4 {
				all, top := s.strain(h)
				hot, topHot := all > p.goal || s.overflow(h) > 0, top > p.topGoal
				if !hot && !topHot {
					break
				}
				if reached = false; failures[h] >= p.patience {
					break
				}
				if s.spent() {
					return false
				}
				if tried = true; s.improve(h, &p, hot, topHot) {
					failures[h] = max(0, failures[h]-2)
				} else {
					failures[h]++
				}
			}
		}
		if s.steps -= len(s.hosts); !tried {
			return reached
		}
	}
}

// improve makes the best change that one look at a host finds, if there is one.
func (s *state) improve(h int32, p *pass, hot, topHot bool) bool {
	best, t := noChange, p.terms
	s.steps--
	if topHot {
		s.lookAtHandovers(h, &t, &best)
	}
	if !hot {
		if best.r != none {
			s.apply(best)
			return true
		}
		// Top roles alone are not worth moving a replica from its home.
		t.price = never
	}
	s.lookAtMoves(h, &t, p.effort, &best)
	if best.r == none {
		return topHot && p.effort != choosy && s.relay(h, &t)
	}
	s.apply(best)
	return true
}

// maxLook is how many of a host's replicas one look covers.
const maxLook = 256

// some returns a run of a host's slots, which is all of them unless there are very many.
func (s *state) some(h int32) []int32 {
	list := s.on[h]
	if len(list) <= maxLook {
		return list
	}
	return list[min(len(list)-maxLook, max(0, s.rng.below(len(list)+maxLook)-maxLook)):][:maxLook]
}

func (s *state) lookAtHandovers(h int32, t *terms, best *change) {
	for _, r := range s.some(h) {
		if s.slots[r].top {
			slots, first := s.siblings(s.slots[r].part)
			for i := range slots {
				if !slots[i].top {
					s.weighHandover(r, first+int32(i), t, best)
				}
			}
		}
	}
}

// relay hands a top role to a host that gains nothing by it, and that hands another on.
func (s *state) relay(h int32, t *terms) bool {
	for range 6 {
		r := s.rng.pick(s.on[h])
		for tries := 8; !s.slots[r].top && tries > 0; tries-- {
			r = s.rng.pick(s.on[h])
		}
		slots, at := s.siblings(s.slots[r].part)
		first := change{r: none, cost: never}
		if s.slots[r].top {
			s.weighHandover(r, at+int32(s.rng.below(len(slots))), t, &first)
		}
		if first.r == none {
			continue
		}
		s.apply(first)
		second := change{r: none, cost: -first.cost - noise}
		if s.lookAtHandovers(first.to, t, &second); second.r != none {
			s.apply(second)
			return true
		}
		s.apply(change{r: first.r, q: first.q, to: h, steps: -first.steps})
	}
	return false
}

// movable appends the slots on a host that may leave it.
func (s *state) movable(list []int32, h int32, t *terms) []int32 {
	s.steps -= min(len(s.on[h]), maxLook) / 8
	for _, r := range s.some(h) {
		// A partition with a home to spare can use it for nothing.
		if sl := &s.slots[r]; !sl.pinned && (!sl.home || t.price < never || len(s.homes[sl.part]) > len(s.serviceOf(sl.part).roleOf)) {
			list = append(list, r)
		}
	}
	return list
}

func (s *state) lookAtMoves(h int32, t *terms, e effort, best *change) {
	if s.ours = s.movable(s.ours[:0], h, t); e == choosy && !s.anyLight && !s.pulled() {
		s.steps -= len(s.ours)
		s.ours = slices.DeleteFunc(s.ours, func(r int32) bool { return !s.worthPrice(r, t) })
	}
	if len(s.ours) == 0 {
		return
	}
	for i := range min(e.partners, len(s.hosts)) {
		g := int32(i)
		if len(s.hosts) > e.partners {
			g = s.partner(s.rng.pick(s.ours))
		}
		if g == none || g == h || !s.hosts[g].active {
			continue
		}
		for j := range min(e.moves, len(s.ours)) {
			if len(s.ours) > e.moves {
				j = s.rng.below(len(s.ours))
			}
			s.weighMove(s.ours[j], none, g, t, best)
		}
		s.theirs = s.movable(s.theirs[:0], g, t)
		pairs := len(s.ours) * len(s.theirs)
		for j := range min(e.swaps, pairs) {
			if pairs > e.swaps {
				j = s.rng.below(pairs)
			}
			s.weighMove(s.ours[j/len(s.theirs)], s.theirs[j%len(s.theirs)], g, t, best)
		}
	}
}

// worthPrice reports whether a host would gain the price of a move if a slot just vanished.
func (s *state) worthPrice(r int32, t *terms) bool {
	sl := &s.slots[r]
	cost, overflow, _ := s.loadChange(sl.host, s.nothing, s.size(sl.part))
	if sl.top {
		cost += s.topChange(sl.host, s.nothing, s.size(sl.part))
	}
	return overflow < 0 || -cost > t.price
}

// partner picks a host that slot r might go to.
func (s *state) partner(r int32) int32 {
	p := s.slots[r].part
	svc := s.serviceOf(p)
	switch {
	case len(s.homes[p]) > len(svc.roleOf):
		return s.homes[p][s.rng.below(len(s.homes[p]))].host
	case len(svc.class.open) == 0:
		return none
	case s.rng.below(2) == 0:
		return s.coldHost(svc.class)
	}
	return s.rng.pick(svc.class.open)
}

// coldHost picks one of the emptiest hosts if it can, and otherwise any of the class.
func (s *state) coldHost(c *class) int32 {
	if s.coldAt--; s.coldAt < 0 {
		s.findCold()
	}
	// The lower of two picks favours the very emptiest.
	if h := s.cold[min(s.rng.below(len(s.cold)), s.rng.below(len(s.cold)))]; c.has[h] {
		return h
	}
	return s.rng.pick(c.open)
}

func (s *state) findCold() {
	fullness := make([]float64, len(s.hosts))
	s.cold, s.coldAt = s.cold[:0], len(s.hosts)
	for h := range int32(len(s.hosts)) {
		if !s.hosts[h].open {
			continue
		}
		load, _ := s.load(h)
		fullness[h] = mul(load-s.aims[h].level, s.aims[h].scale)
		if s.anyLight {
			fullness[h] += (float64(s.counts.light.get(h)) - s.counts.light.fair(h)) / (countStrain * s.counts.light.mean)
		}
		s.cold = append(s.cold, h)
	}
	slices.SortFunc(s.cold, func(a, b int32) int { return cmp.Or(cmp.Compare(fullness[a], fullness[b]), int(a-b)) })
	s.cold = s.cold[:1+len(s.cold)/5]
}

// tidy takes back the moves and handovers that turn out not to be worth their price.
func (s *state) tidy(t terms) {
	for again := true; again; {
		again = false
		for r := range int32(len(s.slots)) {
			sl := &s.slots[r]
			if sl.host == none || sl.pinned || sl.home && (!sl.top || s.led(sl.part, sl.host)) {
				continue
			}
			best := noChange
			slots, first := s.siblings(sl.part)
			for _, home := range s.homes[sl.part] {
				switch i := slices.IndexFunc(slots, func(o slot) bool { return o.host == home.host }); {
				case i < 0 && !sl.home:
					s.weighMove(r, none, home.host, &t, &best)
				case i >= 0 && sl.top && home.role == 0:
					s.weighHandover(r, first+int32(i), &t, &best)
				}
			}
			if best.r != none {
				s.apply(best)
				again = !s.spent()
			}
		}
	}
}
