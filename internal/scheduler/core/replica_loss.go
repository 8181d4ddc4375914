package core

import (
	"fmt"
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// expire drops the replicas of a lost host that are not worth waiting for. trace is
// empty unless a rebalance has been called for already.
func (s *State) expire(h *host, trace string) {
	called := h.lostAt.Equal(s.now)
	for _, r := range h.sortedReplicas() {
		reason := s.whyNotWait(r)
		if reason == "" {
			if s.hasMissedWrites(r) {
				s.unsettle(r.partition)
			}
			continue
		}
		if !called {
			trace, called = s.callForRebalance("the wait for host "+h.ID()+" ended", ""), true
		}
		r.partition.trace = trace
		s.drop(r, r.change(replicaDropped, reason))
	}
}

func (s *State) whyNotWait(r *replica) string {
	p, spec := r.partition, r.partition.service.spec
	offline := p.count(func(r *replica) bool { return r.host.Lost })
	switch {
	case s.mayHoldLatest(r):
	case r.stopping || r.predecessor != nil || r.successor != nil:
		return "its host is lost"
	case r.host.spared():
	case spec.Delay == 0:
		return "its host is lost"
	case r.host.Draining:
		return "its host is lost, and is being drained"
	case s.now.Sub(r.host.lostAt) >= time.Duration(spec.Delay):
		return "its host has been lost for " + spec.Delay.String()
	case spec.ReplicaCount()-offline < spec.MinLive:
		return fmt.Sprintf("its host is lost, and the partition needs %d live replicas", spec.MinLive)
	}
	return ""
}

// mayHoldLatest reports whether a lost replica is a copy, and no leader has gone on without it.
// A leader that only fails its check has gone on too, as it may need a new follower to pass.
func (s *State) mayHoldLatest(r *replica) bool {
	wentOn := func(other *replica) bool {
		running := other.serves() || other.ledLast && other.report.State == api.ReplicaFailing && !other.interrupted
		return running && other.available() && s.outlived(other.host, r.host)
	}
	return r.partition.service.waitsForCopy() && r.inSync() && !r.partition.any(wentOn)
}
