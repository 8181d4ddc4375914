// Package service owns the replicated state of a pool's services: their partitions and replicas,
// the roles that replicas were ordered to take, and which of them hold a partition's latest data.
package service

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/pkg/api"
)

// MaxReplicas bounds a pool's replicas, to keep them within what the solver can count.
const MaxReplicas = 10_000_000

// Service is kept until it has been deleted and its last replica has stopped.
type Service struct {
	spec     *api.Service
	owner    string
	version  int
	deleting bool
	created  uint64
	allowed  *placement.Demand
	// digests has, by version, what the tag of the image stands for.
	digests map[int]string
	// partitions never shrinks, since those beyond the count may still be stopping.
	partitions                   []*Partition
	replicas, outdated, updating int
}

// Spec is the latest definition. A change replaces it, so the pointer tells versions apart.
func (v *Service) Spec() *api.Service { return v.spec }

// SpecsInUse returns the latest definition, and then the earlier ones that replicas still run.
func (v *Service) SpecsInUse() []*api.Service {
	specs := []*api.Service{v.spec}
	for _, p := range v.partitions {
		for _, r := range p.replicas {
			if !slices.Contains(specs, r.spec) {
				specs = append(specs, r.spec)
			}
		}
	}
	return specs
}

// Name is the service's name.
func (v *Service) Name() string { return v.spec.Name }

// Owner is the client that created the service.
func (v *Service) Owner() string { return v.owner }

// Version rises when replicas must restart to take a definition.
func (v *Service) Version() int { return v.version }

// Deleting reports whether the service only waits for its replicas to stop.
func (v *Service) Deleting() bool { return v.deleting }

// Created is the commit that created the service, or zero if a snapshot of the first release had it.
func (v *Service) Created() uint64 { return v.created }

// ReplicaCount counts the replicas that exist.
func (v *Service) ReplicaCount() int { return v.replicas }

// Outdated counts the replicas of an earlier version.
func (v *Service) Outdated() int { return v.outdated }

// Updating counts the replicas that were restarted for a version, and have not been ready since.
func (v *Service) Updating() int { return v.updating }

// Partitions returns all partitions, also those beyond the present count.
func (v *Service) Partitions() []*Partition { return v.partitions }

// Wanted returns the partitions that should have replicas.
func (v *Service) Wanted() []*Partition {
	if v.deleting {
		return nil
	}
	return v.partitions[:v.spec.PartitionCount()]
}

// WaitingCount counts the partitions that wait for a copy of their data.
func (v *Service) WaitingCount() (n int) {
	for _, p := range v.Wanted() {
		if p.waiting {
			n++
		}
	}
	return n
}

// WaitsForCopy reports whether only a replica with the latest data may serve a partition.
func (v *Service) WaitsForCopy() bool { return v.spec.TotalLossPolicy() == api.WaitForCopy }

// Tops returns how many replicas of a partition may lead.
func (v *Service) Tops() int {
	if len(v.spec.Roles) == 0 {
		return 0
	}
	return v.spec.Roles[0].Count
}

// TopRole is the name of the role that leads, in a service that has roles.
func (v *Service) TopRole() string { return v.spec.Roles[0].Name }

// IsTop reports whether a role is the one that leads.
func (v *Service) IsTop(role string) bool { return v.Tops() > 0 && role == v.TopRole() }

// LowerRoles returns the roles that replicas take without a handover.
func (v *Service) LowerRoles() []api.Role {
	if v.Tops() == 0 {
		return v.spec.AllRoles()
	}
	return v.spec.Roles[1:]
}

// Fallback is the role of a replica that has no other.
func (v *Service) Fallback() string {
	if lower := v.LowerRoles(); len(lower) > 0 {
		return lower[len(lower)-1].Name
	}
	return api.StandbyRole
}

func (v *Service) grow(partitions int) {
	for len(v.partitions) < partitions {
		v.partitions = append(v.partitions, &Partition{service: v, number: len(v.partitions)})
	}
}

// Partition is one part of a service, with its own replicas and roles.
type Partition struct {
	service  *Service
	number   int
	replicas []*Replica
	waiting  bool
}

// Service is the service that the partition belongs to.
func (p *Partition) Service() *Service { return p.service }

// Number counts a service's partitions from 0.
func (p *Partition) Number() int { return p.number }

// Name is the service's name and the number.
func (p *Partition) Name() string { return p.service.Name() + "/" + strconv.Itoa(p.number) }

// Compare orders partitions by service and number.
func (p *Partition) Compare(q *Partition) int {
	if p.service == q.service {
		return p.number - q.number
	}
	return cmp.Or(cmp.Compare(p.service.Name(), q.service.Name()), p.number-q.number)
}

// Wanted reports whether the partition should have replicas.
func (p *Partition) Wanted() bool { return p.number < len(p.service.Wanted()) }

// Waiting reports whether no copy of the partition's data can serve, so that no other replica may.
func (p *Partition) Waiting() bool { return p.waiting }

// claim is what a replica of the partition takes of its host.
func (p *Partition) claim(gpus []int) fleet.Claim {
	return fleet.ReplicaClaim(p.service.Name(), p.number, p.service.spec.Request(p.number), gpus)
}

// Demand is what a new replica of the partition asks of a host.
func (p *Partition) Demand() *placement.Demand {
	demand := *p.service.allowed
	demand.Claim = p.claim(nil)
	return &demand
}

// Replicas returns all the partition's replicas, oldest first. The list is valid until one is added or dropped.
func (p *Partition) Replicas() []*Replica { return p.replicas }

// Members returns a new list of the replicas that are not stopping.
func (p *Partition) Members() []*Replica {
	return slices.DeleteFunc(slices.Clone(p.replicas), (*Replica).Stopping)
}

// Count counts the replicas that match.
func (p *Partition) Count(match func(*Replica) bool) (n int) {
	for _, r := range p.replicas {
		if match(r) {
			n++
		}
	}
	return n
}

// Any reports whether a replica matches.
func (p *Partition) Any(match func(*Replica) bool) bool {
	return slices.ContainsFunc(p.replicas, match)
}

// Find returns the first replica that matches, or nil.
func (p *Partition) Find(match func(*Replica) bool) *Replica {
	if i := slices.IndexFunc(p.replicas, match); i >= 0 {
		return p.replicas[i]
	}
	return nil
}

// On returns the replica on a host, or nil.
func (p *Partition) On(host string) *Replica {
	return p.Find(func(r *Replica) bool { return r.host.ID() == host })
}

// Size counts the replicas that there will be once the moves in flight are done.
func (p *Partition) Size() int { return p.Count((*Replica).Stays) }

// Ref names the partition in a change.
func (p *Partition) Ref(trace, reason string) change.PartitionRef {
	return change.PartitionRef{ServiceRef: change.ServiceRef{Service: p.service.Name(), Trace: trace}, Partition: p.number, Reason: reason}
}
