package core

import (
	"fmt"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

func (s *State) scale(to *api.Scale, client, trace string) error {
	v, err := s.ownService(to.Service, client)
	if err != nil {
		return err
	}
	if v.deleting {
		return refuse(protocol.CodeConflict, "service %q is being deleted: submit it again", to.Service)
	}
	spec := *v.spec
	if to.Partitions != 0 {
		spec.Partitions = to.Partitions
		spec.PartitionResources, spec.Barred = below(spec.PartitionResources, to.Partitions), below(spec.Barred, to.Partitions)
	}
	if to.Replicas != 0 {
		if err := resize(&spec, to.Replicas); err != nil {
			return err
		}
	}
	if err := spec.Validate(); err != nil {
		return err
	}
	if err := v.checkKeepsWaiting(&spec); err != nil {
		return err
	}
	if err := s.checkTotals([]api.Service{spec}); err != nil {
		return err
	}
	s.putService(&spec, client, trace)
	return nil
}

func below[V any](byPartition map[int]V, count int) map[int]V {
	kept := maps.Clone(byPartition)
	maps.DeleteFunc(kept, func(partition int, _ V) bool { return partition >= count })
	return kept
}

// resize has the last role make up the difference.
func resize(spec *api.Service, replicas int) error {
	if len(spec.Roles) == 0 {
		spec.Replicas = replicas
		return nil
	}
	spec.Roles = slices.Clone(spec.Roles)
	last := &spec.Roles[len(spec.Roles)-1]
	others := spec.ReplicaCount() - last.Count
	if replicas < others {
		return fmt.Errorf("the roles above %s need %d replicas: use at least that many, or submit the service with other roles", last.Name, others)
	}
	last.Count = replicas - others
	return nil
}
