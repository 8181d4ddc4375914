package replicas

import (
	"cmp"
	"fmt"

	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// rollout is the progress in bringing a service's replicas to its latest version.
type rollout struct {
	// trace is that of the update.
	trace string
	// next is the partition to look at first.
	next int
	// movedLeaders means that top roles have changed hands, and may be uneven.
	movedLeaders bool
}

// updateBroken restarts at once the replicas that do no work anyway, so that a
// remedy gets past a rollout that has stalled.
func (c *Controller) updateBroken(p *service.Partition) {
	down := !p.Any((*service.Replica).Ready)
	for _, r := range p.Replicas() {
		idle := down || r.Updating() || !r.Proven() || r.Failing()
		if idle && r.Outdated() && r.Host().CanLead() {
			c.update(r)
		}
	}
}

// rollOut restarts working replicas, a few at a time, and a ready one only
// while all the others of its partition are ready too.
func (c *Controller) rollOut(v *service.Service) {
	progress := &c.ofService(v).rollout
	if v.Outdated() == 0 && v.Updating() == 0 && progress.movedLeaders {
		progress.movedLeaders = false
		c.Rebalance("the rollout of "+v.Name()+" ended", progress.trace)
	}
	partitions, from := v.Wanted(), progress.next
	limit := cmp.Or(v.Spec().Rollout, api.DefaultRollout)
	for i := 0; i < len(partitions) && v.Outdated() > 0 && v.Updating() < limit; i++ {
		p := partitions[(from+i)%len(partitions)]
		r := c.nextToUpdate(p)
		if r == nil {
			continue
		}
		progress.next = p.Number()
		c.setTrace(p, progress.trace)
		if r.Top() && p.Any(func(other *service.Replica) bool { return !other.Top() && other.Ready() }) {
			progress.movedLeaders = true
			c.giveRole(r, v.Fallback(), "it is about to be restarted")
			c.setTarget(r, v.Fallback())
		}
		c.update(r)
	}
}

// nextToUpdate returns an outdated replica that is not ready or else, if all are steady, one that does not lead, or the leader.
func (c *Controller) nextToUpdate(p *service.Partition) (next *service.Replica) {
	if r := p.Find(func(r *service.Replica) bool { return r.Outdated() && !r.Ready() && r.Host().CanLead() }); r != nil {
		return r
	}
	for _, r := range p.Replicas() {
		if !c.steady(r) || !r.Host().CanLead() {
			return nil
		}
		if r.Outdated() && (next == nil || next.Top() && !r.Top()) {
			next = r
		}
	}
	return next
}

func (c *Controller) update(r *service.Replica) {
	updated := &change.ReplicaUpdated{ReplicaRef: c.ref(r, fmt.Sprintf("it takes version %d of the service", r.Service().Version()))}
	c.instruct(r, updated)
	c.Records.Replica(r.Partition(), &updated.ReplicaRef, activity.RolledOut, "restarted")
}
