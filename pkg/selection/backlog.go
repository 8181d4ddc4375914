package selection

import (
	"github.com/billet-sched/billet/internal/rangetree"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/fleet"
)

// Backlog holds demands that fit nowhere, so that a host with new room finds the
// most urgent one that it can take without looking at the rest.
//
// It mirrors the Index. Demands are grouped by constraint, and the groups filed
// under features that an allowed host must have. Each group is a tree of negated
// needs: a need is at most the room where its negation is at least the room's.
type Backlog[T any] struct {
	hosts    *Index
	groups   map[string]*group[T]
	filed    map[feature]map[*group[T]]struct{}
	contexts map[string]*rangetree.Tree[*Ticket[T]]
}

type group[T any] struct {
	where  *constraint
	anchor []feature
	tree   rangetree.Tree[*Ticket[T]]
}

// Ticket is a demand's place in a Backlog.
type Ticket[T any] struct {
	item   T
	demand *Demand
	// open is searched by open hosts, and held by those that the demand's context holds.
	open, held rangetree.Node[*Ticket[T]]
}

// NewBacklog returns an empty backlog for the hosts of an index.
func NewBacklog[T any](hosts *Index) *Backlog[T] {
	return &Backlog[T]{
		hosts: hosts, groups: map[string]*group[T]{}, filed: map[feature]map[*group[T]]struct{}{},
		contexts: map[string]*rangetree.Tree[*Ticket[T]]{},
	}
}

// Add files a demand. Higher priority goes first, then lower arrival, which must
// be unique.
func (b *Backlog[T]) Add(item T, d *Demand, priority int, arrival uint64) *Ticket[T] {
	t := &Ticket[T]{item: item, demand: d}
	rank := rangetree.Rank{Major: -int64(priority), Minor: int64(arrival)}
	t.open = rangetree.Node[*Ticket[T]]{Item: t, Rank: rank, Point: negated(needOf(d, d.needsEmpty()))}
	t.held = rangetree.Node[*Ticket[T]]{Item: t, Rank: rank, Point: negated(needOf(d, d.Exclusivity == api.Exclusive))}
	b.groupOf(d.where).tree.Insert(&t.open)
	treeFor(b.contexts, d.Context).Insert(&t.held)
	return t
}

func (b *Backlog[T]) groupOf(c *constraint) *group[T] {
	g := b.groups[c.key]
	if g == nil {
		g = &group[T]{where: c, anchor: b.hosts.anchorOf(c)}
		b.groups[c.key] = g
		for _, f := range g.anchor {
			if b.filed[f] == nil {
				b.filed[f] = map[*group[T]]struct{}{}
			}
			b.filed[f][g] = struct{}{}
		}
	}
	return g
}

// Remove takes a demand out.
func (b *Backlog[T]) Remove(t *Ticket[T]) {
	removeFrom(b.contexts, t.demand.Context, &t.held)
	g := b.groups[t.demand.where.key]
	if g.tree.Remove(&t.open); !g.tree.Empty() {
		return
	}
	delete(b.groups, g.where.key)
	for _, f := range g.anchor {
		if delete(b.filed[f], g); len(b.filed[f]) == 0 {
			delete(b.filed, f)
		}
	}
}

// Best returns the item of the most urgent demand that fits h.
func (b *Backlog[T]) Best(h *fleet.Host) (item T, found bool) {
	if len(b.groups) == 0 || !takesWork(h) {
		return item, false
	}
	var best *rangetree.Node[*Ticket[T]]
	least := negated(room(h))
	fits := func(t *Ticket[T]) bool { return Fits(h, t.demand) }
	if context := h.Hold().Context; context != "" {
		if tree := b.contexts[context]; tree != nil {
			best = tree.Best(&least, rangetree.AnyClass, fits, nil)
		}
	} else {
		for _, f := range b.hosts.entries[h].features {
			for g := range b.filed[f] {
				if g.where.allows(h.Spec()) {
					best = g.tree.Best(&least, rangetree.AnyClass, fits, best)
				}
			}
		}
	}
	if best == nil {
		return item, false
	}
	return best.Item.item, true
}

func negated(p rangetree.Point) rangetree.Point {
	for axis := range p {
		p[axis] = -p[axis]
	}
	return p
}
