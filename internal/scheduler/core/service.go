package core

import (
	"fmt"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/pkg/api"
)

// service is kept until it has been deleted and its last replica has stopped.
type service struct {
	spec     *api.Service
	owner    string
	version  int
	deleting bool
	// created is the commit that created it, or zero if a snapshot of the first release had it.
	created uint64
	// where is a demand for the hosts that the service allows, without a claim.
	where *placement.Demand
	// partitions never shrinks, since those beyond the count may still be stopping.
	partitions []*partition
	// replicas counts them all, outdated those of an earlier version, and updating
	// those that were restarted for a version and have not been ready since.
	replicas, outdated, updating int

	// The rest is the writer's own.
	rollout
}

// wanted returns the partitions that should have replicas.
func (v *service) wanted() []*partition {
	if v.deleting {
		return nil
	}
	return v.partitions[:v.spec.PartitionCount()]
}

func (v *service) grow(partitions int) {
	for len(v.partitions) < partitions {
		v.partitions = append(v.partitions, &partition{service: v, number: len(v.partitions)})
	}
}

// tops returns how many replicas of a partition may lead.
func (v *service) tops() int {
	if len(v.spec.Roles) == 0 {
		return 0
	}
	return v.spec.Roles[0].Count
}

func (v *service) isTop(role string) bool { return v.tops() > 0 && role == v.spec.Roles[0].Name }

// lowerRoles returns the roles that replicas take without a handover.
func (v *service) lowerRoles() []api.Role {
	if v.tops() == 0 {
		return v.spec.AllRoles()
	}
	return v.spec.Roles[1:]
}

// fallback is the role of a replica that has no other.
func (v *service) fallback() string {
	if lower := v.lowerRoles(); len(lower) > 0 {
		return lower[len(lower)-1].Name
	}
	return api.StandbyRole
}

func (s *State) sortedServices() []*service {
	list := make([]*service, 0, len(s.services))
	for _, name := range slices.Sorted(maps.Keys(s.services)) {
		list = append(list, s.services[name])
	}
	return list
}

// putService creates or updates a service.
func (s *State) putService(spec *api.Service, client, trace string) {
	c := Change{Kind: serviceUpdated, Service: spec.Name, Client: client, Definition: spec, Version: 1}
	verb := "created"
	if v := s.services[spec.Name]; v != nil {
		if !v.deleting && v.spec.Equal(*spec) {
			return
		}
		if verb, c.Version = "updated", v.version; !sameProcess(v.spec, spec) {
			c.Version++
		}
	}
	c.Trace = s.callForRebalance(fmt.Sprintf("service %s was %s", spec.Name, verb), trace)
	s.decide(c)
	v := s.services[spec.Name]
	v.trace = c.Trace
	for _, p := range v.partitions {
		for _, r := range p.replicas {
			s.mail(r)
		}
	}
	s.reconsider(v, c.Trace, "the service has fewer partitions now")
}

func sameProcess(a, b *api.Service) bool {
	return slices.Equal(a.Command, b.Command) && maps.Equal(a.Env, b.Env) &&
		slices.Equal(a.Ready, b.Ready) && slices.Equal(a.OnRoleChange, b.OnRoleChange)
}

// reconsider looks at every partition of a changed service, and ends those that are no longer wanted.
func (s *State) reconsider(v *service, trace, reason string) {
	for _, p := range v.partitions {
		if len(p.replicas) == 0 {
			continue
		}
		p.trace = trace
		p.forgetGoals()
		if s.unsettle(p); !p.wanted() {
			for _, r := range p.members() {
				s.stop(r, reason)
			}
		}
	}
}

func (s *State) deleteService(name, client, trace string) error {
	v, err := s.ownService(name, client)
	if err != nil || v.deleting {
		return err
	}
	trace = s.callForRebalance("service "+name+" was deleted", trace)
	s.decide(Change{Kind: serviceDeleted, Service: name, Client: client, Trace: trace})
	s.reconsider(v, trace, "the service was deleted")
	return nil
}

func (s *State) applyService(c *Change) {
	v := s.services[c.Service]
	if v == nil {
		v = &service{owner: c.Client, created: s.stamp.Ledger + 1}
		s.services[c.Service] = v
	}
	if c.Version != v.version {
		v.outdated = v.replicas
	}
	v.spec, v.version, v.deleting = c.Definition, c.Version, false
	v.where = placement.NewDemand(api.Task{Tags: v.spec.Tags, Require: v.spec.Require})
	v.grow(v.spec.PartitionCount())
	for _, p := range v.partitions {
		p.waiting = p.waiting && p.wanted()
		for _, r := range p.replicas {
			if !v.waitsForCopy() {
				r.data = dataLatest
			}
			r.ledLast = r.ledLast && v.tops() > 0
			if !r.stopping && p.wanted() {
				claim := p.claim(r.gpus)
				r.host.Release(claim.Task)
				r.host.Take(claim)
				s.changed(r.host)
			}
			s.touch(r.host)
		}
	}
}

func (s *State) applyDeleted(v *service) {
	for _, p := range v.wanted() {
		p.waiting = false
	}
	v.deleting = true
	if v.replicas == 0 {
		delete(s.services, v.spec.Name)
	}
}
