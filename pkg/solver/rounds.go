package solver

import (
	"math"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// How the solver works.
//
// Solve numbers the problem (model.go) and runs rounds until one changes nothing. A round:
//
//  1. loads the replicas that may stay where they are (start.go);
//  2. works out each host's target load (targets.go);
//  3. places the missing replicas greedily, largest first (construct.go);
//  4. removes overflow, and makes room for what did not fit (repair.go, backtrack.go);
//  5. evens the load by local search (balance.go, search.go, change.go), at first with
//     the replicas that have to move anyway, and then with others if that gains enough;
//  6. orders the differences into steps that are each valid (sequence.go).
//
// The greedy strategy (greedy.go) replaces steps 3 to 5. These terms are used throughout:
//
//   - A slot is one replica that a service asks for. It has a fixed role, and may be empty.
//   - The top role is a service's first, such as leader. A handover passes it to another replica.
//   - A partition's homes are the hosts that held it when the round began. Leaving one costs a move.
//   - Load is the used share of a host's fullest dimension, and level is its load in an even placement.
//   - Excess is load above the level, scaled so that 1 is the default tolerance. It is a soft cost.
//   - Overflow is use above a capacity or a limit. It is a hard violation, and outweighs every cost.
//   - A stranded replica breaks a rule where it is.
//
// Hosts are numbered h, partitions p and slots r. Dimensions are d.

// maxRounds bounds the work. Two or three are the rule.
const maxRounds = 16

// outcome is the result of all the rounds.
type outcome struct {
	start, end layout
	moves      []api.Move
	// limited means that Rebalance.MaxMoves held something back.
	limited bool
}

// solve runs rounds until one changes nothing. A round depends only on the placement
// that it starts from, so Solve leaves its own result alone.
func (m *model) solve(start layout) outcome {
	out := outcome{start: start, end: start}
	budget := math.MaxInt32
	if m.opt.MaxMoves != nil {
		budget = min(budget, *m.opt.MaxMoves)
	}
	reasons := map[int32]string{}
	changedRounds := 0
	for range maxRounds {
		s, seq := m.round(out.end, budget, reasons)
		if s == nil {
			return out
		}
		out.limited = out.limited || s.limited
		if len(seq.moves) == 0 {
			break
		}
		if out.moves == nil {
			out.moves = seq.moves // The first round's can be very many, and need no copy.
		} else {
			out.moves = append(out.moves, seq.moves...)
		}
		out.end = seq.end
		budget = max(0, s.budget)
		changedRounds++
		if m.opt.Strategy == api.Greedy {
			break
		}
	}
	// Going straight to the end, if that can be done, spares a replica a second move.
	if changedRounds > 1 {
		if direct := m.sequence(start, out.end, reasons); direct.complete && len(direct.moves) <= len(out.moves) {
			out.moves = direct.moves
		}
	}
	return out
}

// round improves a placement, and finds the steps to it. The state is nil once the context has ended.
func (m *model) round(start layout, budget int, reasons map[int32]string) (*state, sequence) {
	for _, voluntary := range []bool{true, false} {
		s := m.newState(start)
		s.reasons = reasons
		s.setTargets()
		if m.opt.Strategy == api.Greedy {
			s.greedy(budget, voluntary)
		} else {
			s.search(budget, voluntary)
		}
		if m.ctx.Err() != nil {
			break
		}
		if s.unchanged() {
			return s, sequence{end: start, complete: true}
		}
		seq := m.sequence(start, s.placement(), reasons)
		// Part of a plan can be worse than none of it. Then the second try does only what is forced.
		if seq.complete || !voluntary || m.isProgress(start, seq.end) {
			return s, seq
		}
	}
	return nil, sequence{}
}

// search is the default strategy. Without voluntary, it moves no replica that may stay.
func (s *state) search(budget int, voluntary bool) {
	emptyBefore := s.emptySlots()
	s.construct()
	s.promoteAll()
	arrivals := emptyBefore - s.emptySlots()
	if voluntary {
		s.reduceOverflow()
	}
	s.evict(!s.opt.KeepStranded)
	if arrivals > 0 || !s.unchanged() {
		s.balanceForFree(arrivals)
	}
	if s.emptySlots() > 0 {
		s.construct()
		s.promoteAll()
	}
	if left := s.emptySlots(); voluntary && left > 0 {
		s.repair()
		if s.emptySlots() < left {
			s.balanceForFree(arrivals)
		}
	}

	// The limit on moves applies only to what follows.
	s.budget = budget
	if !voluntary || arrivals > 0 && s.holdsRoomForStranded() {
		return
	}
	if arrivals > 0 {
		s.touchUp()
	}
	s.balance(s.tolerance())
	if s.hasPreferences() {
		s.followPreferences()
	}
}

// holdsRoomForStranded reports whether an active host's usage counts a replica that may be gone by the next round.
func (s *state) holdsRoomForStranded() bool {
	if !s.opt.KeepStranded {
		return false
	}
	for _, stranded := range s.stranded {
		if slices.ContainsFunc(stranded, func(old assignment) bool { return s.hosts[old.host].active }) {
			return true
		}
	}
	return false
}

// isProgress reports whether to is more complete than from, or as complete and clearly more even.
func (m *model) isProgress(from, to layout) bool {
	before, after := m.newState(from), m.newState(to)
	if order := slices.Compare(after.defects(), before.defects()); order != 0 {
		return order < 0
	}
	measure := func(s *state) imbalance {
		s.setTargets()
		s.findFewest()
		all, _ := s.imbalances(m.tolerance())
		return all
	}
	return measure(after).improvesOn(measure(before))
}
