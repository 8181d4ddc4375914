package core

import "slices"

// stepChanges is how many changes or events a step may have before work that can wait is left to the next.
const stepChanges = 2048

func (s *State) stepIsFull() bool {
	return len(s.step.changes) >= stepChanges || s.nextEvent-s.step.firstEvent >= stepChanges
}

// passChanges is how many changes a placement pass makes before it leaves its ready lines to the next step.
const passChanges = 2 * stepChanges

// Behind reports whether large work is left over from earlier steps. The caller should then run
// a step with Continue as soon as it has served its other inputs. Tick continues it too, slowly.
func (s *State) Behind() bool {
	return !s.mustering && (s.passCut || len(s.cancellations)+len(s.unannounced)+len(s.partialOrder) > 0)
}

// Continue does a slice of that work.
func (s *State) Continue() {
	if s.mustering {
		return
	}
	// The latest goes first, so that a small request does not wait behind a huge one.
	for _, c := range slices.Backward(slices.Clone(s.cancellations)) {
		if !s.continueCancellation(c) {
			break
		}
		s.decide(Change{Kind: cancellationEnded, Cancellation: &Cancellation{Request: c.Request}})
	}
	for _, g := range s.partialOrder {
		// A gang that waits for other tasks is listed again when they have ended.
		arrays := s.partial[g]
		if len(arrays) > 0 && arrays[0].rest.blockers == 0 && !s.completeGangIfRoom(g) {
			break
		}
		s.partialOrder = s.partialOrder[min(1, len(s.partialOrder)):]
	}
	s.announceRests()
}

// completeGangIfRoom reports whether all of a gang's members have been created.
func (s *State) completeGangIfRoom(g *gang) bool {
	if len(s.step.fresh) < stepChanges && !s.stepIsFull() {
		s.completeGang(g)
	}
	return len(s.partial[g]) == 0
}
