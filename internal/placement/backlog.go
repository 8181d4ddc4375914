package placement

import (
	"math"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

// Backlog holds demands that fit nowhere, so that a host with new room finds the
// most urgent one that it can take without looking at the rest.
//
// It mirrors the Index. Demands are grouped by constraint, and the bins filed
// under features that an allowed host must have. Each bin is a tree of negated
// needs: a need is at most the room where its negation is at least the room's.
type Backlog[T any] struct {
	hosts    *Index
	bins     map[binKey]*bin[T]
	filed    map[feature]map[*bin[T]]struct{}
	contexts map[string]*rangetree.Tree[*Ticket[T]]
	// bound has the demands that thresholds bind, by their cpu and memory, negated and not.
	bound rangetree.Tree[*Ticket[T]]
}

type binKey struct {
	where        string
	bound, timed bool
}

type bin[T any] struct {
	binKey
	allowed *constraint
	anchor  []feature
	tree    rangetree.Tree[*Ticket[T]]
}

// Ticket is a demand's place in a Backlog.
type Ticket[T any] struct {
	item   T
	demand *Demand
	// open is searched by open hosts, and held by those that the demand's context holds.
	open, held rangetree.Node[*Ticket[T]]
	gated      *rangetree.Node[*Ticket[T]]
}

// NewBacklog returns an empty backlog for the hosts of an index.
func NewBacklog[T any](hosts *Index) *Backlog[T] {
	return &Backlog[T]{
		hosts: hosts, bins: map[binKey]*bin[T]{}, filed: map[feature]map[*bin[T]]struct{}{},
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
	if d.bound {
		cpu, memory := int64(d.Need.CPU), int64(d.Need.Memory)
		t.gated = &rangetree.Node[*Ticket[T]]{Item: t, Rank: rank, Point: rangetree.Point{-cpu, -memory, cpu, memory}}
		b.bound.Insert(t.gated)
	}
	b.binOf(d).tree.Insert(&t.open)
	treeFor(b.contexts, d.Context).Insert(&t.held)
	return t
}

func (b *Backlog[T]) binOf(d *Demand) *bin[T] {
	key := binKey{d.where.key, d.bound, d.Timeout > 0}
	g := b.bins[key]
	if g == nil {
		g = &bin[T]{binKey: key, allowed: d.where, anchor: b.hosts.anchorOf(d.where)}
		b.bins[key] = g
		for _, f := range g.anchor {
			if b.filed[f] == nil {
				b.filed[f] = map[*bin[T]]struct{}{}
			}
			b.filed[f][g] = struct{}{}
		}
	}
	return g
}

// Remove takes a demand out.
func (b *Backlog[T]) Remove(t *Ticket[T]) {
	removeFrom(b.contexts, t.demand.Context, &t.held)
	if t.gated != nil {
		b.bound.Remove(t.gated)
	}
	g := b.binOf(t.demand)
	if g.tree.Remove(&t.open); !g.tree.Empty() {
		return
	}
	delete(b.bins, g.binKey)
	for _, f := range g.anchor {
		if delete(b.filed[f], g); len(b.filed[f]) == 0 {
			delete(b.filed, f)
		}
	}
}

// Best returns the item of the most urgent demand that fits h, or that a threshold
// of h's cluster no longer keeps from another host there. If h is reserved, gap is
// the longest timeout that may backfill it.
func (b *Backlog[T]) Best(h *fleet.Host, gap time.Duration) (item T, found bool) {
	if len(b.bins) == 0 {
		return item, false
	}
	var best *rangetree.Node[*Ticket[T]]
	var cluster *group
	if !b.bound.Empty() {
		b.hosts.needTopology()
		cluster = b.hosts.entries[h].cluster
		best = b.ungated(cluster)
	}
	if takesWork(h) || gap > 0 {
		fits := func(t *Ticket[T]) bool { return Fits(h, t.demand) }
		if gap > 0 {
			fits = func(t *Ticket[T]) bool {
				return 0 < t.demand.Timeout && t.demand.Timeout <= gap && Fits(h, t.demand.backfilling())
			}
		}
		best = b.fitting(h, fits, gap > 0, cluster, best)
	}
	if best == nil {
		return item, false
	}
	return best.Item.item, true
}

// Above returns the item of the most urgent demand above a priority that only its reservation keeps off h.
func (b *Backlog[T]) Above(h *fleet.Host, priority int) (item T, found bool) {
	bar := &rangetree.Node[*Ticket[T]]{Rank: rangetree.Rank{Major: -int64(priority), Minor: math.MinInt64}}
	best := b.fitting(h, func(t *Ticket[T]) bool { return Fits(h, t.demand.backfilling()) }, false, nil, bar)
	if best == bar {
		return item, false
	}
	return best.Item.item, true
}

// fitting returns the better of best and the most urgent demand that fits h. With timed, it need only look at those with a timeout.
func (b *Backlog[T]) fitting(h *fleet.Host, fits func(*Ticket[T]) bool, timed bool, cluster *group, best *rangetree.Node[*Ticket[T]]) *rangetree.Node[*Ticket[T]] {
	least := negated(room(h))
	if context := h.Hold().Context; context != "" {
		if tree := b.contexts[context]; tree != nil {
			best = tree.Best(&least, rangetree.AnyClass, fits, best)
		}
		return best
	}
	leastBound := least
	if cluster != nil {
		headroom := whole(cluster.headroom)
		leastBound[cpuAxis], leastBound[memoryAxis] = max(least[cpuAxis], -headroom[0]), max(least[memoryAxis], -headroom[1])
	}
	for _, f := range b.hosts.entries[h].features {
		for g := range b.filed[f] {
			if least := least; (!timed || g.timed) && g.allowed.allows(h.Spec()) {
				if g.bound {
					least = leastBound
				}
				best = g.tree.Best(&least, rangetree.AnyClass, fits, best)
			}
		}
	}
	return best
}

// ungated looks among the demands that are within a cluster's headroom, and were not
// at some time since it was last Offered.
func (b *Backlog[T]) ungated(c *group) (best *rangetree.Node[*Ticket[T]]) {
	headroom, low := whole(c.headroom), whole(c.low)
	fits := func(t *Ticket[T]) bool {
		s := b.hosts.newScan(t.demand)
		e, _ := s.bestIn(c)
		return e != nil
	}
	for i := range measured {
		if low[i] < headroom[i] {
			least := rangetree.Point{-headroom[0], -headroom[1]}
			least[len(measured)+i] = low[i] + 1
			best = b.bound.Best(&least, rangetree.AnyClass, fits, best)
		}
	}
	return best
}

// Offered says that no backlog has anything more for h and its cluster.
func (x *Index) Offered(h *fleet.Host) {
	if x.topology != nil {
		c := x.entries[h].cluster
		c.low = c.headroom
	}
}

func whole(m measures) [2]int64 {
	const most = 1 << 62
	return [...]int64{int64(min(max(m[0], -most), most)), int64(min(max(m[1], -most), most))}
}

func negated(p rangetree.Point) rangetree.Point {
	for axis := range p {
		p[axis] = -p[axis]
	}
	return p
}
