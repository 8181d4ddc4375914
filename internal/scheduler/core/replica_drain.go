package core

import (
	"fmt"

	"github.com/billet-sched/billet/pkg/api"
)

// evictReplicas stops the replicas that a host still has at its drain's deadline.
// A copy that no other stands in for stays, and one that leads first hands its role on.
func (s *State) evictReplicas(h *host, reason string) {
	trace, called := "", false
	for _, r := range h.sortedReplicas() {
		if r.stopping {
			continue
		}
		if s.indispensable(r) {
			s.stepDown(r)
			continue
		}
		if !called {
			trace, called = s.callForRebalance(reason, ""), true
		}
		r.partition.trace = trace
		s.stop(r, reason)
	}
}

// stepDown has a leader give way, if another copy can take over.
func (s *State) stepDown(r *replica) {
	p := r.partition
	heir := func(other *replica) bool {
		return !other.top && other.ready() && other.available() && !other.host.Draining
	}
	if r.top && r.goal == "" && p.any(heir) {
		p.forgetGoals()
		s.aim(r, p.service.fallback())
		s.unsettle(p)
	}
}

// replicaLeftovers says why each replica is still on a draining host.
func (s *State) replicaLeftovers(h *host) []api.Leftover {
	blocked := map[*partition]string{}
	for _, u := range s.plan.unplaced {
		if u.Stays == h.ID() {
			blocked[s.partition(u.Service, u.Partition)] = u.Summary
		}
	}
	var list []api.Leftover
	for _, r := range h.sortedReplicas() {
		left := api.Leftover{Name: r.partition.name(), Replica: true, Detail: "waits for its turn to move"}
		stuck := r.partition.waiting || s.lacksWorkingCopy(r.partition)
		switch next := r.successor; {
		case r.stopping:
			left.Detail = "is stopping"
		case r.inSync() && stuck:
			left.Blocked = true
			left.Detail = fmt.Sprintf(`may hold the last copy of its data: "billet accept-loss %s" gives that up`, r.partition.name())
		case next != nil:
			left.Detail = fmt.Sprintf("is moving to %s, where it is %s", next.host.ID(), next.report.State)
		case s.plan.failure != nil:
			left.Blocked, left.Detail = true, "no plan could be made: "+s.plan.failure.Error()
		case blocked[r.partition] != "":
			left.Blocked, left.Detail = true, blocked[r.partition]
		}
		if overdue := !h.deadline.IsZero() && !s.now.Before(h.deadline); overdue && !stuck && s.indispensable(r) {
			left.Detail = "stays past the deadline until another replica has its data; " + left.Detail
		}
		list = append(list, left)
	}
	return list
}
