package placement

import "github.com/billet-sched/billet/pkg/api"

// Snapshot is the planners' state that the hosts do not show. It is stored in snapshots.
type Snapshot struct {
	// Placements counts the placements made. Turns has, for the hosts in order of id, the number of the last one on each.
	Placements int64   `json:"placements"`
	Turns      []int64 `json:"turns,omitempty"`
	// Mix is a sample of the Seen tasks.
	Seen uint64     `json:"seen"`
	Mix  []api.Task `json:"mix,omitempty"`
}

// Snapshot returns what Restore needs.
func (x *Index) Snapshot() Snapshot {
	s := Snapshot{Placements: x.placements}
	s.Mix, s.Seen = x.mix.Snapshot()
	for _, h := range x.Hosts() {
		s.Turns = append(s.Turns, x.entries[h].lastPlaced)
	}
	return s
}

// Restore loads a snapshot. The index must have the same hosts as the one that it was taken from.
func (x *Index) Restore(s Snapshot) {
	x.placements = s.Placements
	x.mix.Restore(s.Mix, s.Seen)
	x.packer = nil
	for i, h := range x.Hosts() {
		x.entries[h].lastPlaced = s.Turns[i]
		x.Update(h)
	}
}
