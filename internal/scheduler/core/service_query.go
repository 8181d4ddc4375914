package core

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Services yields the services whose names sort after the given one.
func (s *State) Services(after string) iter.Seq[api.ServiceStatus] {
	return func(yield func(api.ServiceStatus) bool) {
		for _, v := range s.sortedServices() {
			if v.spec.Name > after && !yield(s.serviceStatus(v)) {
				return
			}
		}
	}
}

// Service returns a service's status.
func (s *State) Service(name string) (api.ServiceStatus, bool) {
	if v := s.services[name]; v != nil {
		return s.serviceStatus(v), true
	}
	return api.ServiceStatus{}, false
}

func (s *State) serviceStatus(v *service) api.ServiceStatus {
	status := api.ServiceStatus{
		Name: v.spec.Name, Owner: v.owner, Partitions: v.spec.PartitionCount(), Roles: v.spec.AllRoles(), Command: v.spec.Command,
		Version: v.version, Wanted: len(v.wanted()) * v.spec.ReplicaCount(), Outdated: v.outdated + v.updating, Deleting: v.deleting,
		Waiting: v.waiting(),
	}
	calm := 0
	for _, p := range v.wanted() {
		status.Placed += p.size()
		status.Ready += p.count(func(r *replica) bool {
			return r.stays() && (r.ready() || r.predecessor != nil && r.predecessor.ready())
		})
		status.Moving += p.count(func(r *replica) bool { return r.predecessor != nil })
		status.Leaderless += oneIf(v.tops() > 0 && !p.any(func(r *replica) bool { return r.top && r.ready() && r.confirmed() }))
		calm += p.count((*replica).calm)
	}
	status.Settled = calm == status.Wanted && v.replicas == calm && !v.deleting && status.Outdated == 0 && status.Leaderless+status.Waiting == 0 &&
		!s.planning() && !slices.ContainsFunc(s.plan.pending, func(g stage) bool { return g.partition.service == v }) &&
		!slices.ContainsFunc(s.plan.unplaced, func(u activity.Shortfall) bool { return u.Service == status.Name })
	return status
}

func (s *State) planning() bool { return s.due != nil || s.solving != nil && !s.solving.retry }

// Replicas yields a service's replicas from a partition on, a partition at a time.
func (s *State) Replicas(service string, from int) iter.Seq2[int, []api.ReplicaStatus] {
	return func(yield func(int, []api.ReplicaStatus) bool) {
		v := s.services[service]
		for n := from; v != nil && n < len(v.partitions); n++ {
			var list []api.ReplicaStatus
			for _, r := range v.partitions[n].replicas {
				list = append(list, r.status())
			}
			slices.SortFunc(list, func(a, b api.ReplicaStatus) int {
				return cmp.Or(oneIf(v.isTop(b.Role))-oneIf(v.isTop(a.Role)), cmp.Compare(a.Host, b.Host))
			})
			if !yield(n, list) {
				return
			}
		}
	}
}

func (r *replica) status() api.ReplicaStatus {
	p := r.partition
	status := api.ReplicaStatus{
		Replica: api.Replica{Service: p.service.spec.Name, Partition: p.number, Role: r.role, Host: r.host.ID()},
		ID:      r.key, State: r.report.State, Epoch: r.epoch, Confirmed: r.confirmed(), Version: r.version, GPUs: r.gpus,
		Restarts: r.report.Restarts, Reason: r.why, Behind: r.data != dataLatest,
	}
	if r.inSync() && r.host.canLead() && p.service.waitsForCopy() && !r.available() {
		status.Behind = true
	}
	if r.predecessor != nil {
		status.From = r.predecessor.host.ID()
	}
	if r.report.State == api.ReplicaFailing {
		status.Reason = r.report.Reason
	}
	return status
}

// Replica locates a replica's output.
func (s *State) Replica(id string) (Whereabouts, bool) {
	if r := s.replicas[id]; r != nil {
		return Whereabouts{Host: r.host.ID(), Key: r.key, Owner: r.partition.service.owner}, true
	}
	return Whereabouts{}, false
}

// Rebalance returns the latest plan and its progress.
func (s *State) Rebalance() (activity.Rebalance, error) {
	if s.plan.failure != nil && !s.planning() {
		return activity.Rebalance{}, s.plan.failure
	}
	report := s.plan.report
	report.Solving, report.InFlight = s.planning(), s.traffic().all.pool
	for _, g := range s.plan.pending {
		report.Pending += g.steps()
	}
	return report, nil
}

// whyService says what keeps a service from having all its replicas ready.
func (s *State) whyService(v *service) activity.Explanation {
	status := s.serviceStatus(v)
	e := activity.Explanation{Service: status.Name, State: api.Running, Reasons: []activity.Reason{}}
	e.Summary = fmt.Sprintf("%s has %d of %d replicas ready.", status.Name, status.Ready, status.Wanted)
	if v.deleting {
		e.Summary = fmt.Sprintf("%s has been deleted, and %d replicas are still stopping.", status.Name, v.replicas)
	}
	if status.Placed < status.Wanted || status.Waiting > 0 {
		e.State = api.Pending
	}
	e.Summary += s.describeWait(v)
	unplaced := slices.DeleteFunc(slices.Clone(s.plan.unplaced), func(u activity.Shortfall) bool { return u.Service != status.Name })
	switch {
	case s.plan.failure != nil:
		e.Summary += fmt.Sprintf(" No plan could be made: %v.", s.plan.failure)
	case len(unplaced) > 0:
		u := unplaced[0]
		e.Summary += fmt.Sprintf(" No host suits %d. For partition %d, role %s: %s", len(unplaced), u.Partition, u.Role, u.Summary)
		e.Reasons = u.Reasons
	case status.Placed < status.Wanted && status.Waiting == 0:
		e.Summary += fmt.Sprintf(" %d wait for their turn to be placed.", status.Wanted-status.Placed)
	}
	for _, state := range []api.ReplicaState{api.ReplicaFailing, api.ReplicaOffline, api.ReplicaStarting} {
		e.Summary += v.describe(state)
	}
	if status.Outdated > 0 {
		e.Summary += fmt.Sprintf(" %d have yet to be ready at version %d.", status.Outdated, v.version)
	}
	return e
}

// describeWait names the first partition that waits for a copy, and the ways to end that.
func (s *State) describeWait(v *service) string {
	first := slices.IndexFunc(v.wanted(), func(p *partition) bool { return p.waiting })
	if first < 0 {
		return ""
	}
	p := v.partitions[first]
	text := fmt.Sprintf(" %s waits for a copy: %s.", p.name(), s.whyWait(p))
	if others := v.waiting() - 1; others > 0 {
		text += fmt.Sprintf(" The same goes for %s.", phrase.Counted(others, "other partition"))
	}
	return text + fmt.Sprintf(` Bring a copy back, or give up the data with "billet accept-loss %s".`, p.name())
}

// describe counts the replicas in a state, and names the first.
func (v *service) describe(state api.ReplicaState) string {
	var found []*replica
	for _, p := range v.wanted() {
		for _, r := range p.replicas {
			if r.report.State == state {
				found = append(found, r)
			}
		}
	}
	if len(found) == 0 {
		return ""
	}
	r := found[0]
	text := fmt.Sprintf(" %s on %s is %s", r.partition.name(), r.host.ID(), state)
	if len(found) == 2 {
		text += ", as is 1 more"
	} else if len(found) > 2 {
		text += fmt.Sprintf(", as are %d more", len(found)-1)
	}
	if r.report.Reason != "" && state != api.ReplicaOffline {
		text += ": " + r.report.Reason
	}
	return text + "."
}
