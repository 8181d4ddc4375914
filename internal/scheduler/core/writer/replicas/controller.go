// Package replicas is the controller of services. It gives out roles, tracks which replicas have
// a partition's latest data, rolls out new versions, and carries out the solver's plans.
package replicas

import (
	"maps"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/activity"
)

// Controller has the rules, and what the writer has under way. A takeover loses that, and makes a new plan.
type Controller struct {
	*step.Step
	// tookOver is when this writer began to write.
	tookOver time.Time
	services map[*service.Service]*serviceNotes
	replicas map[*service.Replica]*replicaNotes
	// dirty lists the partitions to reconcile before the step ends.
	dirty []*service.Partition
	// pinged has the partitions that wait for each host's answer, and timers those that wait for a time.
	pinged map[*host.Host][]ping
	timers map[*service.Partition]time.Time

	// targets has the role that the plan has for a replica. targeted lists the partitions that have any, and some that had.
	targets  map[*service.Replica]string
	targeted []*service.Partition
	// failedTurns has the replicas that have used up a turn as leader since they were last ready. The highest is the latest.
	failedTurns map[*service.Replica]int
	// failedMoves has the time at which each was given up.
	failedMoves map[failedMove]time.Time
	// due is the rebalance that has been called for, and solving the one in hand.
	due, solving *Job
	plan         plan
}

type serviceNotes struct {
	partitions []*partitionNotes
	rollout
}

type partitionNotes struct {
	dirty bool
	// trace is that of whatever is under way in the partition.
	trace string
	// targetedAt is when its replicas were given target roles, or zero.
	targetedAt time.Time
	// holdUntil is when a follower that has come back stops waiting for the last leader.
	holdUntil time.Time
}

type replicaNotes struct {
	// asOf dates its last report of being ready, and recheck is the least that its host is asked for.
	asOf, recheck uint64
	review        syncReview
	// promoted is when this writer last raised it to the top role, and demoted when it last took that from it on a live host.
	promoted, demoted time.Time
}

// New returns a controller with nothing under way.
func New(s *step.Step) *Controller {
	return &Controller{
		Step: s, tookOver: s.Now(),
		services: map[*service.Service]*serviceNotes{}, replicas: map[*service.Replica]*replicaNotes{},
		pinged: map[*host.Host][]ping{}, timers: map[*service.Partition]time.Time{},
		targets: map[*service.Replica]string{}, failedTurns: map[*service.Replica]int{}, failedMoves: map[failedMove]time.Time{},
	}
}

// Resume goes on with the services that an earlier writer left.
func (c *Controller) Resume() {
	c.HostsChanged("a worker took over", "")
	for r := range c.Services.Replicas() {
		c.markDirty(r.Partition())
	}
}

func (c *Controller) ofService(v *service.Service) *serviceNotes {
	return step.GetOrCreate(c.services, v)
}

func (c *Controller) ofPartition(p *service.Partition) *partitionNotes {
	notes := c.ofService(p.Service())
	for len(notes.partitions) <= p.Number() {
		notes.partitions = append(notes.partitions, new(partitionNotes))
	}
	return notes.partitions[p.Number()]
}

func (c *Controller) ofReplica(r *service.Replica) *replicaNotes {
	return step.GetOrCreate(c.replicas, r)
}

func (c *Controller) setTrace(p *service.Partition, trace string) { c.ofPartition(p).trace = trace }

func (c *Controller) traceOf(p *service.Partition) string { return c.ofPartition(p).trace }

func (c *Controller) ref(r *service.Replica, reason string) change.ReplicaRef {
	return r.Ref(c.traceOf(r.Partition()), reason)
}

// markDirty has a partition reconciled before the step ends.
func (c *Controller) markDirty(p *service.Partition) {
	if notes := c.ofPartition(p); !notes.dirty {
		notes.dirty = true
		c.dirty = append(c.dirty, p)
	}
}

// markDirtyAt has a partition reconciled at the given time at the latest.
func (c *Controller) markDirtyAt(p *service.Partition, at time.Time) {
	if earlier, set := c.timers[p]; !set || at.Before(earlier) {
		c.timers[p] = at
	}
}

// Reconcile takes every partition that has changed as far as it can go now.
func (c *Controller) Reconcile() {
	c.collectPings()
	for len(c.dirty) > 0 {
		batch := c.dirty
		c.dirty = nil
		c.plan.mayAdvance = true
		slices.SortFunc(batch, (*service.Partition).Compare)
		for _, p := range batch {
			c.ofPartition(p).dirty = false
			if p.Wanted() {
				c.reconcile(p)
			}
		}
		for _, p := range slices.CompactFunc(batch, func(p, q *service.Partition) bool { return p.Service() == q.Service() }) {
			c.rollOut(p.Service())
		}
	}
}

func (c *Controller) reconcile(p *service.Partition) {
	c.updateBroken(p)
	if p.Any(func(r *service.Replica) bool { return r.Failing() && c.hasTarget(r) }) {
		c.clearTargets(p)
	}
	c.trackSync(p)
	c.timeHold(p)
	c.endFailedTurns(p)
	c.assignRoles(p)
	c.announceWait(p)
	c.finishMoves(p)
	shortOfTarget := func(r *service.Replica) bool {
		return !r.Stopping() && c.hasTarget(r) && (r.Role() != c.targets[r] || !r.Confirmed())
	}
	if !p.Any(shortOfTarget) {
		c.clearTargets(p)
	}
	if notes := c.ofPartition(p); !notes.dirty && p.Count(c.steady) == len(p.Replicas()) {
		notes.trace = ""
	}
}

// steady reports whether nothing is under way for a replica.
func (c *Controller) steady(r *service.Replica) bool {
	return r.Ready() && r.InSync() && r.Confirmed() && !r.Replacing() && r.Successor() == nil && !c.hasTarget(r)
}

// Tick does what depends on time alone.
func (c *Controller) Tick() {
	for p, at := range c.timers {
		if !c.Now().Before(at) {
			delete(c.timers, p)
			c.markDirty(p)
		}
	}
	c.giveUpStalled()
	maps.DeleteFunc(c.services, func(v *service.Service, _ *serviceNotes) bool { return c.Services.Get(v.Name()) != v })
}

// instruct decides a change that the replica's host must hear of.
func (c *Controller) instruct(r *service.Replica, instruction change.Change) {
	c.Decide(instruction)
	c.OrderReplica(r)
	c.markDirty(r.Partition())
}

// stop ends a replica. Its capacity stays taken until its host says that it is gone.
func (c *Controller) stop(r *service.Replica, reason string) {
	if r.Host().Lost {
		c.drop(r, reason, false)
		return
	}
	stopping := &change.ReplicaStopping{ReplicaRef: c.ref(r, reason)}
	c.instruct(r, stopping)
	c.Records.Replica(r.Partition(), &stopping.ReplicaRef, activity.Rebalanced, "dropped")
}

// drop forgets a replica that has stopped, was declined, or is out of reach.
func (c *Controller) drop(r *service.Replica, reason string, declined bool) {
	dropped := &change.ReplicaDropped{ReplicaRef: c.ref(r, reason), Declined: declined}
	if !r.Stopping() {
		c.clearTargets(r.Partition())
		c.Records.Replica(r.Partition(), &dropped.ReplicaRef, activity.Rebalanced, "dropped")
	}
	c.Decide(dropped)
	delete(c.replicas, r)
	delete(c.targets, r)
	delete(c.failedTurns, r)
	c.markDirty(r.Partition())
	if r.Host().Lost {
		c.OrderAll(r.Host())
	}
}

// Describe says how a replica should be, for its host's order.
func (c *Controller) Describe(r *service.Replica) protocol.Replica {
	p, v, spec := r.Partition(), r.Service(), r.Spec()
	described := protocol.Replica{
		Key: r.Key(), Service: v.Name(), Owner: v.Owner(), Partition: p.Number(), Partitions: v.Spec().PartitionCount(),
		Role: r.Role(), Epoch: r.Epoch(), Resources: v.Spec().Request(p.Number()), GPUs: r.GPUs(), Version: r.Version(),
		Command: spec.Command, Env: spec.Env, Inputs: spec.Inputs, Ready: spec.Ready, OnRoleChange: spec.OnRoleChange,
		Image: spec.Image, ImageDigest: r.ImageDigest(), Entrypoint: spec.Entrypoint, Mounts: spec.Mounts,
		Traceparent: c.traceOf(p), Recheck: c.recheckToOrder(r),
		Known: v.WaitsForCopy() && r.InSync() && !r.Relocated(),
		// A service that came after the agent began to note owners has no directory from before that.
		Inherit: r.Proven() || v.Created() <= r.Host().OwnersSince(),
	}
	if spec.Image != "" && r.Host().FirstRelease() {
		// Its agent has been downgraded, and would run these on the host itself.
		described.Command = nil
		described.Ready = nil
		described.OnRoleChange = nil
		described.Env = nil
	}
	if r.Top() {
		described.Fallback = v.Fallback()
	}
	return described
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
