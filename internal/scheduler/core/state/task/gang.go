package task

import (
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement"
)

// Gang is tasks that start together or not at all.
type Gang struct {
	// members are in order of rank, and placementOrder has them as they are placed.
	members, placementOrder []*Task
	// uncreated has the arrays whose members have yet to be created. They are created all at once.
	uncreated []*Array
	open      int
	// start caches the expected start as of the hosts' version startVersion.
	start        time.Time
	startVersion uint64
}

// Members returns the created members in order of rank.
func (g *Gang) Members() []*Task { return g.members }

// Uncreated returns the arrays whose members have yet to be created.
func (g *Gang) Uncreated() []*Array { return g.uncreated }

// Open counts the members that have not ended, created or not.
func (g *Gang) Open() int { return g.open }

// HasPending reports whether a member waits. In a gang that has started, that means a restart.
func (g *Gang) HasPending() bool { return slices.ContainsFunc(g.members, (*Task).Pending) }

// waiting returns the members that wait for a host, the hardest to place first.
func (g *Gang) waiting() []*Task {
	if len(g.placementOrder) < len(g.members) {
		hardestFirst := func(a, b *Task) int { return placement.HardestFirst(a.spec, b.spec) }
		g.placementOrder = slices.SortedStableFunc(slices.Values(g.members), hardestFirst)
	}
	return slices.DeleteFunc(slices.Clone(g.placementOrder), func(t *Task) bool { return t.class == nil })
}

// HasUncreatedGangs reports whether any gang has members to create.
func (x *Table) HasUncreatedGangs() bool { return x.uncreatedGangs > 0 }

// joinGang puts an entry of so many tasks in the gang of the entry with an id, which may be its own.
func (s *Store) joinGang(t *Task, firstID string, size int) {
	if first := s.Named(firstID); first != nil && first.gang != nil {
		t.gang = first.gang
	} else {
		t.gang = new(Gang)
	}
	t.gang.open += size
}

// deferToGang notes an array whose members are to be created with the rest of their gang.
func (s *Store) deferToGang(a *Array) {
	g := a.remainder.gang
	s.setUncreated(g, append(g.uncreated, a))
	if len(g.uncreated) == 1 {
		s.observer.GangUncreated(g)
	}
}

func (s *Store) setUncreated(g *Gang, arrays []*Array) {
	s.uncreatedGangs += min(len(arrays), 1) - min(len(g.uncreated), 1)
	g.uncreated = arrays
}

func (s *Store) createGang(g *Gang) {
	arrays := g.uncreated
	s.setUncreated(g, nil)
	for _, a := range arrays {
		for a.next < a.size() {
			g.members = append(g.members, s.create(a, a.next))
		}
	}
	slices.SortFunc(g.members, BySerial)
}
