package core

import (
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// This file has a partition's copies take turns in the top role while none is ready. A
// follower's check often fails only for want of a leader, so it may pass once it leads.

// turn is a replica's part in that. It is the writer's own.
type turn struct {
	// promoted is when this writer last raised it to the top role.
	promoted time.Time
	// failedTurn is zero unless it has used up a turn since it was last ready. The highest is the latest.
	failedTurn int
}

// rotate ends the turn of a leader that does not get ready, if another copy can try.
func (s *State) rotate(p *partition) {
	latest := 0
	for _, r := range p.replicas {
		if r.ready() {
			r.failedTurn = 0
		}
		latest = max(latest, r.failedTurn)
	}
	if !p.hasData() || !p.any(func(r *replica) bool { return !r.top && r.available() }) {
		return
	}
	for _, r := range p.replicas {
		switch {
		case !r.top || r.ready():
		case s.now.Before(s.turnEnd(r)):
			s.recheckAt(p, s.turnEnd(r))
		default:
			r.failedTurn = latest + 1
		}
	}
}

// turnEnd returns when a leader that is not ready gives way to a copy that is not ready either.
func (s *State) turnEnd(r *replica) time.Time {
	switch {
	case r.report.State == api.ReplicaStarting:
		return later(r.since, r.promoted).Add(s.moveTimeout())
	case r.ledLast && r.since.After(r.promoted):
		// It has failed while leading. It may hold writes that no other copy does, so it gets time to restart.
		return r.since.Add(s.cfg.HostTimeout)
	}
	return later(r.promoted, s.tookOver).Add(s.moveTimeout())
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
