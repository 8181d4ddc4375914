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
)

// Axes is the number of coordinates in a Point.
const Axes = 8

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

func (m *Mask) has(class int) bool { return class == AnyClass || m[class/64]>>(class%64)&1 != 0 }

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
	Item  T
	Point Point
	Rank  Rank
	Mask  Mask

	key, weight uint64
	left, right *Node[T]
	// These cover the subtree.
	most    Point
	classes Mask
	best    *Node[T]
}

// Tree is a set of nodes. The zero value is empty.
type Tree[T any] struct {
	root    *Node[T]
	inserts uint64
}

// Empty reports whether the tree has no nodes.
func (t *Tree[T]) Empty() bool { return t.root == nil }

// Insert adds a node that is in no tree.
func (t *Tree[T]) Insert(n *Node[T]) {
	n.key = 0
	for _, v := range n.Point {
		n.key = n.key<<8 | uint64(bits.Len64(uint64(max(v, -v))))
	}
	t.inserts++
	n.weight = scramble(t.inserts)
	t.root = t.root.insert(n)
}

// Remove takes out a node that is in this tree.
func (t *Tree[T]) Remove(n *Node[T]) {
	t.root = t.root.remove(n)
	n.left, n.right = nil, nil
}

// Refresh takes note of changed masks.
func (t *Tree[T]) Refresh() { t.root.refresh() }

// Best returns the better of rival, which may be nil, and the best node of the
// given class that is at least least on every axis and that accept agrees to.
func (t *Tree[T]) Best(least *Point, class int, accept func(T) bool, rival *Node[T]) *Node[T] {
	s := search[T]{least: least, class: class, accept: accept, found: rival}
	s.visit(t.root)
	return s.found
}

type search[T any] struct {
	least  *Point
	class  int
	accept func(T) bool
	found  *Node[T]
}

func (s *search[T]) visit(n *Node[T]) {
	if n == nil || !s.beats(n.best) || !n.classes.has(s.class) || !covers(&n.most, s.least) {
		return
	}
	if s.take(n.best) {
		return
	}
	if n != n.best && s.beats(n) {
		s.take(n)
	}
	first, second := n.left, n.right
	if first != nil && second != nil && second.best.Rank.Compare(&first.best.Rank) < 0 {
		first, second = second, first
	}
	s.visit(first)
	s.visit(second)
}

func (s *search[T]) beats(n *Node[T]) bool {
	return s.found == nil || n.Rank.Compare(&s.found.Rank) < 0
}

func (s *search[T]) take(n *Node[T]) bool {
	if !n.Mask.has(s.class) || !covers(&n.Point, s.least) || !s.accept(n.Item) {
		return false
	}
	s.found = n
	return true
}

func covers(p, least *Point) bool {
	for axis := range p {
		if p[axis] < least[axis] {
			return false
		}
	}
	return true
}

func (n *Node[T]) before(m *Node[T]) bool {
	if n.key != m.key {
		return n.key < m.key
	}
	return n.Rank.Compare(&m.Rank) < 0
}

func (n *Node[T]) insert(m *Node[T]) *Node[T] {
	if n == nil || m.weight > n.weight {
		m.left, m.right = n.split(m)
		return m.summarise()
	}
	if m.before(n) {
		n.left = n.left.insert(m)
	} else {
		n.right = n.right.insert(m)
	}
	n.include(m)
	return n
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

func (n *Node[T]) remove(m *Node[T]) *Node[T] {
	switch {
	case n == m:
		return n.left.join(n.right)
	case m.before(n):
		n.left = n.left.remove(m)
	default:
		n.right = n.right.remove(m)
	}
	return n.summarise()
}

func (n *Node[T]) join(after *Node[T]) *Node[T] {
	switch {
	case n == nil:
		return after
	case after == nil:
		return n
	case n.weight > after.weight:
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

func (n *Node[T]) summarise() *Node[T] {
	n.most, n.classes, n.best = n.Point, n.Mask, n
	n.include(n.left)
	n.include(n.right)
	return n
}

func (n *Node[T]) include(below *Node[T]) {
	if below == nil {
		return
	}
	for axis := range n.most {
		n.most[axis] = max(n.most[axis], below.most[axis])
	}
	n.classes[0] |= below.classes[0]
	n.classes[1] |= below.classes[1]
	if below.best.Rank.Compare(&n.best.Rank) < 0 {
		n.best = below.best
	}
}

// scramble is the SplitMix64 finaliser. It gives weights that look random to the
// treap and are the same in every run.
func scramble(x uint64) uint64 {
	x *= 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
