package replicas

import (
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/internal/scheduler/core/writer/step"
	"github.com/billet-sched/billet/pkg/api"
)

// Report takes a host's word on one of its replicas. A lost host reports anew once it is up.
func (c *Controller) Report(h *host.Host, report protocol.ReplicaReport) {
	r := c.Services.Replica(report.Key)
	if r == nil || r.Host() != h || h.Lost {
		return
	}
	c.pinImage(r, report.ImageVersion, report.ImageDigest)
	if report.State == api.ReplicaReady && !c.noteReadiness(r, report.AsOf) {
		return
	}
	unsuitable := report.Unsuitable
	report.Unsuitable = false
	report.Key = ""
	report.AsOf = 0
	report.ImageDigest = ""
	report.ImageVersion = 0
	report.Reason = step.Bounded(report.Reason)
	p, declined := r.Partition(), report.State == protocol.ReplicaDeclined
	switch {
	case r.Stopping():
		if declined || report.State == protocol.ReplicaGone {
			c.drop(r, "", false)
		}
	case declined && p.HasData() && r.InSync() && p.Count((*service.Replica).InSync) == 1:
		// Dropping the last copy would let any replica lead.
		reason := step.Bounded(service.DeclinedPrefix + report.Reason)
		c.storeReport(r, protocol.ReplicaReport{State: api.ReplicaFailing, Epoch: r.Epoch(), Reason: reason})
	case declined:
		c.drop(r, service.DeclinedPrefix+report.Reason, true)
		c.Rebalance("host "+h.ID()+" declined "+p.Name(), c.traceOf(p))
	case report.State == api.ReplicaStarting || report.State == api.ReplicaReady || report.State == api.ReplicaFailing:
		c.storeReport(r, report)
		if unsuitable {
			c.leaveUnsuitable(r)
		}
	}
}

// storeReport commits a report once for each event that it amounts to.
func (c *Controller) storeReport(r *service.Replica, report protocol.ReplicaReport) {
	last := r.Report()
	if report.Version != r.Version() && report.State == api.ReplicaReady {
		report.State = api.ReplicaStarting // The order to restart is still on its way.
	}
	if restartsAfterReturn(r, report) {
		report.State = api.ReplicaStarting
		report.Restarts = last.Restarts
	}
	if report == last {
		return
	}
	stored := func(reason string) change.ReplicaReport {
		ref := c.ref(r, reason)
		if report.State == api.ReplicaReady && !r.Proven() && r.Service().WaitsForCopy() {
			ref.Data = change.DataNone // Being ready does not show that it had a leader to copy from.
		}
		return change.ReplicaReport{ReplicaRef: ref, Report: report}
	}
	tookRole := report.Epoch == r.Epoch() && !r.Confirmed() && (r.MayLead() || r.Proven())
	gotReady := report.State == api.ReplicaReady && !r.Ready()
	failed := report.State == api.ReplicaFailing && (!r.Failing() || report.Restarts != last.Restarts)
	if tookRole {
		c.Decide(&change.RoleTaken{ReplicaReport: stored("")})
	}
	switch {
	case gotReady:
		c.Decide(&change.ReplicaReady{ReplicaReport: stored("")})
	case failed:
		c.Decide(&change.ReplicaFailing{ReplicaReport: stored(report.Reason)})
	case !tookRole:
		c.Decide(&change.ReplicaNoted{ReplicaReport: stored("")})
	}
	c.markDirty(r.Partition())
}

// restartsAfterReturn reports whether a last leader that is starting tells of one failure, as
// it does when its host has rebooted. That is no reason to turn to a follower, and a second is.
func restartsAfterReturn(r *service.Replica, report protocol.ReplicaReport) bool {
	returned := r.LedLast() && r.Starting() && !r.Updating() && r.Partition().HasData()
	return returned && report.State == api.ReplicaFailing && report.Restarts == r.Report().Restarts+1
}
