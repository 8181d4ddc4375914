package placement

import (
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// Memory is what an index has learnt from past work, and its hosts do not show.
type Memory struct {
	// Turns has, for the hosts in order of id, the number of the last of Placements there.
	Placements int64   `json:"placements"`
	Turns      []int64 `json:"turns,omitempty"`
	// Mix is a sample of the Seen tasks.
	Seen uint64     `json:"seen"`
	Mix  []api.Task `json:"mix,omitempty"`
}

// Memory returns what Recall needs.
func (x *Index) Memory() Memory {
	m := Memory{Placements: x.placements, Seen: x.packing.mix.seen}
	for _, h := range x.Hosts() {
		m.Turns = append(m.Turns, x.entries[h].lastPlaced)
	}
	for _, s := range x.packing.mix.samples {
		t := s.task
		m.Mix = append(m.Mix, api.Task{
			Resources: t.Resources, Exclusivity: t.Exclusivity, Zone: t.Zone, Pod: t.Pod, Cluster: t.Cluster,
			Tags: t.Tags, Require: t.Require, Avoid: t.Avoid,
		})
	}
	return m
}

// Recall has an index of the same hosts choose as the one that gave m would.
func (x *Index) Recall(m Memory) {
	x.placements, x.packing = m.Placements, packing{}
	for i := range m.Mix {
		x.Observe(&m.Mix[i])
	}
	x.packing.mix.seen = m.Seen
	for i, h := range x.Hosts() {
		x.entries[h].lastPlaced, x.entries[h].packed = m.Turns[i], packedHost{}
		x.Update(h)
	}
}

// Remember counts a released task of an owner's as having been on h. Forget undoes it.
func (x *Index) Remember(h *fleet.Host, owner string) { x.house(x.entries[h], owner, tenancy{ever: 1}) }

// Remove takes out a host that holds nothing.
func (x *Index) Remove(h *fleet.Host) {
	e := x.entries[h]
	if x.unshelve(e); x.topology != nil {
		x.topology.leave(e)
	}
	x.unlist(e)
	x.due = slices.DeleteFunc(x.due, func(other *entry) bool { return other == e })
	delete(x.entries, h)
	x.sorted = slices.DeleteFunc(x.sorted, func(other *fleet.Host) bool { return other == h })
	if x.packing.rows != nil {
		x.packing = packing{mix: x.packing.mix}
		for _, e := range x.entries {
			e.packed = packedHost{}
		}
	}
}
