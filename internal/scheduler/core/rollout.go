package core

import (
	"cmp"
	"fmt"

	"github.com/billet-sched/billet/pkg/api"
)

// rollout is the writer's part in bringing a service's replicas to its latest version.
type rollout struct {
	// trace is that of the update.
	trace string
	// next is the partition to look at first.
	next int
	// handedOn means that top roles have changed hands, and may be uneven.
	handedOn bool
}

func (r *replica) outdated() bool { return !r.stopping && r.version != r.partition.service.version }

// updateBroken restarts at once the replicas that do no work anyway, so that a
// remedy gets past a rollout that has stalled.
func (s *State) updateBroken(p *partition) {
	down := !p.any((*replica).ready)
	for _, r := range p.replicas {
		if r.outdated() && r.host.canLead() && (down || r.updating || !r.proven || r.report.State == api.ReplicaFailing) {
			s.update(r)
		}
	}
}

// roll restarts working replicas, a few at a time, and a ready one only
// while all the others of its partition are ready too.
func (s *State) roll(v *service) {
	if v.outdated == 0 && v.updating == 0 && v.handedOn {
		v.handedOn = false
		s.callForRebalance("the rollout of "+v.spec.Name+" ended", v.trace)
	}
	partitions, limit := v.wanted(), cmp.Or(v.spec.Rollout, api.DefaultRollout)
	for i, from := 0, v.next; i < len(partitions) && v.outdated > 0 && v.updating < limit; i++ {
		p := partitions[(from+i)%len(partitions)]
		if r := p.nextToUpdate(); r != nil {
			v.next, p.trace = p.number, v.trace
			if r.top && p.any(func(other *replica) bool { return !other.top && other.ready() }) {
				v.handedOn = true
				s.giveRole(r, v.fallback(), "it is about to be restarted")
				s.aim(r, v.fallback())
			}
			s.update(r)
		}
	}
}

func (p *partition) nextToUpdate() (next *replica) {
	for _, r := range p.replicas {
		if r.outdated() && !r.ready() && r.host.canLead() {
			return r
		}
	}
	for _, r := range p.replicas {
		if !r.calm() || !r.host.canLead() {
			return nil
		}
		if r.outdated() && (next == nil || next.top && !r.top) {
			next = r
		}
	}
	return next
}

func (s *State) update(r *replica) {
	s.instruct(r, r.change(replicaUpdated, fmt.Sprintf("it takes version %d of the service", r.partition.service.version)))
}
