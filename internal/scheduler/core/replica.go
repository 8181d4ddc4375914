package core

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

type partition struct {
	service  *service
	number   int
	replicas []*replica
	// waiting means that no copy of its data can serve, and that no other replica may.
	waiting bool

	// The rest is the writer's own.
	unsettled bool
	// trace is that of whatever is under way here.
	trace string
	// aimed is when the replicas were given goals.
	aimed time.Time
	// holdUntil is when a follower that has come back stops waiting for the last leader.
	holdUntil time.Time
}

// replica is one partition on one host, from its addition until nothing of it runs.
type replica struct {
	partition *partition
	host      *host
	key       string
	gpus      []int
	why       string

	// role and epoch are as ordered, and top says that the role was given as the top one.
	role  string
	epoch uint64
	top   bool
	// mayLead lasts from the order to lead until the host confirms another role,
	// confirms the replica's end, or is lost.
	mayLead bool
	// spec is the service as of version.
	spec     *api.Service
	version  int
	updating bool
	stopping bool

	// report is the host's last word, and since when its state has held.
	report protocol.ReplicaReport
	since  time.Time
	// proven means that it has been ready.
	proven bool
	added  time.Time
	// copies means that it counts against the throttles until it has been ready.
	copies bool
	// A move links the new replica with the old until either is gone.
	predecessor, successor *replica
	syncState

	// The rest is the writer's own. goal is the role that the plan has for it.
	goal   string
	mailed bool
	readiness
	turn
}

func (p *partition) name() string { return p.service.spec.Name + "/" + strconv.Itoa(p.number) }

func (p *partition) compare(q *partition) int {
	return cmp.Or(cmp.Compare(p.service.spec.Name, q.service.spec.Name), cmp.Compare(p.number, q.number))
}

func (p *partition) wanted() bool { return p.number < len(p.service.wanted()) }

func (p *partition) claim(gpus []int) fleet.Claim {
	return fleet.ReplicaClaim(p.service.spec.Name, p.number, p.service.spec.Request(p.number), gpus)
}

// members returns the replicas that are not stopping.
func (p *partition) members() []*replica {
	return slices.DeleteFunc(slices.Clone(p.replicas), func(r *replica) bool { return r.stopping })
}

func (p *partition) count(match func(*replica) bool) (n int) {
	for _, r := range p.replicas {
		if match(r) {
			n++
		}
	}
	return n
}

func (p *partition) any(match func(*replica) bool) bool {
	return slices.ContainsFunc(p.replicas, match)
}

// size counts the replicas that there will be once the moves in flight are done.
func (p *partition) size() int { return p.count((*replica).stays) }

func (p *partition) on(host string) *replica {
	for _, r := range p.replicas {
		if r.host.ID() == host {
			return r
		}
	}
	return nil
}

func (r *replica) stays() bool     { return !r.stopping && r.successor == nil }
func (r *replica) ready() bool     { return !r.stopping && r.report.State == api.ReplicaReady }
func (r *replica) confirmed() bool { return r.report.Epoch == r.epoch }

// replaced reports whether the replica's successor has been ready, and is in sync.
func (r *replica) replaced() bool { return r.successor != nil && r.successor.inSync() }

// handingOver reports whether the replica's goal is being acted on, rather than
// waiting for the replica to get ready.
func (r *replica) handingOver() bool {
	return r.goal != "" && !r.partition.any(func(r *replica) bool { return r.goal != "" && !r.proven })
}

// calm reports whether nothing is under way for the replica.
func (r *replica) calm() bool {
	return r.ready() && r.inSync() && r.confirmed() && r.predecessor == nil && r.successor == nil && r.goal == ""
}

func (h *host) sortedReplicas() []*replica {
	list := make([]*replica, 0, len(h.replicas))
	for _, r := range h.replicas {
		list = append(list, r)
	}
	slices.SortFunc(list, func(a, b *replica) int { return a.partition.compare(b.partition) })
	return list
}

// change starts a change that is about the replica.
func (r *replica) change(kind Kind, reason string) Change {
	p := r.partition
	c := Change{
		Kind: kind, Service: p.service.spec.Name, Host: r.host.ID(), Reason: reason, Trace: p.trace,
		Replica: &Replica{Key: r.key, Partition: p.number, Role: r.role, Epoch: r.epoch, Data: r.data},
	}
	if r.predecessor != nil {
		c.Replica.From = r.predecessor.host.ID()
	}
	return c
}

// instruct decides a change that the replica's host must hear of.
func (s *State) instruct(r *replica, c Change) {
	s.decide(c)
	s.mail(r)
	s.unsettle(r.partition)
	s.step.records.replica(r, &c)
}

// stop ends a replica. Its capacity stays taken until its host says that it is gone.
func (s *State) stop(r *replica, reason string) {
	if r.host.Lost {
		s.drop(r, r.change(replicaDropped, reason))
	} else {
		s.instruct(r, r.change(replicaStopping, reason))
	}
}

// drop forgets a replica that has stopped, never started, or is out of reach.
func (s *State) drop(r *replica, c Change) {
	if !r.stopping {
		r.partition.forgetGoals()
		s.step.records.replica(r, &c)
	}
	s.decide(c)
	s.unsettle(r.partition)
	if r.host.Lost {
		s.orderFor(r.host).Full = true
	}
}

// replicaReport takes a host's word on one of its replicas.
func (s *State) replicaReport(r *replica, report protocol.ReplicaReport) {
	if report.State == api.ReplicaReady && !s.noteReadiness(r, report.AsOf) {
		return
	}
	report.Key, report.AsOf, report.Reason = "", 0, bounded(report.Reason)
	switch state := report.State; {
	case r.stopping && (state == protocol.ReplicaGone || state == protocol.ReplicaDeclined):
		s.drop(r, r.change(replicaDropped, ""))
	case state == protocol.ReplicaDeclined && r.partition.hasData() && r.inSync() && r.partition.count((*replica).inSync) == 1:
		// Dropping the last copy would let any replica lead.
		s.noteReport(r, protocol.ReplicaReport{State: api.ReplicaFailing, Epoch: r.epoch, Reason: bounded(declinedPrefix + report.Reason)})
	case state == protocol.ReplicaDeclined:
		c := r.change(replicaDropped, declinedPrefix+report.Reason)
		c.Declined = true
		s.drop(r, c)
		s.callForRebalance("host "+r.host.ID()+" declined "+r.partition.name(), c.Trace)
	case !r.stopping && (state == api.ReplicaStarting || state == api.ReplicaReady || state == api.ReplicaFailing):
		s.noteReport(r, report)
	}
}

// noteReport commits a report once for each event that it amounts to.
func (s *State) noteReport(r *replica, report protocol.ReplicaReport) {
	if report.Version != r.version && report.State == api.ReplicaReady {
		report.State = api.ReplicaStarting // The order to restart is still on its way.
	}
	if r.restartsAfterReturn(report) {
		report.State, report.Restarts = api.ReplicaStarting, r.report.Restarts
	}
	if report == r.report {
		return
	}
	var kinds []Kind
	if report.Epoch == r.epoch && !r.confirmed() && (r.mayLead || r.proven) {
		kinds = append(kinds, roleTaken)
	}
	switch {
	case report.State == api.ReplicaReady && !r.ready():
		kinds = append(kinds, replicaReady)
	case report.State == api.ReplicaFailing && (r.report.State != api.ReplicaFailing || report.Restarts != r.report.Restarts):
		kinds = append(kinds, replicaFailing)
	case kinds == nil:
		kinds = append(kinds, replicaNoted)
	}
	for _, kind := range kinds {
		c := r.change(kind, "")
		c.Replica.Report = &report
		if kind == replicaFailing {
			c.Reason = report.Reason
		}
		if report.State == api.ReplicaReady && !r.proven && r.partition.service.waitsForCopy() {
			c.Replica.Data = dataNone // Being ready does not show that it had a leader to copy from.
		}
		s.decide(c)
	}
	s.unsettle(r.partition)
}

// toOrder says how the replica should be.
func (r *replica) toOrder() protocol.Replica {
	p, v := r.partition, r.partition.service
	order := protocol.Replica{
		Key: r.key, Service: v.spec.Name, Partition: p.number, Partitions: v.spec.PartitionCount(),
		Role: r.role, Epoch: r.epoch, Resources: v.spec.Request(p.number), GPUs: r.gpus, Version: r.version,
		Command: r.spec.Command, Env: r.spec.Env, Ready: r.spec.Ready, OnRoleChange: r.spec.OnRoleChange, Traceparent: p.trace,
	}
	order.Known = v.waitsForCopy() && r.inSync() && !r.relocated()
	order.Owner = v.owner
	// A service that came after the agent began to note owners has no directory from before that.
	order.Inherit = r.proven || v.created <= r.host.ownersSince
	order.Recheck = r.recheckToOrder()
	if r.top {
		order.Fallback = v.fallback()
	}
	return order
}
