package solver

import (
	"cmp"
	"slices"
)

// Small problems get backtrackSteps for trying every placement: of up to maxSlotsToComplete
// replicas to fit them all, and of up to maxSlotsToLower to lower the peak.
const (
	maxSlotsToComplete = 40
	maxSlotsToLower    = 10
	backtrackSteps     = 100_000
)

// completeByBacktracking looks for a complete placement. A small pool can have
// a single one, to which no sequence of gains leads.
func (s *state) completeByBacktracking() {
	if len(s.slots) > maxSlotsToComplete || s.floors.level > 1 {
		return
	}
	var slots []int32
	anyEmpty := false
	for r := range int32(len(s.slots)) {
		sl := &s.slots[r]
		part := &s.parts[sl.part]
		couldFit := part.minLoad <= 1 && int(r-part.firstSlot) < s.serviceOf(sl.part).usableDomains
		if !sl.pinned && (sl.host != none || couldFit) {
			slots = append(slots, r)
			anyEmpty = anyEmpty || sl.host == none
		}
	}
	if anyEmpty {
		s.attempt(func() bool { return s.backtrack(slots, inf(), s.steps-backtrackSteps) })
	}
	s.revertUnprofitable(rules{movePrice: prohibitivePrice})
}

// lowerPeakByBacktracking rearranges the replicas that are free to go anywhere,
// if they are few. It reports whether it lowered the peak.
func (s *state) lowerPeakByBacktracking() (lowered bool) {
	var slots []int32
	for r, sl := range s.slots {
		if sl.host != none && !sl.home && !s.serviceOf(sl.part).light {
			slots = append(slots, int32(r))
		}
		if len(slots) > maxSlotsToLower {
			return false
		}
	}
	if len(s.hosts) > fewHosts || s.hasPreferences() || s.peakExcess() <= 1 {
		return false
	}
	stopAt := s.steps - backtrackSteps
	for {
		ceiling := s.peakLoad() - minGain
		if !s.attempt(func() bool { return s.backtrack(slots, ceiling, stopAt) && s.peakLoad() < ceiling }) {
			return lowered
		}
		lowered = true
	}
}

// backtrack places some slots anew, largest first, and keeps each host that gets one below a ceiling of load.
// It gives up when the steps fall to stopAt. If it fails, it leaves the slots empty.
func (s *state) backtrack(slots []int32, ceiling float64, stopAt int) bool {
	before := s.snapshot()
	for _, r := range slots {
		if before[r] != none {
			s.unassign(r)
		}
	}
	sizeOf := func(r int32) float64 { return s.parts[s.slots[r].part].relativeSize }
	slices.SortStableFunc(slots, func(a, b int32) int { return cmp.Compare(sizeOf(b), sizeOf(a)) })

	var placeAll func(slots []int32) bool
	try := func(r, h int32, rest []int32) bool {
		s.steps--
		if s.steps < max(0, stopAt) || !s.fits(r, h) {
			return false
		}
		s.assign(r, h)
		if load, _ := s.load(h); load < ceiling && placeAll(rest) {
			return true
		}
		s.unassign(r)
		return false
	}
	placeAll = func(slots []int32) bool {
		if len(slots) == 0 {
			return true
		}
		r, rest := slots[0], slots[1:]
		if before[r] != none && try(r, before[r], rest) {
			return true
		}
		for _, h := range s.classOf(r).hosts {
			if h != before[r] && try(r, h, rest) {
				return true
			}
		}
		return false
	}
	return placeAll(slots)
}
