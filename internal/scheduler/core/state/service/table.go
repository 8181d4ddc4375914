package service

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/pkg/api"
)

// Observer hears of changes to replicas. It must not change the state.
type Observer interface {
	ReplicaStateChanged(*Replica)
}

type unobserved struct{}

func (unobserved) ReplicaStateChanged(*Replica) {}

// Table is a pool's services, for reading. The lists that it returns are valid until the next change.
type Table struct {
	byName   map[string]*Service
	replicas map[string]*Replica
	// onHosts has each host's replicas by key, and tops counts those in top roles.
	onHosts  map[*host.Host]map[string]*Replica
	tops     map[*host.Host]int
	moving   []*Replica
	starting map[*Replica]struct{}
}

// Len counts the services.
func (x *Table) Len() int { return len(x.byName) }

// Get returns a service, or nil.
func (x *Table) Get(name string) *Service { return x.byName[name] }

// All returns a new list of the services, by name.
func (x *Table) All() []*Service {
	return slices.SortedFunc(maps.Values(x.byName), func(a, b *Service) int { return cmp.Compare(a.Name(), b.Name()) })
}

// Partition returns a partition that should have replicas, or nil.
func (x *Table) Partition(service string, number int) *Partition {
	if v := x.byName[service]; v != nil && number >= 0 && number < len(v.Wanted()) {
		return v.partitions[number]
	}
	return nil
}

// Replica returns the replica with a key, or nil.
func (x *Table) Replica(key string) *Replica { return x.replicas[key] }

// ReplicaCount counts all replicas.
func (x *Table) ReplicaCount() int { return len(x.replicas) }

// Replicas yields all replicas in no order.
func (x *Table) Replicas() iter.Seq[*Replica] { return maps.Values(x.replicas) }

// On yields a host's replicas in no order.
func (x *Table) On(h *host.Host) iter.Seq[*Replica] { return maps.Values(x.onHosts[h]) }

// OnInOrder returns a new list of a host's replicas, by partition.
func (x *Table) OnInOrder(h *host.Host) []*Replica {
	list := slices.AppendSeq(make([]*Replica, 0, h.Replicas()), x.On(h))
	slices.SortFunc(list, func(a, b *Replica) int { return a.partition.Compare(b.partition) })
	return list
}

// AnyOn reports whether a replica on a host matches.
func (x *Table) AnyOn(h *host.Host, match func(*Replica) bool) bool {
	for _, r := range x.onHosts[h] {
		if match(r) {
			return true
		}
	}
	return false
}

// TopsOn counts a host's replicas in top roles.
func (x *Table) TopsOn(h *host.Host) int { return x.tops[h] }

// Moving returns the replicas that are taking over from, or catching up with, another.
func (x *Table) Moving() []*Replica { return x.moving }

// Starting yields the replicas that are starting, in no order.
func (x *Table) Starting() iter.Seq[*Replica] { return maps.Keys(x.starting) }

// ReplicaStatuses yields a service's replicas from a partition on, a partition at a time.
func (x *Table) ReplicaStatuses(service string, from int) iter.Seq2[int, []api.ReplicaStatus] {
	return func(yield func(int, []api.ReplicaStatus) bool) {
		v := x.byName[service]
		for n := from; v != nil && n < len(v.partitions); n++ {
			var list []api.ReplicaStatus
			for _, r := range v.partitions[n].replicas {
				list = append(list, r.status())
			}
			slices.SortFunc(list, func(a, b api.ReplicaStatus) int {
				return cmp.Or(boolcmp.TrueFirst(v.IsTop(a.Role), v.IsTop(b.Role)), cmp.Compare(a.Host, b.Host))
			})
			if !yield(n, list) {
				return
			}
		}
	}
}
