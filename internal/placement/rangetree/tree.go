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
	// These cover the subtree. They come first, with the links, so that passing
	// through a node reads few cache lines.
	most    Point
	best    leader[T]
	classes Mask

	left, right, parent *Node[T]
	key, weight         uint64

	Rank  Rank
	Item  T
	Mask  Mask
	Point Point
}

// leader is a node with the numbers of its rank, which settle most comparisons without a look at it.
type leader[T any] struct {
	major, minor int64
	node         *Node[T]
}

func (n *Node[T]) alone() leader[T] { return leader[T]{n.Rank.Major, n.Rank.Minor, n} }

func (a leader[T]) beats(b leader[T]) bool {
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
		key = key<<8 | uint64(m)
	}
	t.inserts++
	n.key, n.weight = key, scramble(t.inserts)
	var parent *Node[T]
	link := &t.root
	for *link != nil && (*link).weight >= n.weight {
		if parent = *link; n.before(parent) {
			link = &parent.left
		} else {
			link = &parent.right
		}
	}
	n.left, n.right = (*link).split(n)
	*link, n.parent = n.summarise(), parent
	// What a subtree covers already, all above it do too.
	for own := n.alone(); parent != nil && parent.widen(&n.Point, n.Mask, own); {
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
			t.ceiling[axis], raised = m, true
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
	parent, heir := n.parent, n.left.join(n.right)
	if heir != nil {
		heir.parent = parent
	}
	switch {
	case parent == nil:
		t.root = heir
	case parent.left == n:
		parent.left = heir
	default:
		parent.right = heir
	}
	// A summary that does not change leaves those above it as they are.
	for p := parent; p != nil && p.measure(); {
		p = p.parent
	}
	for p := parent; p != nil && p.best.node == n; p = p.parent {
		p.elect()
	}
	n.left, n.right, n.parent, n.best.node = nil, nil, nil, nil
}

// Refresh takes note of changed masks.
func (t *Tree[T]) Refresh() { t.root.refresh() }

// Best returns the better of rival, which may be nil, and the best node of the
// given class that is at least least on every axis and that accept, unless nil, agrees to.
func (t *Tree[T]) Best(least *Point, class int, accept func(T) bool, rival *Node[T]) *Node[T] {
	s := search[T]{least: least, class: class}
	if rival != nil {
		s.found = rival.alone()
	}
	s.visit(t.root, nil, accept)
	return s.found.node
}

type search[T any] struct {
	least *Point
	class int
	found leader[T]
}

// visit searches below n. The node refused is known not to do.
func (s *search[T]) visit(n, refused *Node[T], accept func(T) bool) {
	for n != nil && s.beatenBy(n.best) && n.classes.has(s.class) && covers(&n.most, s.least) {
		if n.best.node != refused && s.take(n.best.node, accept) {
			return
		}
		if refused = n.best.node; n != refused && s.beatenBy(n.alone()) {
			s.take(n, accept)
		}
		first, second := n.left, n.right
		if first != nil && second != nil && second.best.beats(first.best) {
			first, second = second, first
		}
		s.visit(first, refused, accept)
		n = second
	}
}

func (s *search[T]) beatenBy(l leader[T]) bool { return s.found.node == nil || l.beats(s.found) }

func (s *search[T]) take(n *Node[T], accept func(T) bool) bool {
	if !covers(&n.Point, s.least) || !n.Mask.has(s.class) || accept != nil && !accept(n.Item) {
		return false
	}
	s.found = n.alone()
	return true
}

func covers(p, least *Point) bool {
	return p[0] >= least[0] && p[1] >= least[1] && p[2] >= least[2] && p[3] >= least[3] &&
		p[4] >= least[4] && p[5] >= least[5] && p[6] >= least[6] && p[7] >= least[7]
}

func (n *Node[T]) before(m *Node[T]) bool {
	if n.key != m.key {
		return n.key < m.key
	}
	return n.alone().beats(m.alone())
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

// summarise makes n the parent of its children, and has it cover them.
func (n *Node[T]) summarise() *Node[T] {
	if n.left != nil {
		n.left.parent = n
	}
	if n.right != nil {
		n.right.parent = n
	}
	n.measure()
	n.elect()
	return n
}

// measure works out most and classes, and reports whether they changed.
func (n *Node[T]) measure() bool {
	left, right, classes := &n.Point, &n.Point, n.Mask
	if c := n.left; c != nil {
		left, classes = &c.most, classes.with(c.classes)
	}
	if c := n.right; c != nil {
		right, classes = &c.most, classes.with(c.classes)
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

func (n *Node[T]) elect() {
	best := n.alone()
	if n.left != nil && n.left.best.beats(best) {
		best = n.left.best
	}
	if n.right != nil && n.right.best.beats(best) {
		best = n.right.best
	}
	n.best = best
}

// widen has n cover one more node, and reports whether that changed anything.
func (n *Node[T]) widen(p *Point, mask Mask, own leader[T]) (changed bool) {
	if classes := n.classes.with(mask); classes != n.classes || !covers(&n.most, p) {
		for axis := range Axes {
			n.most[axis] = max(n.most[axis], p[axis])
		}
		n.classes, changed = classes, true
	}
	if own.beats(n.best) {
		n.best, changed = own, true
	}
	return changed
}

// scramble is the SplitMix64 finaliser. It gives weights that look random to the
// treap and are the same in every run.
func scramble(x uint64) uint64 {
	x *= 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
