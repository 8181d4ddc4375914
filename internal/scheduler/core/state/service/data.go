package service

import (
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/platform/mutation"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
)

// This file says which replicas are in sync, for the services that wait after a total loss.
// A copy is a replica that is in sync: it has been ready beside a live leader, and no leader
// is known to have served without it since.

// DeclinedPrefix begins the reason of a replica that its host will not start.
const DeclinedPrefix = "the host declined it: "

// Data is what the replica holds.
func (r *Replica) Data() change.Data { return r.data }

// Directory names the agent's data directory that holds the data.
func (r *Replica) Directory() string { return r.instance }

// InSync reports whether the replica is a copy.
func (r *Replica) InSync() bool {
	if mutation.On(mutation.IgnoreMissedWrites) {
		return r.proven && !r.stopping && r.data != change.DataNone
	}
	return r.proven && !r.stopping && r.data == change.DataLatest
}

// LedLast lasts from serving in the top role until another replica does so in this one's place.
func (r *Replica) LedLast() bool { return r.ledLast }

// Interrupted reports whether, since the replica was last ready, its process has ended or another has taken its lead.
func (r *Replica) Interrupted() bool { return r.interrupted }

// Returned is the number of the order that last told the replica's host that it is no longer lost.
// It is zero if the host has not been lost since the replica last got in sync.
func (r *Replica) Returned() uint64 { return r.returned }

// Relocated reports whether the replica's host has another data directory than the one with its data.
func (r *Replica) Relocated() bool {
	return r.instance != r.host.Instance() && !mutation.On(mutation.IgnoreWipedDirectory)
}

// RestartedProgram reports whether the replica is in a later run of a joined program.
func (r *Replica) RestartedProgram() bool { return r.Relocated() && r.host.IsProgram() }

// Declined reports whether the replica's host will not start it, and it is kept only as its partition's last copy.
func (r *Replica) Declined() bool {
	return r.Failing() && strings.HasPrefix(r.report.Reason, DeclinedPrefix)
}

// Available reports whether the replica is a copy within reach. The pool cannot tell what a
// program keeps from one run to the next, so such a copy counts only if all others are alike.
func (r *Replica) Available() bool {
	if !r.InSync() || !r.host.CanLead() || r.Declined() {
		return false
	}
	return !r.Relocated() || !r.partition.Any(func(other *Replica) bool { return other.InSync() && !other.RestartedProgram() })
}

// Serves reports whether the replica is ready and takes writes.
func (r *Replica) Serves() bool {
	return r.Ready() && (r.Service().Tops() == 0 || r.top && r.Confirmed())
}

// HasData reports whether the partition has data that only its copies may serve.
func (p *Partition) HasData() bool { return p.service.WaitsForCopy() && p.Any((*Replica).InSync) }

// Copies returns a new list of the replicas that are in sync.
func (p *Partition) Copies() []*Replica {
	return slices.DeleteFunc(p.Members(), func(r *Replica) bool { return !r.InSync() })
}

// Source returns the copy that the others take their data from, or nil.
func (p *Partition) Source() *Replica {
	return p.Find(func(r *Replica) bool { return r.Serves() && r.Available() })
}

// OutOfReach reports whether a new replica would have no copy to take its data from.
func (p *Partition) OutOfReach() bool { return p.waiting && !p.Any((*Replica).Available) }

// setData takes what a change says of a replica's data. It comes before the rest of the change.
func (r *Replica) setData(data change.Data) {
	if !r.InSync() || !r.Service().WaitsForCopy() {
		r.instance = r.host.Instance()
	}
	if !r.InSync() && data == change.DataLatest {
		r.returned = 0
	}
	r.data = data
}

// noteLead notes that a replica serves in the top role.
func (r *Replica) noteLead() {
	for _, other := range r.partition.replicas {
		if other.ledLast && !other.top {
			other.ledLast = false
			other.interrupted = !other.Ready()
		}
	}
	r.ledLast = true
	r.instance = r.host.Instance()
}
