package solver

import (
	"cmp"
	"slices"
)

// Small problems get exhaustSteps for trying every placement: of up to exhaustSlots
// replicas to fit them all, and of up to shaveSlots to lower the peak.
const (
	shaveSlots   = 10
	exhaustSlots = 40
	exhaustSteps = 100_000
)

// exhaust looks for a complete placement by backtracking. A small pool can be a
// puzzle with a single answer, to which no sequence of gains leads.
func (s *state) exhaust() {
	if len(s.slots) > exhaustSlots || s.floors.level > 1 {
		return
	}
	s.attempt(func() bool {
		var order []int32
		for r := range int32(len(s.slots)) {
			sl := &s.slots[r]
			part := &s.parts[sl.part]
			possible := part.least <= 1 && int(r-part.firstSlot) < s.serviceOf(sl.part).reach
			if !sl.pinned && (sl.host != none || possible) {
				order = append(order, r)
			}
		}
		if !slices.ContainsFunc(order, func(r int32) bool { return s.slots[r].host == none }) {
			return false
		}
		return s.replace(order, never, s.steps-exhaustSteps)
	})
	s.tidy(terms{price: forbidding})
}

// shave lowers the peak by backtracking over the replicas that are free to go anywhere,
// if they are few. It reports whether it did.
func (s *state) shave() (lowered bool) {
	var order []int32
	for r, sl := range s.slots {
		if sl.host != none && !sl.home && !s.serviceOf(sl.part).light {
			if order = append(order, int32(r)); len(order) > shaveSlots {
				return false
			}
		}
	}
	if len(s.hosts) > fewHosts || s.pulled() || s.peakStrain() <= 1 {
		return false
	}
	for until, again := s.steps-exhaustSteps, true; again; lowered = lowered || again {
		ceiling := s.peak() - noise
		s.attempt(func() bool {
			again = s.replace(order, ceiling, until) && s.peak() < ceiling
			return again
		})
	}
	return lowered
}

func (s *state) peak() (peak float64) {
	for h := range int32(len(s.hosts)) {
		if load, _ := s.load(h); s.hosts[h].active && len(s.on[h]) > 0 {
			peak = max(peak, load)
		}
	}
	return peak
}

// replace places some slots anew, largest first, with no load that they add to above ceiling. It
// gives up when the steps fall to until.
func (s *state) replace(order []int32, ceiling float64, until int) bool {
	was := s.snapshot()
	for _, r := range order {
		if was[r] != none {
			s.lift(r)
		}
	}
	slices.SortStableFunc(order, func(a, b int32) int {
		return cmp.Compare(s.parts[s.slots[b].part].weight, s.parts[s.slots[a].part].weight)
	})
	var place func(order []int32) bool
	try := func(order []int32, h int32) bool {
		if s.steps--; s.steps < max(0, until) || !s.takes(order[0], h) {
			return false
		}
		s.put(order[0], h)
		if load, _ := s.load(h); load < ceiling && place(order[1:]) {
			return true
		}
		s.lift(order[0])
		return false
	}
	place = func(order []int32) bool {
		if len(order) == 0 {
			return true
		}
		old := was[order[0]]
		return old != none && try(order, old) ||
			slices.ContainsFunc(s.serviceOf(s.slots[order[0]].part).class.hosts, func(h int32) bool { return h != old && try(order, h) })
	}
	return place(order)
}
