package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
)

const (
	// assumedKillGrace is for an agent that does not say what its own is.
	assumedKillGrace = 10 * time.Second
	startTime        = 2 * time.Second
)

// stopTime is what a backfilled task must have to spare: its agent's grace between
// TERM and KILL, and a moment to start it.
func (h *host) stopTime() time.Duration {
	if grace := h.Spec().KillGrace; grace != nil {
		return time.Duration(*grace) + startTime
	}
	return assumedKillGrace + startTime
}

// outlook is what stands between a host and some tasks.
type outlook struct {
	// ready is when timeouts will have made room, or zero if they do not.
	ready time.Time
	// blockers counts the tasks and replicas that must go, and replicas says that some are replicas.
	blockers int
	replicas bool
}

func (o outlook) compare(p outlook) int {
	return cmp.Or(oneIf(o.replicas)-oneIf(p.replicas), oneIf(o.ready.IsZero())-oneIf(p.ready.IsZero()), o.ready.Compare(p.ready), o.blockers-p.blockers)
}

// deadline returns when an active task's timeout ends it, or zero.
func (t *task) deadline() time.Time {
	if t.spec.Timeout == 0 {
		return time.Time{}
	}
	return t.last().since.Add(time.Duration(t.spec.Timeout))
}

// foresee takes a host's work away, what ends soonest first, until the demands fit.
func (s *State) foresee(h *host, demands ...*placement.Demand) outlook {
	tasks := h.sortedTasks()
	slices.SortStableFunc(tasks, func(a, b *task) int {
		return cmp.Or(oneIf(a.spec.Timeout == 0)-oneIf(b.spec.Timeout == 0), a.deadline().Compare(b.deadline()))
	})
	o, sketch := outlook{ready: s.now}, placement.NewSketch(h.Host)
	for _, t := range tasks {
		if sketch.Fits(demands...) {
			return o
		}
		sketch.Remove(t.id)
		o.ready, o.blockers = t.deadline(), o.blockers+1
	}
	if !sketch.Fits(demands...) {
		o = outlook{blockers: h.Tasks(), replicas: h.Replicas() > 0}
	}
	return o
}

// outlookOf is that of a reserved host for its reservers.
func (s *State) outlookOf(h *host) outlook {
	if h.outlook == nil {
		demands := make([]*placement.Demand, len(h.reservers))
		for i, t := range h.reservers {
			demands[i] = s.demand(t)
		}
		if h.outlook = new(s.foresee(h, demands...)); h.outlook.blockers == 0 {
			h.outlook.ready = h.progress
		}
	}
	return *h.outlook
}

// expectedStart returns when a task's reservation will be ready at the latest, or zero.
func (s *State) expectedStart(of *task) (start time.Time) {
	if of.reservation == nil {
		return start
	}
	if of.preempts {
		for _, victim := range of.victims {
			start = victim.warning.deadline
		}
		return start
	}
	g := of.gang
	if g == nil {
		return s.outlookOf(of.reservation).ready
	}
	if g.startVersion != s.fleetVersion {
		g.start, g.startVersion = s.lastReady(g.pending()), s.fleetVersion
	}
	return g.start
}

func (s *State) lastReady(party []*task) (start time.Time) {
	for _, t := range party {
		ready := s.outlookOf(t.reservation).ready
		if ready.IsZero() {
			return ready
		}
		if ready.After(start) {
			start = ready
		}
	}
	return start
}

// gap returns the longest timeout that may use a reserved host meanwhile, or zero.
func (s *State) gap(h *host) time.Duration {
	if len(h.reservers) == 0 || h.reservers[0].preempts {
		return 0
	}
	start := s.expectedStart(h.reservers[0])
	if start.IsZero() {
		return 0
	}
	return max(0, start.Sub(s.now)-h.stopTime())
}

// estimateStart is expectedStart for any waiting task. Without a reservation it holds
// only if nothing goes ahead, so it is given only for the first of a line that no limit holds.
func (s *State) estimateStart(t *task) (start time.Time) {
	l := t.line
	if t.reservation != nil || l.ticket == nil || l.gang != nil || t != l.first() || l.limit().Code != "" {
		return s.expectedStart(t)
	}
	if best := s.candidates(l.demand, 1, func(h *host) bool { return len(h.reservers) == 0 }); len(best) > 0 {
		return s.foresee(best[0], l.demand).ready
	}
	return start
}
