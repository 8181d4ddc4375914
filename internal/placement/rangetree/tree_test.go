package rangetree

import (
	"math/rand/v2"
	"strconv"
	"testing"
)

// Half the items have only the first axis and half only the second, which is the
// case that per-axis maxima over an arbitrary order cannot prune.
func TestComplementaryItemsAreKeptApart(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	var tree Tree[int]
	for i := range 10_000 {
		n := &Node[int]{Item: i, Rank: Rank{Minor: int64(i)}}
		n.Point[i%2] = 1 + r.Int64N(1000)
		tree.Insert(n)
	}
	mixed := 0
	var walk func(*Node[int])
	walk = func(n *Node[int]) {
		if n != nil && covers(&n.most, &Point{1, 1}) {
			mixed++
			walk(n.left)
			walk(n.right)
		}
	}
	if walk(tree.root); mixed > 40 {
		t.Errorf("a search for both axes would enter %d subtrees", mixed)
	}
	all := func(int) bool { return true }
	if n := tree.Best(&Point{1, 1}, AnyClass, all, nil); n != nil {
		t.Errorf("found item %d", n.Item)
	}
	if n := tree.Best(&Point{0, 1}, AnyClass, all, nil); n.Item != 1 {
		t.Errorf("found item %d, want 1", n.Item)
	}
}

// Updates stop early, so a summary could stay too wide, which no search's answer would show.
func TestSummariesStayExact(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	var tree Tree[int]
	nodes := make([]*Node[int], 60)
	var check func(n, parent *Node[int])
	check = func(n, parent *Node[int]) {
		if n == nil {
			return
		}
		check(n.left, n)
		check(n.right, n)
		if before := *n; n.parent != parent || *n.summarise() != before {
			t.Fatalf("item %d has a wrong summary or parent", n.Item)
		}
	}
	for step := range 3000 {
		if step > 1000 {
			tree.Expect(&Point{int64(step / 300)})
		}
		if i := r.IntN(len(nodes)); nodes[i] != nil {
			tree.Remove(nodes[i])
			nodes[i] = nil
		} else {
			nodes[i] = &Node[int]{Item: i, Point: Point{r.Int64N(9), r.Int64N(99)}, Rank: Rank{r.Int64N(3), r.Int64N(3), strconv.Itoa(i)}}
			nodes[i].Mask.Set(r.IntN(MaskBits))
			tree.Insert(nodes[i])
		}
		check(tree.root, nil)
	}
}
