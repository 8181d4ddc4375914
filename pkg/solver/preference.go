package solver

// hasPreferences reports whether the baseline or the caller makes some hosts better than others for a given replica.
func (m *model) hasPreferences() bool { return m.baseline != nil || len(m.opt.Preferences) > 0 }

// preferenceCost returns the weighted cost, in the baseline and the caller's preferences,
// of a slot on a host. The slot must be charged to no host.
func (s *state) preferenceCost(sl *slot, h int32) float64 {
	cost := s.callerCost(sl.part, sl.role, h)
	if s.baseline != nil {
		cost -= mul(s.weights.Baseline, match(s.baseline[sl.part], h, sl.role))
	}
	return cost
}

// match is 1 for a host and role that are in a list, and a half if only the role differs.
func match(list []assignment, h, role int32) float64 {
	switch i := indexOfHost(list, h); {
	case i < 0:
		return 0
	case list[i].role == role:
		return 1
	}
	return 0.5
}

// preferenceChange returns the change in that cost when a goes to a host and b, unless nil,
// comes back, and whether the caller's constraints allow it.
func (s *state) preferenceChange(a, b *slot, to int32) (cost float64, allowed bool) {
	if !s.hasPreferences() && len(s.opt.Constraints) == 0 {
		return 0, true
	}
	// The caller's functions see the hosts without the replicas in question.
	s.charge(a.part, a.host, a.top, -1)
	defer s.charge(a.part, a.host, a.top, 1)
	allowed = true
	if b != nil {
		s.charge(b.part, to, b.top, -1)
		defer s.charge(b.part, to, b.top, 1)
		cost = s.preferenceCost(b, a.host) - s.preferenceCost(b, to)
		allowed = s.constraintsAllow(b.part, a.host)
	}
	cost += s.preferenceCost(a, to) - s.preferenceCost(a, a.host)
	return mul(cost, s.unit), allowed && s.constraintsAllow(a.part, to)
}

// followPreferences makes the changes that the baseline and the caller's preferences pay for by themselves.
func (s *state) followPreferences() {
	// Here a handover has to outweigh staying put, just as a move does.
	rs := rules{movePrice: s.stayPrice(), handoverPrice: s.stayPrice()}
	for changed := true; changed; {
		changed = false
		for r := range int32(len(s.slots)) {
			if s.outOfSteps() {
				return
			}
			sl := &s.slots[r]
			if sl.host == none || sl.pinned {
				continue
			}
			if best := s.bestPreferredChange(r, &rs); best.found() {
				s.apply(best)
				s.reasons[sl.part] = "a preference or the baseline favours it"
				changed = true
			}
		}
	}
}

// bestPreferredChange tries a slot on the baseline's hosts and, if the caller has preferences,
// on its partition's other hosts and a sample of the rest.
func (s *state) bestPreferredChange(r int32, rs *rules) change {
	sl := &s.slots[r]
	slots, first := s.slotsOf(sl.part)
	best := noChange()
	try := func(h int32) {
		s.steps--
		// If the partition is on that host already, the change is a handover.
		var sibling *slot
		other := none
		for i := range slots {
			if slots[i].host == h {
				sibling = &slots[i]
				other = first + int32(i)
			}
		}
		if other == r || !s.hosts[h].active || sibling != nil && !sl.top {
			return
		}
		if cost, _ := s.preferenceChange(sl, sibling, h); -cost <= rs.movePrice+minGain {
			return
		}
		if sibling != nil {
			s.evaluateHandover(r, other, rs, &best)
		} else {
			s.evaluateMove(r, none, h, rs, &best)
		}
	}
	if s.baseline != nil {
		for _, old := range s.baseline[sl.part] {
			try(old.host)
		}
	}
	if len(s.opt.Preferences) > 0 {
		for _, sibling := range slots {
			if sibling.host != none {
				try(sibling.host)
			}
		}
		open := s.classOf(r).open
		for i := range s.rng.upTo(fewHosts, len(open)) {
			try(open[i])
		}
	}
	return best
}
