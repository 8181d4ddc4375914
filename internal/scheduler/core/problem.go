package core

import (
	"maps"
	"slices"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

// pose gives a job the pool as it will be once what is in flight has landed.
func (s *State) pose(job *Job) {
	job.options = solver.Options{Rebalance: s.settings.Rebalance, Filters: []solver.Filter{runsThere}, KeepStranded: true}
	for _, account := range s.index.Hosts() {
		if h := s.hosts[account.ID()]; !h.Lost || len(h.replicas) > 0 {
			job.problem.Hosts = append(job.problem.Hosts, s.toSolve(h))
		}
	}
	job.specs = map[string]*api.Service{}
	job.problem.Current = make([]api.Replica, 0, len(s.replicas))
	for _, v := range s.sortedServices() {
		if v.deleting {
			continue
		}
		job.problem.Services, job.specs[v.spec.Name] = append(job.problem.Services, s.withAvoidances(v)), v.spec
		for _, p := range v.wanted() {
			job.problem.Current = s.appendReplicas(job.problem.Current, p)
		}
	}
}

func (s *State) toSolve(h *host) solver.Host {
	out := solver.Host{Host: *h.Spec(), Fixed: h.TaskLoad(), FixedTasks: len(h.active), Offline: !h.canLead()}
	out.Capacity = h.Effective()
	switch {
	case h.Lost:
		out.Closed = activity.HostLost
	case h.Draining:
		out.Closed, out.Disabled, out.Offline = activity.HostDraining, true, false
	case h.Spec().Disabled:
	case len(h.reservers) > 0 && !h.reservers[0].preempts && s.outlookOf(h).replicas:
		out.Closed, out.Disabled = activity.HostReserved, true
	case h.Off == "" && h.Aside != "" && h.announced:
		out.Closed = activity.HostQuarantined
	default:
		out.Closed = h.Closed()
	}
	return out
}

func (s *State) withAvoidances(v *service) api.Service {
	spec, copied := *v.spec, false
	for key := range s.avoided {
		if n := key.partition.number; key.partition.service == v && key.partition.wanted() {
			if !copied {
				spec.Barred, copied = map[int][]string{}, true
				maps.Copy(spec.Barred, v.spec.Barred)
			}
			spec.Barred[n] = slices.Sorted(slices.Values(append(slices.Clone(spec.Barred[n]), key.host)))
		}
	}
	return spec
}

// appendReplicas lists a partition in the roles that it is heading for. A top role
// that is vacant for now shows on the replica that would take it, or the solver
// would add one to fill it.
func (s *State) appendReplicas(list []api.Replica, p *partition) []api.Replica {
	v := p.service
	place := func(r *replica, role string) {
		list = append(list, api.Replica{Service: v.spec.Name, Partition: p.number, Role: role, Host: r.host.ID()})
	}
	if !p.any(func(r *replica) bool { return !r.stays() || r.goal != "" }) && p.count(func(r *replica) bool { return r.top }) == v.tops() {
		for _, r := range p.replicas {
			place(r, r.role)
		}
		return list
	}
	staying := slices.DeleteFunc(s.ranked(p), func(r *replica) bool { return !r.stays() })
	slices.SortStableFunc(staying, func(a, b *replica) int { return oneIf(!v.isTop(a.goal)) - oneIf(!v.isTop(b.goal)) })
	tops := min(v.tops(), len(staying))
	for _, r := range staying[:tops] {
		place(r, v.spec.Roles[0].Name)
	}
	for i, role := range v.share(staying[tops:]) {
		place(staying[tops+i], role)
	}
	return list
}
