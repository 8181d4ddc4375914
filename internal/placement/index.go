package placement

import (
	"cmp"
	"hash/fnv"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

// Index holds a pool's hosts so that a placement looks at few of them.
//
// Hosts that take work are in one tree if they are open, and otherwise in the
// tree of the context that holds them. It is not safe for concurrent use.
type Index struct {
	entries map[*fleet.Host]*entry
	sorted  []*fleet.Host
	inOrder bool
	open    hostTree
	trees   map[string]*hostTree // by holding context
	// due lists the open hosts that have changed since the last search. Until the next
	// they stay out of the tree, so an index that only follows a ledger never sorts them.
	due     []*entry
	having  map[feature]map[*entry]struct{}
	views   map[string]*view
	classes []*view // the views that have a class
	// placements counts the calls to Take.
	placements int64

	settings api.Settings
	policies map[place]policy
	topology *topology
	packing  packing
}

type hostTree = rangetree.Tree[*fleet.Host]

type entry struct {
	node     rangetree.Node[*fleet.Host]
	spec     *api.Host
	features []feature
	// shelved means that the host takes work. Then shelf is the key of its tree,
	// and the node is in that unless it is due.
	shelf        string
	shelved, due bool
	// lastPlaced is the number of the last placement here.
	lastPlaced int64
	owners     tenants
	member
	packed packedHost
}

// NewIndex returns an index without hosts.
func NewIndex() *Index {
	return &Index{
		entries: map[*fleet.Host]*entry{}, trees: map[string]*hostTree{},
		having: map[feature]map[*entry]struct{}{}, views: map[string]*view{},
		settings: api.Settings{}.WithDefaults(), policies: map[place]policy{},
	}
}

// Hosts returns the hosts in order of id. The slice must not be changed.
func (x *Index) Hosts() []*fleet.Host {
	if !x.inOrder {
		slices.SortFunc(x.sorted, func(a, b *fleet.Host) int { return cmp.Compare(a.ID(), b.ID()) })
		x.inOrder = true
	}
	return x.sorted
}

// Update adds a host, or takes note of any change to it. Ids must be unique.
func (x *Index) Update(h *fleet.Host) {
	e := x.entries[h]
	if e == nil {
		e = &entry{node: rangetree.Node[*fleet.Host]{Item: h}}
		x.entries[h], x.sorted, x.inOrder = e, append(x.sorted, h), false
	}
	x.update(e)
}

func (x *Index) update(e *entry) {
	h := e.node.Item
	x.unshelve(e)
	if e.spec != h.Spec() {
		if x.topology != nil && e.spec != nil {
			x.topology.leave(e)
		}
		x.policyOf(placeOf(h.Spec())).apply(h)
		if x.describe(e, h.Spec()); x.topology != nil {
			x.join(e)
		}
	}
	if takesWork(h) {
		e.node.Point = room(h)
		e.node.Rank = rangetree.Rank{Major: int64(h.Tasks()), Minor: e.lastPlaced, Name: h.ID()}
		if e.shelf, e.shelved = h.Hold().Context, true; e.shelf != "" {
			treeFor(x.trees, e.shelf).Insert(&e.node)
		} else if !e.due {
			e.due, x.due = true, append(x.due, e)
		}
	}
	if x.topology != nil {
		x.weigh(e)
	}
	x.packing.touch(e)
}

// openHosts returns their tree, up to date.
func (x *Index) openHosts() *hostTree {
	for _, e := range x.due {
		if e.due = false; e.shelved && e.shelf == "" {
			x.open.Insert(&e.node)
		}
	}
	x.due = x.due[:0]
	return &x.open
}

// Take records a placement on h.
func (x *Index) Take(h *fleet.Host, c fleet.Claim) {
	h.Take(c)
	x.placements++
	e := x.entries[h]
	e.lastPlaced = x.placements
	x.house(e, c.Owner, tenancy{active: 1, ever: 1})
	x.update(e)
}

// Release undoes Take. The owner's task still counts as having been on h, until Forget.
func (x *Index) Release(h *fleet.Host, task string) {
	e := x.entries[h]
	x.house(e, h.Claim(task).Owner, tenancy{active: -1})
	h.Release(task)
	x.update(e)
}

// Forget drops the memory of one of an owner's released tasks on h.
func (x *Index) Forget(h *fleet.Host, owner string) { x.house(x.entries[h], owner, tenancy{ever: -1}) }

func (x *Index) house(e *entry, owner string, n tenancy) {
	if owner == "" {
		return
	}
	if e.owners.add(owner, n); x.topology != nil {
		e.cluster.house(owner, n)
	}
}

func (x *Index) unshelve(e *entry) {
	if !e.shelved {
		return
	}
	if e.shelf != "" {
		removeFrom(x.trees, e.shelf, &e.node)
	} else if !e.due {
		x.open.Remove(&e.node)
	}
	if e.shelved = false; x.topology != nil {
		e.cluster.shelfFor(e.scarce).Remove(&e.local)
	}
}

// takesWork reports whether any task without a reservation could go to h.
func takesWork(h *fleet.Host) bool {
	return h.State() == api.HostUp && !h.Full() && h.Hold().Task == "" && h.ReservedFor == "" && len(h.Spec().Serves) == 0
}

// leastTasks returns the fitting host with the fewest tasks. A tie goes to the
// host that has gone longest without a placement, which spreads like chance and
// can be replayed, and then to the lowest id.
func (x *Index) leastTasks(d *Demand) *fleet.Host {
	var best *rangetree.Node[*fleet.Host]
	fits := func(h *fleet.Host) bool { return Fits(h, d) }
	if v := x.viewOf(d.where); v.narrow {
		for e := range x.candidates(v) {
			if e.shelved && (best == nil || e.node.Rank.Compare(&best.Rank) < 0) && fits(e.node.Item) {
				best = &e.node
			}
		}
	} else {
		need := needOf(d, d.needsEmpty())
		x.open.Expect(&need)
		best = firstFitting(x.openHosts(), &need, v.class, fits)
		if own := x.trees[d.Context]; own != nil && d.Exclusivity != api.Exclusive {
			need[emptyAxis] = 0
			best = own.Best(&need, v.class, fits, best)
		}
	}
	if best == nil {
		return nil
	}
	return best.Item
}

// firstFitting is Tree.Best. It tries the winner by size and class alone first, which
// mostly fits, and so spares a look at each host that leads along the way.
func firstFitting[T any](tree *rangetree.Tree[T], need *rangetree.Point, class int, fits func(T) bool) *rangetree.Node[T] {
	if n := tree.Best(need, class, nil, nil); n == nil || fits(n.Item) {
		return n
	}
	return tree.Best(need, class, fits, nil)
}

// The axes of the trees. Resources beyond the first three share the last axes by
// a hash of their names; that can only let through a host that Fits then refuses.
const (
	enabledAxis = iota
	emptyAxis
	gpuAxis
	cpuAxis
	memoryAxis
	firstOtherAxis
)

func otherAxis(resource string) int {
	hash := fnv.New32a()
	hash.Write([]byte(resource))
	return firstOtherAxis + int(hash.Sum32()%(rangetree.Axes-firstOtherAxis))
}

func room(h *fleet.Host) rangetree.Point {
	capacity, used := h.Capacity(), h.Used()
	p := rangetree.Point{
		enabledAxis: oneIf(h.Off == ""), emptyAxis: oneIf(h.Tasks() == 0), gpuAxis: int64(h.LargestGPU()),
		cpuAxis: int64(max(0, capacity.CPU-used.CPU)), memoryAxis: int64(max(0, capacity.Memory-used.Memory)),
	}
	for _, other := range capacity.Other {
		axis := otherAxis(other.Name)
		p[axis] = max(p[axis], int64(other.Quantity-used.Of(other.Name)))
	}
	return p
}

func needOf(d *Demand, empty bool) rangetree.Point {
	p := rangetree.Point{gpuAxis: int64(d.Need.GPU), cpuAxis: int64(d.Need.CPU), memoryAxis: int64(d.Need.Memory)}
	if !d.bypass {
		p[enabledAxis] = 1
	}
	if empty {
		p[emptyAxis] = 1
	}
	for _, other := range d.Need.Other {
		axis := otherAxis(other.Name)
		p[axis] = max(p[axis], int64(other.Quantity))
	}
	return p
}

func treeFor[K comparable, T any](trees map[K]*rangetree.Tree[T], key K) *rangetree.Tree[T] {
	if trees[key] == nil {
		trees[key] = new(rangetree.Tree[T])
	}
	return trees[key]
}

func removeFrom[K comparable, T any](trees map[K]*rangetree.Tree[T], key K, n *rangetree.Node[T]) {
	tree := trees[key]
	if tree.Remove(n); tree.Empty() {
		delete(trees, key)
	}
}
