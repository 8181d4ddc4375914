package replicas

import (
	"slices"

	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
)

// maxUnsuitable is how many hosts a partition tries within one move timeout.
const maxUnsuitable = 16

// leaveUnsuitable gives up a replica that its host cannot start, if it has never been ready and another
// host could take it. Otherwise the replica stays, and its state shows the reason.
func (c *Controller) leaveUnsuitable(r *service.Replica) {
	p := r.Partition()
	tried := 1
	for move := range c.failedMoves {
		if move.partition == p {
			tried++
		}
	}
	couldTake := func(h *host.Host) bool {
		_, objection := c.fit(h, p, r)
		return objection == nil
	}
	if r.Proven() || c.indispensable(r) || tried >= maxUnsuitable || !slices.ContainsFunc(c.Hosts.All(), couldTake) {
		return
	}
	c.giveUp(r, r.Report().Reason, "host "+r.Host().ID()+" cannot run "+p.Name())
}
