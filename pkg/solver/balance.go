package solver

import (
	"math"
	"slices"
)

const (
	// freeGoal is the excess down to which changes that need no move go on.
	freeGoal = 0.07
	// settledShare is how far a rebalance goes, as a share of the excess that sets it off.
	settledShare = 0.45
	// While it has moved no more than one replica in cheapOneIn, it then goes on to
	// extraShare of that, with one more move for every extraOneIn that it has made.
	cheapOneIn = 33
	extraShare = 0.7
	extraOneIn = 5
	// A touch-up moves at most one replica in touchUpOneIn.
	touchUpOneIn = 100
)

// balanceForFree evens the pool with the replicas that have to move or start anyway.
func (s *state) balanceForFree(arrivals int) {
	s.findFewest()
	even := func() {
		// The worst hosts come first, in case the steps run out.
		for _, goal := range []float64{1, 0.4, 0.15, freeGoal} {
			s.descend(descent{rules: onlyFree(), effort: freeEffort(), goal: goal, topGoal: 2 * goal})
		}
	}
	s.keepingSteps(s.steps/2, func() {
		even()
		if 2*arrivals > len(s.slots) && s.peakExcess() > 2*freeGoal {
			s.improveMix()
		}
		if s.lowerPeakByBacktracking() {
			peak := s.peakLoad()
			s.attempt(func() bool {
				even()
				return s.peakLoad() <= peak
			})
		}
	})
}

// improveMix is for pools that are nearly full in several dimensions. There the peak is held up by hosts
// with an unlucky mix of replicas, which waste one dimension and are not above their level. Lowering
// every level for a while makes that waste cost something. The levels then return in stages.
func (s *state) improveMix() {
	targets := slices.Clone(s.targets)
	before := s.peakExcess()
	// The depths are in units of excess.
	depths := []float64{10, 3, 0.7, 0}
	s.attempt(func() bool {
		for i, depth := range depths {
			for h, t := range targets {
				if t.scale > 0 {
					s.targets[h].level = t.level - depth/t.scale
				}
				if t.topScale > 0 {
					s.targets[h].topLevel = t.topLevel - depth/t.topScale
				}
			}
			forThisStage := s.steps / (len(depths) - i)
			s.keepingSteps(s.steps-forThisStage, func() {
				s.descend(descent{rules: onlyFree(), effort: mixEffort(), goal: freeGoal, topGoal: 2 * freeGoal})
			})
		}
		return s.peakExcess() < before
	})
}

// touchUp spends a few moves on an imbalance that would not set off a rebalance. It is
// for rounds that start replicas anyway, which seldom fit the gaps exactly.
func (s *state) touchUp() {
	s.allowance = len(s.slots) / touchUpOneIn
	s.balance(settledShare * s.tolerance())
	s.allowance = math.MaxInt32
}

// balance moves running replicas and hands over top roles, if some host's excess is
// above threshold and that helps enough. Otherwise it changes nothing.
func (s *state) balance(threshold float64) {
	goal := s.settledExcess()
	s.findFewest()
	all, top := s.imbalances(threshold)
	if all.sum() > 0 {
		s.attempt(func() bool {
			s.balanceLoad(all.peak, goal)
			after, _ := s.imbalances(threshold)
			return s.worthwhile(after, all)
		})
		_, top = s.imbalances(threshold)
	}
	if top.sum() > 0 {
		s.attempt(func() bool {
			allBefore, _ := s.imbalances(threshold)
			s.descendAtFallingPrices(top.peak, inf(), goal)
			allAfter, topAfter := s.imbalances(threshold)
			return s.worthwhile(topAfter, top) && allAfter.sum() <= allBefore.sum()
		})
	}
}

// settledExcess returns the excess at which a rebalance stops. A stronger wish for evenness
// than for staying put goes further.
func (m *model) settledExcess() float64 {
	// This is 1 at the default weights. The small terms allow weights of zero.
	evenness := (m.weights.Utilisation + 3e-9) / (mul(3, m.weights.Stay) + 3e-9)
	return settledShare * m.tolerance() / math.Sqrt(max(1, evenness))
}

func (s *state) balanceLoad(peak, goal float64) {
	topGoal := goal
	if s.opt.MaxMoves != nil {
		topGoal = inf() // Handovers get what the load leaves of the budget.
	}
	before := s.allowance
	s.descendAtFallingPrices(peak, goal, topGoal)
	made := before - s.allowance

	// Where that took few moves, a few more are likely to buy a good deal.
	extra := min(s.allowance, made/extraOneIn, max(0, len(s.slots)/cheapOneIn-made))
	kept := s.allowance - extra
	s.allowance = extra
	s.descend(descent{rules: priced(s.stayPrice()), effort: paidEffort(), goal: mul(extraShare, goal), topGoal: inf()})
	s.allowance += kept
}

// worthwhile accepts any gain once the limit on moves has held something back.
func (s *state) worthwhile(after, before imbalance) bool {
	return after.improvesOn(before) || s.limited && after.sum() < before.sum()
}

// descendAtFallingPrices searches at a price that starts high and halves, so that the moves which
// gain most are made first, and the rest are often not needed.
func (s *state) descendAtFallingPrices(peak, goal, topGoal float64) {
	lowest := s.stayPrice()
	highest := max(lowest, mul(penalty(max(2, peak)), s.weights.Utilisation/6))
	for price := highest; price > max(lowest, s.unit); price /= 2 {
		if s.descend(descent{rules: priced(price), effort: paidEffort(), goal: goal, topGoal: topGoal}) {
			break
		}
	}
	for _, e := range []effort{paidEffort(), fullEffort()} {
		s.descend(descent{rules: priced(lowest), effort: e, goal: goal, topGoal: topGoal})
	}
	s.revertUnprofitable(priced(lowest))
}
