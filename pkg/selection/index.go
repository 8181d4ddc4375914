package selection

import (
	"cmp"
	"hash/fnv"
	"slices"

	"github.com/billet-sched/billet/internal/rangetree"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/fleet"
)

// Index holds a pool's hosts so that a placement looks at few of them.
//
// Hosts that take work are in one tree if they are open, and otherwise in the
// tree of the context that holds them. It is not safe for concurrent use.
type Index struct {
	entries map[*fleet.Host]*entry
	sorted  []*fleet.Host
	inOrder bool
	trees   map[string]*hostTree // by holding context; "" for open hosts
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
	// shelf is the key of the tree that the node is in, if shelved.
	shelf   string
	shelved bool
	// lastPlaced is the number of the last placement here.
	lastPlaced int64
	owners     map[string]tenancy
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
		e = &entry{node: rangetree.Node[*fleet.Host]{Item: h}, owners: map[string]tenancy{}}
		x.entries[h], x.sorted, x.inOrder = e, append(x.sorted, h), false
	}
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
		e.shelf, e.shelved = h.Hold().Context, true
		treeFor(x.trees, e.shelf).Insert(&e.node)
	}
	if x.topology != nil {
		x.weigh(e)
	}
	x.packing.touch(e)
}

// Take records a placement on h.
func (x *Index) Take(h *fleet.Host, c fleet.Claim) {
	h.Take(c)
	x.placements++
	x.entries[h].lastPlaced = x.placements
	x.house(h, c.Owner, tenancy{active: 1, ever: 1})
	x.Update(h)
}

// Release undoes Take. The owner's task still counts as having been on h, until Forget.
func (x *Index) Release(h *fleet.Host, task string) {
	x.house(h, h.Claim(task).Owner, tenancy{active: -1})
	h.Release(task)
	x.Update(h)
}

// Forget drops the memory of one of an owner's released tasks on h.
func (x *Index) Forget(h *fleet.Host, owner string) { x.house(h, owner, tenancy{ever: -1}) }

func (x *Index) house(h *fleet.Host, owner string, n tenancy) {
	if owner == "" {
		return
	}
	e := x.entries[h]
	if count(e.owners, owner, n); x.topology != nil {
		e.cluster.house(owner, n)
	}
}

func (x *Index) unshelve(e *entry) {
	if !e.shelved {
		return
	}
	if removeFrom(x.trees, e.shelf, &e.node); x.topology != nil {
		removeFrom(e.cluster.shelves, e.scarce, &e.local)
	}
	e.shelved = false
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
		if open := x.trees[""]; open != nil {
			best = open.Best(&need, v.class, fits, nil)
		}
		if own := x.trees[d.Context]; own != nil && d.Context != "" && d.Exclusivity != api.Exclusive {
			need[emptyAxis] = 0
			best = own.Best(&need, v.class, fits, best)
		}
	}
	if best == nil {
		return nil
	}
	return best.Item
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
	p := rangetree.Point{
		gpuAxis: int64(h.LargestGPU()), cpuAxis: int64(h.Free(api.CPU)), memoryAxis: int64(h.Free(api.Memory)),
	}
	if h.Off == "" {
		p[enabledAxis] = 1
	}
	if h.Tasks() == 0 {
		p[emptyAxis] = 1
	}
	for _, other := range h.Capacity().Other {
		axis := otherAxis(other.Name)
		p[axis] = max(p[axis], int64(h.Free(other.Name)))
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
