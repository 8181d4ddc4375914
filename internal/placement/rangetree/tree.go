// Package rangetree finds the best-ranked item whose point is at least a given
// point on every axis, without visiting every item.
//
// It is a treap ordered by the magnitudes of a point, then by rank. Items of
// like size are thus neighbours, so the maximum that each subtree keeps per axis
// comes close to a real item and prunes well. Each subtree also keeps its best
// rank, which bounds the search. The answer never depends on the tree's shape.
package rangetree

import (
	"cmp"
	"math/bits"

	"github.com/billet-sched/billet/internal/placement/splitmix"
)

// Axes is the number of coordinates in a Point.
const Axes = 10

// keyBits is how many bits of a node's key each axis has.
const keyBits = 64 / Axes

// Point is an item's size, or the least that a search accepts.
type Point [Axes]int64

// Mask is a set of classes that an item belongs to.
type Mask [2]uint64

// MaskBits is the number of classes.
const MaskBits = 128

// AnyClass asks a search not to filter by class.
const AnyClass = -1

// Set adds a class.
func (m *Mask) Set(class int) { m[class/64] |= 1 << (class % 64) }

func (m Mask) with(o Mask) Mask { return Mask{m[0] | o[0], m[1] | o[1]} }

func (m *Mask) has(class int) bool { return class == AnyClass || m[class>>6&1]>>(class&63)&1 != 0 }

// Rank orders items, lowest first. The ranks in one tree must differ.
type Rank struct {
	Major, Minor int64
	Name         string
}

// Compare orders two ranks.
func (r *Rank) Compare(s *Rank) int {
	if r.Major != s.Major {
		return cmp.Compare(r.Major, s.Major)
	}
	if r.Minor != s.Minor {
		return cmp.Compare(r.Minor, s.Minor)
	}
	return cmp.Compare(r.Name, s.Name)
}

// Node is an item. Its fields must not change while it is in a tree, except
// that Mask may if Refresh follows.
type Node[T any] struct {
	// These summarise the subtree. They come first, with the links, so that passing
	// through a node reads few cache lines.
	most    Point
	best    ranked[T]
	classes Mask

	left, right, parent *Node[T]
	// key orders the nodes, and priority keeps the treap balanced.
	key, priority uint64

	Rank  Rank
	Item  T
	Mask  Mask
	Point Point
}

// ranked points to a node, and copies the numbers of its rank. Those settle most comparisons without following the pointer.
type ranked[T any] struct {
	major, minor int64
	node         *Node[T]
}

func (n *Node[T]) ranked() ranked[T] { return ranked[T]{n.Rank.Major, n.Rank.Minor, n} }

func (a ranked[T]) beats(b ranked[T]) bool {
	if a.major != b.major {
		return a.major < b.major
	}
	if a.minor != b.minor {
		return a.minor < b.minor
	}
	return a.node != b.node && a.node.Rank.Name < b.node.Rank.Name
}

// Tree is a set of nodes. The zero value is empty.
type Tree[T any] struct {
	root    *Node[T]
	inserts uint64
	// ceiling, if set by Expect, is the magnitude on each axis from which all count as equal in the order.
	ceiling *[Axes]uint8
}

// Empty reports whether the tree has no nodes.
func (t *Tree[T]) Empty() bool { return t.root == nil }

// Most returns the largest coordinate on each axis. The tree must not be empty.
func (t *Tree[T]) Most() *Point { return &t.root.most }

// Insert adds a node that is in no tree.
func (t *Tree[T]) Insert(n *Node[T]) {
	var key uint64
	for axis, v := range &n.Point {
		m := magnitude(v)
		if t.ceiling != nil {
			m = min(m, t.ceiling[axis])
		}
		key = key<<keyBits | uint64(min(m, 1<<keyBits-1))
	}
	t.inserts++
	n.key = key
	n.priority = splitmix.Nth(t.inserts)
	var parent *Node[T]
	link := &t.root
	for *link != nil && (*link).priority >= n.priority {
		parent = *link
		if n.before(parent) {
			link = &parent.left
		} else {
			link = &parent.right
		}
	}
	n.left, n.right = (*link).split(n)
	*link = n.summarise()
	n.parent = parent
	// Once a summary covers the new node already, all those above it do too.
	own := n.ranked()
	for parent != nil && parent.widen(&n.Point, n.Mask, own) {
		parent = parent.parent
	}
}

func magnitude(v int64) uint8 { return uint8(bits.Len64(uint64(max(v, -v)))) }

// Expect announces a search, in a tree without negative points. The tree then tells sizes
// apart only up to the largest announced. Items beyond that all suit, so they may as well
// lie in order of rank, where the best is found at once. A new largest magnitude
// sorts the tree again, which can happen only so often as there are magnitudes.
func (t *Tree[T]) Expect(least *Point) {
	raised := t.ceiling == nil
	if raised {
		t.ceiling = new([Axes]uint8)
	}
	for axis, v := range least {
		// From the next magnitude up, every item has enough.
		if m := magnitude(v) + 1; v > 0 && m > t.ceiling[axis] {
			t.ceiling[axis] = m
			raised = true
		}
	}
	if raised {
		old := t.root
		t.root = nil
		t.insertAll(old)
	}
}

func (t *Tree[T]) insertAll(n *Node[T]) {
	if n != nil {
		left, right := n.left, n.right
		t.insertAll(left)
		t.Insert(n)
		t.insertAll(right)
	}
}

// Remove takes out a node that is in this tree.
func (t *Tree[T]) Remove(n *Node[T]) {
	parent := n.parent
	replacement := n.left.join(n.right)
	if replacement != nil {
		replacement.parent = parent
	}
	switch {
	case parent == nil:
		t.root = replacement
	case parent.left == n:
		parent.left = replacement
	default:
		parent.right = replacement
	}
	// A summary that does not change leaves those above it as they are.
	for p := parent; p != nil && p.updateBounds(); {
		p = p.parent
	}
	for p := parent; p != nil && p.best.node == n; p = p.parent {
		p.updateBest()
	}
	n.left, n.right, n.parent, n.best.node = nil, nil, nil, nil
}

// Refresh takes note of changed masks.
func (t *Tree[T]) Refresh() { t.root.refresh() }

func (n *Node[T]) before(m *Node[T]) bool {
	if n.key != m.key {
		return n.key < m.key
	}
	return n.ranked().beats(m.ranked())
}

func (n *Node[T]) split(at *Node[T]) (before, after *Node[T]) {
	if n == nil {
		return nil, nil
	}
	if n.before(at) {
		n.right, after = n.right.split(at)
		return n.summarise(), after
	}
	before, n.left = n.left.split(at)
	return before, n.summarise()
}

func (n *Node[T]) join(after *Node[T]) *Node[T] {
	switch {
	case n == nil:
		return after
	case after == nil:
		return n
	case n.priority > after.priority:
		n.right = n.right.join(after)
		return n.summarise()
	}
	after.left = n.join(after.left)
	return after.summarise()
}

func (n *Node[T]) refresh() {
	if n != nil {
		n.left.refresh()
		n.right.refresh()
		n.summarise()
	}
}

// summarise makes n the parent of its children, and has it cover them.
func (n *Node[T]) summarise() *Node[T] {
	if n.left != nil {
		n.left.parent = n
	}
	if n.right != nil {
		n.right.parent = n
	}
	n.updateBounds()
	n.updateBest()
	return n
}

// updateBounds works out most and classes, and reports whether they changed.
func (n *Node[T]) updateBounds() bool {
	left, right := &n.Point, &n.Point
	classes := n.Mask
	if c := n.left; c != nil {
		left = &c.most
		classes = classes.with(c.classes)
	}
	if c := n.right; c != nil {
		right = &c.most
		classes = classes.with(c.classes)
	}
	var change int64
	for axis := range Axes {
		most := max(n.Point[axis], left[axis], right[axis])
		change |= most ^ n.most[axis]
		n.most[axis] = most
	}
	changed := change != 0 || classes != n.classes
	n.classes = classes
	return changed
}

// updateBest finds the best rank in the subtree.
func (n *Node[T]) updateBest() {
	best := n.ranked()
	if n.left != nil && n.left.best.beats(best) {
		best = n.left.best
	}
	if n.right != nil && n.right.best.beats(best) {
		best = n.right.best
	}
	n.best = best
}

// widen has n cover one more node, and reports whether that changed anything.
func (n *Node[T]) widen(p *Point, mask Mask, own ranked[T]) (changed bool) {
	if classes := n.classes.with(mask); classes != n.classes || !covers(&n.most, p) {
		for axis := range Axes {
			n.most[axis] = max(n.most[axis], p[axis])
		}
		n.classes = classes
		changed = true
	}
	if own.beats(n.best) {
		n.best = own
		changed = true
	}
	return changed
}
