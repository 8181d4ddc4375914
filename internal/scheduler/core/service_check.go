package core

import (
	"fmt"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func (s *State) checkOwner(v *service, client string) error {
	if !s.MayTouch(client, v.owner) {
		return refuse(protocol.CodeForbidden, "service %q belongs to %s, and only its owner or an administrator may change it", v.spec.Name, v.owner)
	}
	return nil
}

func (s *State) ownService(name, client string) (*service, error) {
	v := s.services[name]
	if v == nil {
		return nil, refuse(protocol.CodeNotFound, "the pool has no service %q", name)
	}
	return v, s.checkOwner(v, client)
}

// serviceConflicts lists what only the pool can find wrong with a valid service.
func (s *State) serviceConflicts(spec *api.Service, i int, client string) api.Faults {
	v := s.services[spec.Name]
	if v == nil {
		return nil
	}
	if err := s.checkOwner(v, client); err != nil {
		return api.Faults{{Field: fmt.Sprintf("services[%d].name", i), Message: err.Error()}}
	}
	if err := v.checkKeepsWaiting(spec); err != nil {
		return api.Faults{{Field: fmt.Sprintf("services[%d].on_total_loss", i), Message: err.Error()}}
	}
	if len(spec.Roles) > 0 && v.replicas > 0 && slices.ContainsFunc(v.lowerRoles(), func(r api.Role) bool { return r.Name == spec.Roles[0].Name }) {
		return api.Faults{{
			Field:   fmt.Sprintf("services[%d].roles", i),
			Message: fmt.Sprintf("replicas act as %s without a lease now, so it cannot become the top role: give that another name", spec.Roles[0].Name),
		}}
	}
	for _, p := range v.wanted() {
		if p.number < spec.PartitionCount() && spec.Request(p.number)[api.GPU] != v.spec.Request(p.number)[api.GPU] {
			return api.Faults{{
				Field:   fmt.Sprintf("services[%d].resources.gpu", i),
				Message: "running replicas cannot change their devices: delete the service first, or choose another name",
			}}
		}
	}
	return nil
}

// These keep a pool's services within what the solver can count.
const maxPoolReplicas, maxPoolDemand = 10_000_000, 1 << 60

// checkTotals refuses new or changed services that would take the pool past those limits.
func (s *State) checkTotals(changed []api.Service) error {
	if len(changed) == 0 {
		return nil
	}
	specs := map[string]*api.Service{}
	for name, v := range s.services {
		specs[name] = v.spec
	}
	for i := range changed {
		specs[changed[i].Name] = &changed[i]
	}
	replicas, demand := 0, map[string]float64{}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		spec := specs[name]
		replicas += spec.PartitionCount() * spec.ReplicaCount()
		for resource, q := range spec.Resources {
			demand[resource] += float64(q) * float64(spec.PartitionCount())
		}
		for _, own := range spec.PartitionResources {
			for resource, q := range own {
				demand[resource] += float64(q)
			}
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(demand)) {
		if demand[resource] > maxPoolDemand {
			return refuse(protocol.CodeLimit, "the pool's services would ask for more %s than can be counted: check the amount, which is for one replica", resource)
		}
	}
	if replicas > maxPoolReplicas {
		return refuse(protocol.CodeLimit, "the pool's services would have %d replicas, and the most is %d", replicas, maxPoolReplicas)
	}
	return nil
}
