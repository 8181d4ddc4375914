package placement

import "github.com/billet-sched/billet/pkg/api"

// Snapshot is the planners' state that the hosts do not show. It is stored in snapshots.
type Snapshot struct {
	// Turns has, for the hosts in order of id, the number of the last of Placements there.
	Placements int64   `json:"placements"`
	Turns      []int64 `json:"turns,omitempty"`
	// Mix is a sample of the Seen tasks.
	Seen uint64     `json:"seen"`
	Mix  []api.Task `json:"mix,omitempty"`
}

// Snapshot returns what Recall needs.
func (x *Index) Snapshot() Snapshot {
	m := Snapshot{Placements: x.placements}
	m.Mix, m.Seen = x.mix.Snapshot()
	for _, h := range x.Hosts() {
		m.Turns = append(m.Turns, x.entries[h].lastPlaced)
	}
	return m
}

// Restore has an index of the same hosts choose as the one that gave m would.
func (x *Index) Restore(m Snapshot) {
	x.placements = m.Placements
	x.mix.Restore(m.Mix, m.Seen)
	x.packer = nil
	for i, h := range x.Hosts() {
		x.entries[h].lastPlaced = m.Turns[i]
		x.Update(h)
	}
}
