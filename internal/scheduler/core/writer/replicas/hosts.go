package replicas

import (
	"cmp"
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/platform/mutation"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/pkg/api"
)

// This file follows what happens to replicas' hosts.

// ReconcileHost has the partitions on a host reconciled afresh, under a trace if one is given.
func (c *Controller) ReconcileHost(h *host.Host, trace string) {
	for r := range c.Services.On(h) {
		p := r.Partition()
		c.setTrace(p, cmp.Or(trace, c.traceOf(p)))
		c.clearTargets(p)
		c.markDirty(p)
	}
}

// OverdueChanged follows a host's first missed heartbeat, and the next one that arrives.
func (c *Controller) OverdueChanged(h *host.Host) {
	for r := range c.Services.On(h) {
		if r.Service().WaitsForCopy() {
			c.markDirty(r.Partition())
		}
	}
}

// HostLost takes the top roles from a host that has just been lost, since their lease has run out.
func (c *Controller) HostLost(h *host.Host, trace string) {
	c.ReconcileHost(h, trace)
	c.DropExpired(h, trace)
	// The host may be back before the step ends, and nothing counts it as leading.
	for _, r := range c.Services.OnInOrder(h) {
		if r.Top() {
			c.giveRole(r, r.Service().Fallback(), "its host is lost")
		}
	}
}

// RenewLeaders gives the leaders on a host their roles again, with new epochs.
func (c *Controller) RenewLeaders(h *host.Host, reason string) {
	for _, r := range c.Services.OnInOrder(h) {
		if r.Top() {
			c.giveRole(r, r.Role(), reason)
		}
	}
}

// DropExpired drops the replicas of a lost host that are not worth waiting for. trace is
// empty unless a rebalance has been called for already.
func (c *Controller) DropExpired(h *host.Host, trace string) {
	called := h.LostAt().Equal(c.Now())
	for _, r := range c.Services.OnInOrder(h) {
		reason := c.whyNotWait(r)
		if reason == "" {
			if c.hasMissedWrites(r) {
				c.markDirty(r.Partition())
			}
			continue
		}
		if !called {
			trace = c.Rebalance("the wait for host "+h.ID()+" ended", "")
			called = true
		}
		c.setTrace(r.Partition(), trace)
		c.drop(r, reason, false)
	}
}

// whyNotWait returns the reason to drop a replica on a lost host, or "" to keep it.
func (c *Controller) whyNotWait(r *service.Replica) string {
	h, spec := r.Host(), r.Service().Spec()
	offline := r.Partition().Count(func(r *service.Replica) bool { return r.Host().Lost })
	switch {
	case c.mayHoldLatest(r) && !mutation.On(mutation.DropLastCopy):
	case !r.Stays() || r.Replacing():
		return "its host is lost"
	case c.isLastResort(r) && !h.Draining:
	case h.Braked():
	case spec.Delay == 0:
		return "its host is lost"
	case h.Draining:
		return "its host is lost, and is being drained"
	case c.Now().Sub(h.LostAt()) >= time.Duration(spec.Delay):
		return "its host has been lost for " + spec.Delay.String()
	case spec.ReplicaCount()-offline < spec.MinLive:
		return fmt.Sprintf("its host is lost, and the partition needs %d live replicas", spec.MinLive)
	}
	return ""
}

// mayHoldLatest reports whether a lost replica is a copy, and no leader has gone on without it.
// A leader that only fails its check has gone on too, as it may need a new follower to pass.
func (c *Controller) mayHoldLatest(r *service.Replica) bool {
	wentOn := func(other *service.Replica) bool {
		running := other.Serves() || other.LedLast() && other.Failing() && !other.Interrupted()
		return running && other.Available() && c.outlived(other.Host(), r.Host())
	}
	return r.Service().WaitsForCopy() && r.InSync() && !r.Partition().Any(wentOn)
}

// isLastResort reports whether a replica has older data of a partition whose copies have all
// fallen silent. If those never return, it is the best that is left.
func (c *Controller) isLastResort(r *service.Replica) bool {
	heard := func(other *service.Replica) bool { return other.Available() && !c.silent(other.Host()) }
	p := r.Partition()
	return r.Data() == change.DataOld && !r.Relocated() && p.HasData() && !p.Any(heard)
}

// HostDraining calls off the moves to a host whose replicas have not been ready yet.
func (c *Controller) HostDraining(h *host.Host) {
	for _, r := range c.Services.OnInOrder(h) {
		if r.Replacing() && !r.Proven() {
			c.clearTargets(r.Partition())
			c.stop(r, "its host is draining, so the move is off")
		}
	}
}

// Evict stops the replicas that a host still has at its drain's deadline.
// A copy that no other stands in for stays, and one that leads first hands its role on.
func (c *Controller) Evict(h *host.Host, reason string) {
	trace, called := "", false
	for _, r := range c.Services.OnInOrder(h) {
		if r.Stopping() {
			continue
		}
		if c.indispensable(r) {
			c.stepDown(r)
			continue
		}
		if !called {
			trace = c.Rebalance(reason, "")
			called = true
		}
		c.setTrace(r.Partition(), trace)
		c.stop(r, reason)
	}
}

// stepDown has a leader give way, if another copy can take over.
func (c *Controller) stepDown(r *service.Replica) {
	p := r.Partition()
	canTakeOver := func(other *service.Replica) bool {
		return !other.Top() && other.Ready() && other.Available() && !other.Host().Draining
	}
	if r.Top() && !c.hasTarget(r) && p.Any(canTakeOver) {
		c.clearTargets(p)
		c.setTarget(r, r.Service().Fallback())
		c.markDirty(p)
	}
}

// Leftovers says why each replica is still on a draining host.
func (c *Controller) Leftovers(h *host.Host) (leftovers []api.Leftover) {
	unplaced := map[*service.Partition]string{}
	for _, u := range c.plan.unplaced {
		if u.Stays == h.ID() {
			unplaced[c.Services.Partition(u.Service, u.Partition)] = u.Summary
		}
	}
	for _, r := range c.Services.OnInOrder(h) {
		p := r.Partition()
		left := api.Leftover{Name: p.Name(), Replica: true, Detail: "waits for its turn to move"}
		stuck := p.Waiting() || c.lacksWorkingCopy(p)
		switch next := r.Successor(); {
		case r.Stopping():
			left.Detail = "is stopping"
		case r.InSync() && stuck:
			left.Blocked = true
			left.Detail = fmt.Sprintf(`may hold the last copy of its data: "billet accept-loss %s" gives that up`, p.Name())
		case next != nil:
			left.Detail = fmt.Sprintf("is moving to %s, where it is %s", next.Host().ID(), next.State())
		case c.plan.failure != nil:
			left.Blocked = true
			left.Detail = "no plan could be made: " + c.plan.failure.Error()
		case unplaced[p] != "":
			left.Blocked = true
			left.Detail = unplaced[p]
		}
		if h.DrainOverdue(c.Now()) && !stuck && c.indispensable(r) {
			left.Detail = "stays past the deadline until another replica has its data; " + left.Detail
		}
		leftovers = append(leftovers, left)
	}
	return leftovers
}
