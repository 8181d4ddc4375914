package queue

import (
	"cmp"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// Observer hears of changes to the tree. It must not change the state.
type Observer interface {
	// QueuesReplaced means that the tree has new nodes, and that nothing is charged to them yet.
	QueuesReplaced()
	// QueuesResized means that guarantees and limits have been worked out anew.
	QueuesResized()
	// Refunded means that an owner uses less in a leaf.
	Refunded(leaf *Queue, owner string)
}

type unobserved struct{}

func (unobserved) QueuesReplaced()         {}
func (unobserved) QueuesResized()          {}
func (unobserved) Refunded(*Queue, string) {}

// Tree is a pool's queues, for reading.
type Tree struct {
	// all has the root first.
	all    []*Queue
	byPath map[string]*Queue
	leaves int
	// capacity is that of the hosts in service. Limits follow it lazily, once resized is set.
	capacity fleet.Amounts
	resized  bool
	// order has the leaves as they are served, unless it is stale.
	order    []*Queue
	stale    bool
	observer Observer
}

// Store is a Tree with the methods that change it. Only the replicated state holds one.
type Store struct{ Tree }

// NewStore returns the tree that some settings describe, with nothing charged.
func NewStore(specs []api.Queue) *Store {
	s := &Store{Tree{observer: unobserved{}}}
	s.Configure(specs)
	return s
}

// Observe has an observer hear of every later change.
func (s *Store) Observe(o Observer) { s.observer = o }

// Configure replaces all queues. The caller charges the new ones again.
func (s *Store) Configure(specs []api.Queue) {
	if len(specs) == 0 {
		specs = []api.Queue{{Name: api.DefaultQueue}}
	}
	s.all = nil
	s.byPath = map[string]*Queue{}
	s.leaves = 0
	s.add(&Queue{spec: &api.Queue{Queues: specs}})
	s.resized = true
	s.observer.QueuesReplaced()
}

func (s *Store) add(q *Queue) {
	q.id = len(s.all)
	s.all = append(s.all, q)
	for i := range q.spec.Queues {
		child := &Queue{spec: &q.spec.Queues[i], path: q.spec.Queues[i].Name, parent: q}
		if q.parent != nil {
			child.path = q.path + "/" + child.path
		}
		q.children = append(q.children, child)
		s.byPath[child.path] = child
		s.add(child)
	}
	if q.IsLeaf() {
		q.owners = map[string]*Usage{}
		s.leaves++
	}
}

// SetCapacity takes the total of the hosts in service.
func (s *Store) SetCapacity(capacity fleet.Amounts) {
	s.capacity = capacity
	s.resized = true
}

// Charge counts a task's request against its owner, its leaf and the queues above that.
func (s *Store) Charge(leaf *Queue, owner string, need fleet.Amounts) {
	u := leaf.owners[owner]
	if u == nil {
		u = new(Usage)
		leaf.owners[owner] = u
	}
	u.Tasks++
	u.Used = u.Used.Plus(need)
	for q := leaf; q.parent != nil; q = q.parent {
		s.setUsed(q, q.used.Plus(need))
	}
}

// Refund undoes Charge.
func (s *Store) Refund(leaf *Queue, owner string, need fleet.Amounts) {
	u := leaf.owners[owner]
	u.Tasks--
	u.Used = u.Used.Minus(need)
	if u.Tasks == 0 {
		delete(leaf.owners, owner)
	}
	for q := leaf; q.parent != nil; q = q.parent {
		s.setUsed(q, q.used.Minus(need))
	}
	s.observer.Refunded(leaf, owner)
}

func (x *Tree) setUsed(q *Queue, used fleet.Amounts) {
	q.used = used
	q.share = x.ShareOf(q, used)
	x.stale = true
}

// Root returns the node that stands for the pool.
func (x *Tree) Root() *Queue { return x.all[0] }

// All returns the root and then every queue.
func (x *Tree) All() []*Queue { return x.all }

// Get returns the queue at a path, or nil. The empty path is that of the default queue.
func (x *Tree) Get(path string) *Queue { return x.byPath[cmp.Or(path, api.DefaultQueue)] }

// HasLeaf reports whether tasks can enter at a path.
func (x *Tree) HasLeaf(path string) bool {
	q := x.Get(path)
	return q != nil && q.IsLeaf()
}

// LeafPaths returns the paths of the leaves, sorted.
func (x *Tree) LeafPaths() []string {
	paths := slices.Sorted(maps.Keys(x.byPath))
	return slices.DeleteFunc(paths, func(path string) bool { return !x.HasLeaf(path) })
}

// LeafCount counts the leaves.
func (x *Tree) LeafCount() int { return x.leaves }

// Leaves returns the leaves in the order in which they are served. The list is valid until the next call.
func (x *Tree) Leaves() []*Queue {
	x.Refresh()
	if x.stale {
		x.order = x.Root().appendLeaves(x.order[:0])
		x.stale = false
	}
	return x.order
}

// ShareOf returns what a queue's Share would be with some use.
func (x *Tree) ShareOf(q *Queue, used fleet.Amounts) (share float64) {
	of := q.guarantee
	if !q.Guaranteed() {
		of = x.capacity
	}
	for name, amount := range of.All() {
		share = max(share, float64(used.Of(name))/float64(amount))
	}
	return share
}
