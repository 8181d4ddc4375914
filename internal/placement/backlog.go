package placement

import (
	"math"
	"time"

	"github.com/billet-sched/billet/internal/placement/constraint"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/internal/placement/topology"
	"github.com/billet-sched/billet/pkg/api"
)

// Backlog holds demands that fit nowhere, so that a host with new room finds the
// most urgent one that it can take without looking at the rest.
//
// Demands are indexed by their requests, as hosts are by their room. The trees find points that are
// at least a bound, and here a request has to be at most the room, so both are negated.
type Backlog[T any] struct {
	index *Index
	// An open host searches the buckets that are listed under its attributes.
	buckets     map[bucketKey]*bucket[T]
	byAttribute map[constraint.Attribute]map[*bucket[T]]struct{}
	// A host that a context holds searches only that context's demands.
	byContext map[string]*rangetree.Tree[*BacklogEntry[T]]
	// underThresholds has the demands that thresholds apply to. Its points are
	// (-cpu, -memory, cpu, memory), so that a search can bound a request from both sides.
	underThresholds rangetree.Tree[*BacklogEntry[T]]
}

type bucketKey struct {
	constraint             string
	thresholds, hasTimeout bool
}

// bucket holds the demands with one key. It is listed under each attribute of its constraint's rarest clause.
type bucket[T any] struct {
	bucketKey
	where  *constraint.Constraint
	rarest constraint.Clause
	tree   rangetree.Tree[*BacklogEntry[T]]
}

// BacklogEntry is a demand's entry in a Backlog.
type BacklogEntry[T any] struct {
	item                T
	demand              *Demand
	inBucket, inContext rangetree.Node[*BacklogEntry[T]]
	// inThresholds is nil if no threshold applies.
	inThresholds *rangetree.Node[*BacklogEntry[T]]
}

type backlogNode[T any] = rangetree.Node[*BacklogEntry[T]]

// NewBacklog returns an empty backlog for the hosts of an index.
func NewBacklog[T any](index *Index) *Backlog[T] {
	return &Backlog[T]{
		index:       index,
		buckets:     map[bucketKey]*bucket[T]{},
		byAttribute: map[constraint.Attribute]map[*bucket[T]]struct{}{},
		byContext:   map[string]*rangetree.Tree[*BacklogEntry[T]]{},
	}
}

// Add enters a demand. Higher priority goes first, then lower arrival, which must be unique.
func (b *Backlog[T]) Add(item T, d *Demand, priority int, arrival uint64) *BacklogEntry[T] {
	e := &BacklogEntry[T]{item: item, demand: d}
	rank := rangetree.Rank{Major: -int64(priority), Minor: int64(arrival)}
	e.inBucket = backlogNode[T]{Item: e, Rank: rank, Point: negated(d.leastRoom(d.needsEmpty()))}
	b.bucketFor(d).tree.Insert(&e.inBucket)
	e.inContext = backlogNode[T]{Item: e, Rank: rank, Point: negated(d.leastRoom(d.Exclusivity == api.Exclusive))}
	insertInto(b.byContext, d.Context, &e.inContext)
	if d.thresholds {
		cpu, memory := int64(d.Need.CPU), int64(d.Need.Memory)
		e.inThresholds = &backlogNode[T]{Item: e, Rank: rank, Point: rangetree.Point{-cpu, -memory, cpu, memory}}
		b.underThresholds.Insert(e.inThresholds)
	}
	return e
}

func (b *Backlog[T]) bucketFor(d *Demand) *bucket[T] {
	key := bucketKey{d.where.Key(), d.thresholds, d.Timeout > 0}
	found := b.buckets[key]
	if found == nil {
		found = &bucket[T]{bucketKey: key, where: d.where, rarest: b.index.rarestClause(d.where)}
		b.buckets[key] = found
		for _, a := range found.rarest {
			addToSet(b.byAttribute, a, found)
		}
	}
	return found
}

// Remove takes a demand out.
func (b *Backlog[T]) Remove(e *BacklogEntry[T]) {
	removeFrom(b.byContext, e.demand.Context, &e.inContext)
	if e.inThresholds != nil {
		b.underThresholds.Remove(e.inThresholds)
	}
	from := b.bucketFor(e.demand)
	from.tree.Remove(&e.inBucket)
	if from.tree.Empty() {
		delete(b.buckets, from.bucketKey)
		for _, a := range from.rarest {
			removeFromSet(b.byAttribute, a, from)
		}
	}
}

// Best returns the item of the most urgent demand that fits h, or that a threshold
// of h's cluster no longer keeps from another host there. If h is reserved, gap is
// the longest timeout that may backfill it.
func (b *Backlog[T]) Best(h *fleet.Host, gap time.Duration) (item T, found bool) {
	if len(b.buckets) == 0 {
		return item, false
	}
	var best *backlogNode[T]
	var cluster *topology.Group
	if !b.underThresholds.Empty() {
		cluster = b.index.clusterOf(h)
		best = b.newlyWithinThreshold(cluster)
	}
	if gap > 0 {
		backfills := func(e *BacklogEntry[T]) bool {
			return 0 < e.demand.Timeout && e.demand.Timeout <= gap && Fits(h, e.demand.ignoringReservations())
		}
		best = b.search(h, backlogQuery[T]{accept: backfills, needsTimeout: true, cluster: cluster}, best)
	} else if h.TakesWork() {
		fits := func(e *BacklogEntry[T]) bool { return Fits(h, e.demand) }
		best = b.search(h, backlogQuery[T]{accept: fits, cluster: cluster}, best)
	}
	if best == nil {
		return item, false
	}
	return best.Item.item, true
}

// Above returns the item of the most urgent demand above a priority that only a reservation keeps off h.
func (b *Backlog[T]) Above(h *fleet.Host, priority int) (item T, found bool) {
	toBeat := &backlogNode[T]{Rank: rangetree.Rank{Major: -int64(priority), Minor: math.MinInt64}}
	fits := func(e *BacklogEntry[T]) bool { return Fits(h, e.demand.ignoringReservations()) }
	best := b.search(h, backlogQuery[T]{accept: fits}, toBeat)
	if best == toBeat {
		return item, false
	}
	return best.Item.item, true
}

// backlogQuery says which demands a search wants. Only accept decides: the rest lets the search skip what accept would refuse.
type backlogQuery[T any] struct {
	accept       func(*BacklogEntry[T]) bool
	needsTimeout bool
	// cluster, unless nil, is the host's.
	cluster *topology.Group
}

// search returns the more urgent of best, which may be nil, and the demands that h has room for and q accepts.
func (b *Backlog[T]) search(h *fleet.Host, q backlogQuery[T], best *backlogNode[T]) *backlogNode[T] {
	room := negated(h.Room())
	if context := h.Hold().Context; context != "" {
		if tree := b.byContext[context]; tree != nil {
			best = tree.Best(&room, rangetree.AnyClass, q.accept, best)
		}
		return best
	}
	roomUnderThreshold := room
	if q.cluster != nil {
		headroom := asIntegers(q.cluster.Headroom())
		roomUnderThreshold[fleet.CPUAxis] = max(room[fleet.CPUAxis], -headroom[0])
		roomUnderThreshold[fleet.MemoryAxis] = max(room[fleet.MemoryAxis], -headroom[1])
	}
	for _, a := range b.index.entries[h].attributes {
		for in := range b.byAttribute[a] {
			if q.needsTimeout && !in.hasTimeout || !in.where.Allows(h.Spec()) {
				continue
			}
			bound := &room
			if in.thresholds {
				bound = &roomUnderThreshold
			}
			best = in.tree.Best(bound, rangetree.AnyClass, q.accept, best)
		}
	}
	return best
}

// newlyWithinThreshold returns the most urgent demand that fits some host of a cluster, among those that
// are within its headroom now and were not at some time since it was last Offered.
func (b *Backlog[T]) newlyWithinThreshold(cluster *topology.Group) (best *backlogNode[T]) {
	headroom, lowWater := asIntegers(cluster.Headroom()), asIntegers(cluster.LowWater())
	fits := func(e *BacklogEntry[T]) bool {
		r := b.index.topologyRequest(e.demand)
		return b.index.topology.HasHostFor(cluster, &r)
	}
	for i := range headroom {
		if lowWater[i] < headroom[i] {
			bound := rangetree.Point{-headroom[0], -headroom[1]}
			bound[len(headroom)+i] = lowWater[i] + 1
			best = b.underThresholds.Best(&bound, rangetree.AnyClass, fits, best)
		}
	}
	return best
}

// Offered records that no Backlog has a demand left that fits h or its cluster. After that, Best
// looks at the cluster's other hosts only for demands that new headroom brings within its threshold.
func (x *Index) Offered(h *fleet.Host) {
	if x.topology != nil {
		x.clusterOf(h).ResetLowWater()
	}
}

func asIntegers(amounts topology.CPUMemory) (integers [2]int64) {
	const most = 1 << 62
	for i, amount := range amounts {
		integers[i] = int64(min(max(amount, -most), most))
	}
	return integers
}

func negated(p rangetree.Point) rangetree.Point {
	for axis := range p {
		p[axis] = -p[axis]
	}
	return p
}
