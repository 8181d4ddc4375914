// Package queue owns the tree of queues: each queue's guarantee and limits, what it and its
// owners use, and the order in which the leaves are served. All of it follows from the pool's
// settings, capacity and tasks, so none of it is stored.
package queue

import (
	"cmp"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Queue is a node of the tree. The root stands for the pool, and has no name.
type Queue struct {
	spec   *api.Queue
	path   string
	id     int
	parent *Queue
	// children are in the order in which they are served, as of the last call of Tree.Leaves.
	children []*Queue

	// These follow the size of the pool. ceiling is the most that the queue can use,
	// and max only what it limits itself to.
	guarantee              fleet.Amounts
	ceiling, max, ownerMax api.Resources

	used   fleet.Amounts
	share  float64
	owners map[string]*Usage
}

// Usage is what some active and reserved tasks are charged.
type Usage struct {
	Tasks int
	Used  fleet.Amounts
}

// Removed returns a queue that is in no tree, for an ended task to name.
func Removed(path string) *Queue { return &Queue{path: path} }

// Spec returns the queue as the settings have it.
func (q *Queue) Spec() *api.Queue { return q.spec }

// Path is the names from the root down, joined by slashes.
func (q *Queue) Path() string { return q.path }

// ID is the queue's index in Tree.All.
func (q *Queue) ID() int { return q.id }

// Parent is nil for the root.
func (q *Queue) Parent() *Queue { return q.parent }

// IsLeaf reports whether tasks enter here.
func (q *Queue) IsLeaf() bool { return len(q.children) == 0 }

// Contains reports whether other is q, or lies beneath it.
func (q *Queue) Contains(other *Queue) bool {
	for other != nil && other != q {
		other = other.parent
	}
	return other == q
}

// Guaranteed reports whether the queue is promised anything.
func (q *Queue) Guaranteed() bool { return !q.guarantee.IsZero() }

// Used is what the queue's active and reserved tasks ask.
func (q *Queue) Used() fleet.Amounts { return q.used }

// Share is the largest ratio of use to guarantee or, without a guarantee, to the pool's capacity.
func (q *Queue) Share() float64 { return q.share }

// OwnerMax is the most that one owner may use in a leaf.
func (q *Queue) OwnerMax() api.Resources { return q.ownerMax }

// Owner returns what one owner is charged in a leaf.
func (q *Queue) Owner(name string) Usage {
	if u := q.owners[name]; u != nil {
		return *u
	}
	return Usage{}
}

// Charged returns what all owners are charged in a leaf.
func (q *Queue) Charged() (sum Usage) {
	for _, u := range q.owners {
		sum.Tasks += u.Tasks
		sum.Used = sum.Used.Plus(u.Used)
	}
	return sum
}

// Status returns what the tree knows of a queue, which is all but its tasks.
func (q *Queue) Status() activity.QueueStatus {
	status := activity.QueueStatus{
		Path: q.path, Leaf: q.IsLeaf(), Stopped: q.spec.Stopped,
		Guarantee: q.guarantee.Resources(), Max: q.max, OwnerMax: q.ownerMax,
	}
	if q.Guaranteed() {
		status.Share = new(q.share)
	}
	return status
}

// tier puts queues under their guarantees first, then those at or over them, then those without.
func (q *Queue) tier() int {
	switch {
	case !q.Guaranteed():
		return 2
	case q.share >= 1:
		return 1
	}
	return 0
}

// compare orders siblings as they are served.
func (q *Queue) compare(o *Queue) int {
	if order := cmp.Or(q.tier()-o.tier(), o.spec.Priority-q.spec.Priority, cmp.Compare(q.share, o.share)); order != 0 {
		return order
	}
	a, b := q.guarantee, o.guarantee
	return cmp.Or(cmp.Compare(b.GPU, a.GPU), cmp.Compare(b.CPU, a.CPU), cmp.Compare(b.Memory, a.Memory), cmp.Compare(q.path, o.path))
}

func (q *Queue) appendLeaves(list []*Queue) []*Queue {
	if q.IsLeaf() {
		return append(list, q)
	}
	// Few children have changed since the last time, which is what insertion sort is quick at.
	for i := 1; i < len(q.children); i++ {
		for j := i; j > 0 && q.children[j].compare(q.children[j-1]) < 0; j-- {
			q.children[j], q.children[j-1] = q.children[j-1], q.children[j]
		}
	}
	for _, child := range q.children {
		list = child.appendLeaves(list)
	}
	return list
}
