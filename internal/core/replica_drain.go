package core

import (
	"fmt"

	"github.com/billet-sched/billet/pkg/api"
)

// evictReplicas stops the replicas that a host still has at its drain's deadline.
func (s *State) evictReplicas(h *host, reason string) {
	trace, called := "", false
	for _, r := range h.sortedReplicas() {
		if r.stopping {
			continue
		}
		if !called {
			trace, called = s.callForRebalance(reason, ""), true
		}
		r.partition.trace = trace
		s.stop(r, reason)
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
		switch next := r.successor; {
		case r.stopping:
			left.Detail = "is stopping"
		case next != nil:
			left.Detail = fmt.Sprintf("is moving to %s, where it is %s", next.host.ID(), next.report.State)
		case s.plan.failure != nil:
			left.Blocked, left.Detail = true, "no plan could be made: "+s.plan.failure.Error()
		case blocked[r.partition] != "":
			left.Blocked, left.Detail = true, blocked[r.partition]
		}
		list = append(list, left)
	}
	return list
}
