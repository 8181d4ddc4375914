package task

import (
	"cmp"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
)

// StartEstimate is what stands between a host and some tasks.
type StartEstimate struct {
	// Ready is when timeouts will have made room, or zero if they do not.
	Ready time.Time
	// Blockers counts the tasks and replicas that must go, and Replicas says that some are replicas.
	Blockers int
	Replicas bool
}

// Compare puts the better estimate first: no replica to move, a known time, the earlier time, fewer blockers.
func (e StartEstimate) Compare(other StartEstimate) int {
	return cmp.Or(
		boolcmp.FalseFirst(e.Replicas, other.Replicas),
		boolcmp.FalseFirst(e.Ready.IsZero(), other.Ready.IsZero()),
		e.Ready.Compare(other.Ready),
		e.Blockers-other.Blockers,
	)
}

// deadline returns when an active task's timeout ends it, or zero.
func (t *Task) deadline() time.Time {
	if t.spec.Timeout == 0 {
		return time.Time{}
	}
	return t.last().Since.Add(time.Duration(t.spec.Timeout))
}

// EstimateStart takes a host's work away, what ends soonest first, until the demands fit.
func (x *Table) EstimateStart(h *host.Host, demands ...*placement.Demand) StartEstimate {
	tasks := x.ActiveInOrder(h)
	slices.SortStableFunc(tasks, func(a, b *Task) int {
		return cmp.Or(boolcmp.FalseFirst(a.spec.Timeout == 0, b.spec.Timeout == 0), a.deadline().Compare(b.deadline()))
	})
	estimate := StartEstimate{Ready: x.at.Now}
	sketch := placement.NewTrialHost(h.Host)
	for _, t := range tasks {
		if sketch.Fits(demands...) {
			return estimate
		}
		sketch.Remove(t.id)
		estimate.Ready = t.deadline()
		estimate.Blockers++
	}
	if !sketch.Fits(demands...) {
		return StartEstimate{Blockers: h.Tasks(), Replicas: h.Replicas() > 0}
	}
	return estimate
}

// EstimateFor is EstimateStart for the host and the tasks of a reservation.
func (x *Table) EstimateFor(r *Reservation) StartEstimate {
	if r.estimate == nil {
		demands := make([]*placement.Demand, len(r.tasks))
		for i, t := range r.tasks {
			demands[i] = x.Demand(t)
		}
		r.estimate = new(x.EstimateStart(r.host, demands...))
		if r.estimate.Blockers == 0 {
			r.estimate.Ready = r.progress
		}
	}
	return *r.estimate
}

// ExpectedStart returns when a task's reservation will be ready at the latest, or zero.
func (x *Table) ExpectedStart(t *Task) time.Time {
	switch victims := t.Victims(); {
	case len(victims) > 0:
		return victims[len(victims)-1].PreemptAt()
	case t.Reservation() == nil || t.Preempts():
		return time.Time{}
	case t.gang == nil:
		return x.EstimateFor(t.Reservation()).Ready
	}
	g := t.gang
	if g.startVersion != x.hosts.Version() {
		g.start = x.allReady(g.waiting())
		g.startVersion = x.hosts.Version()
	}
	return g.start
}

// allReady returns when the reservations of all of some tasks will be ready, or zero.
func (x *Table) allReady(tasks []*Task) (start time.Time) {
	for _, t := range tasks {
		ready := x.EstimateFor(t.Reservation()).Ready
		if ready.IsZero() {
			return ready
		}
		if ready.After(start) {
			start = ready
		}
	}
	return start
}
