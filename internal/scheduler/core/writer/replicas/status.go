package replicas

import (
	"fmt"
	"slices"

	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Status returns a service's status.
func (c *Controller) Status(v *service.Service) api.ServiceStatus {
	status := api.ServiceStatus{
		Name: v.Name(), Owner: v.Owner(), Partitions: v.Spec().PartitionCount(), Roles: v.Spec().AllRoles(), Command: v.Spec().Command,
		Version: v.Version(), Wanted: len(v.Wanted()) * v.Spec().ReplicaCount(), Outdated: v.Outdated() + v.Updating(),
		Image: v.Spec().Image, ImageDigest: v.ImageDigest(), Deleting: v.Deleting(), Waiting: v.WaitingCount(),
	}
	steady := 0
	for _, p := range v.Wanted() {
		status.Placed += p.Size()
		status.Ready += p.Count(func(r *service.Replica) bool {
			return r.Stays() && (r.Ready() || r.Replacing() && r.Predecessor().Ready())
		})
		status.Moving += p.Count((*service.Replica).Replacing)
		if v.Tops() > 0 && !p.Any((*service.Replica).Serves) {
			status.Leaderless++
		}
		steady += p.Count(c.steady)
	}
	complete := steady == status.Wanted && v.ReplicaCount() == steady && status.Outdated+status.Leaderless+status.Waiting == 0
	status.Settled = complete && !v.Deleting() && !c.planning() && len(c.unplacedOf(v)) == 0 &&
		!slices.ContainsFunc(c.plan.pending, func(g stage) bool { return g.partition.Service() == v })
	return status
}

func (c *Controller) unplacedOf(v *service.Service) (unplaced []activity.Shortfall) {
	for _, u := range c.plan.unplaced {
		if u.Service == v.Name() {
			unplaced = append(unplaced, u)
		}
	}
	return unplaced
}

// Progress returns the latest plan, and how far it has got.
func (c *Controller) Progress() (activity.Rebalance, error) {
	if c.plan.failure != nil && !c.planning() {
		return activity.Rebalance{}, c.plan.failure
	}
	report := c.plan.report
	report.Solving = c.planning()
	report.InFlight = c.throttle().all.pool
	for _, g := range c.plan.pending {
		report.Pending += g.steps()
	}
	return report, nil
}

// Why says what keeps a service from having all its replicas ready.
func (c *Controller) Why(v *service.Service) activity.Explanation {
	status := c.Status(v)
	e := activity.Explanation{Service: status.Name, State: api.Running, Reasons: []activity.Reason{}}
	e.Summary = fmt.Sprintf("%s has %d of %d replicas ready.", status.Name, status.Ready, status.Wanted)
	if v.Deleting() {
		e.Summary = fmt.Sprintf("%s has been deleted, and %d replicas are still stopping.", status.Name, v.ReplicaCount())
	}
	if status.Placed < status.Wanted || status.Waiting > 0 {
		e.State = api.Pending
	}
	e.Summary += c.describeWait(v)
	switch unplaced := c.unplacedOf(v); {
	case c.plan.failure != nil:
		e.Summary += fmt.Sprintf(" No plan could be made: %v.", c.plan.failure)
	case len(unplaced) > 0:
		u := unplaced[0]
		e.Summary += fmt.Sprintf(" No host suits %d. For partition %d, role %s: %s", len(unplaced), u.Partition, u.Role, u.Summary)
		e.Reasons = u.Reasons
	case status.Placed < status.Wanted && status.Waiting == 0:
		e.Summary += fmt.Sprintf(" %d wait for their turn to be placed.", status.Wanted-status.Placed)
	}
	for _, in := range []api.ReplicaState{api.ReplicaFailing, api.ReplicaOffline, api.ReplicaStarting} {
		e.Summary += describeState(v, in)
	}
	if status.Outdated > 0 {
		e.Summary += fmt.Sprintf(" %d have yet to be ready at version %d.", status.Outdated, v.Version())
	}
	return e
}

// describeWait names the first partition that waits for a copy, and the ways to end that.
func (c *Controller) describeWait(v *service.Service) string {
	first := slices.IndexFunc(v.Wanted(), (*service.Partition).Waiting)
	if first < 0 {
		return ""
	}
	p := v.Wanted()[first]
	text := fmt.Sprintf(" %s waits for a copy: %s.", p.Name(), c.whyWait(p))
	if others := v.WaitingCount() - 1; others > 0 {
		text += fmt.Sprintf(" The same goes for %s.", phrase.Counted(others, "other partition"))
	}
	return text + fmt.Sprintf(` Bring a copy back, or give up the data with "billet accept-loss %s".`, p.Name())
}

// describeState counts the replicas in a state, and names the first.
func describeState(v *service.Service, in api.ReplicaState) string {
	var found []*service.Replica
	for _, p := range v.Wanted() {
		for _, r := range p.Replicas() {
			if r.State() == in {
				found = append(found, r)
			}
		}
	}
	if len(found) == 0 {
		return ""
	}
	r := found[0]
	text := fmt.Sprintf(" %s on %s is %s", r.Partition().Name(), r.Host().ID(), in)
	if len(found) == 2 {
		text += ", as is 1 more"
	} else if len(found) > 2 {
		text += fmt.Sprintf(", as are %d more", len(found)-1)
	}
	if reason := r.Report().Reason; reason != "" && in != api.ReplicaOffline {
		text += ": " + reason
	}
	return text + "."
}
