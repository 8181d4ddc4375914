package core

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

func (s *State) moveTimeout() time.Duration {
	return time.Duration(cmp.Or(s.settings.Rebalance.MoveTimeout, api.DefaultMoveTimeout))
}

// avoidance keeps a partition off a host where a move of it has failed.
type avoidance struct {
	partition *partition
	host      string
}

// giveUpStalled undoes the moves, and forgets the handovers, that have taken too long.
func (s *State) giveUpStalled() {
	s.recheckDue()
	limit := s.moveTimeout()
	for _, r := range slices.Clone(s.copies) {
		if s.now.Sub(r.added) < limit {
			continue
		}
		// A replacement that takes so long no longer counts against the throttles.
		s.plan.stirred = true
		stalled := (!r.ready() || !r.inSync()) && (!r.proven || s.now.Sub(r.since) >= limit)
		if p := r.partition; r.predecessor != nil && !r.predecessor.stopping && stalled && !s.indispensable(r) {
			s.avoided[avoidance{p, r.host.ID()}] = s.now
			p.forgetGoals()
			s.stop(r, fmt.Sprintf("it was not ready within %s, so the move is off", api.Duration(limit)))
			s.callForRebalance("the move of "+p.name()+" to "+r.host.ID()+" was given up", p.trace)
		}
	}
	for _, p := range s.aiming {
		if !p.aimed.IsZero() && s.now.Sub(p.aimed) >= limit {
			p.forgetGoals()
			s.unsettle(p)
		}
	}
	for r := range s.starting {
		p := r.partition
		if r.top && !s.sound(r) && p.any((*replica).ready) || s.impaired(r) && !p.waiting && s.mustWaitForCopy(p) {
			s.unsettle(p)
		}
	}
	before := len(s.avoided)
	for key, since := range s.avoided {
		if s.now.Sub(since) >= limit {
			delete(s.avoided, key)
		}
	}
	if len(s.avoided) < before {
		s.callForRebalance("a move that was given up may be tried again", "")
	}
}
