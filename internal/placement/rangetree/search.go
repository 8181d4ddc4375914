package rangetree

// Best returns the lowest-ranked node that has the class, is no less than least on any axis, and passes
// accept. If incumbent ranks lower, it returns that. The incumbent may be nil.
func (t *Tree[T]) Best(least *Point, class int, accept func(T) bool, incumbent *Node[T]) *Node[T] {
	s := search[T]{least: least, class: class}
	if incumbent != nil {
		s.found = incumbent.ranked()
	}
	s.visit(t.root, nil, accept)
	return s.found.node
}

type search[T any] struct {
	least *Point
	class int
	found ranked[T]
}

// visit searches the subtree of n. It skips refused, which has been tried already.
func (s *search[T]) visit(n, refused *Node[T], accept func(T) bool) {
	for n != nil && s.beatenBy(n.best) && n.classes.has(s.class) && covers(&n.most, s.least) {
		if n.best.node != refused && s.take(n.best.node, accept) {
			return
		}
		refused = n.best.node
		if n != refused && s.beatenBy(n.ranked()) {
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

func (s *search[T]) beatenBy(l ranked[T]) bool { return s.found.node == nil || l.beats(s.found) }

func (s *search[T]) take(n *Node[T], accept func(T) bool) bool {
	if !covers(&n.Point, s.least) || !n.Mask.has(s.class) || !accept(n.Item) {
		return false
	}
	s.found = n.ranked()
	return true
}

func covers(p, least *Point) bool {
	return p[0] >= least[0] && p[1] >= least[1] && p[2] >= least[2] && p[3] >= least[3] && p[4] >= least[4] &&
		p[5] >= least[5] && p[6] >= least[6] && p[7] >= least[7] && p[8] >= least[8] && p[9] >= least[9]
}
