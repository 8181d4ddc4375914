package placement

import (
	"iter"

	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// narrowLimit is the number of hosts up to which looking at each beats a search.
	narrowLimit = 32
	// maxViews and maxClassedViews bound the cache. At either, it starts afresh.
	maxViews        = 1 << 16
	maxClassedViews = 1 << 10
)

// view is how the index finds the hosts that one constraint allows.
//
// A narrow view goes through the few hosts that have a feature of its anchor.
// Any other has a class, marked on every host that it allows, so that a search
// skips subtrees without one. Views share classes when there are many, which
// costs time and never changes an answer.
type view struct {
	where *constraint
	// anchor is the constraint's clause that the fewest hosts satisfied.
	anchor  []feature
	narrow  bool
	classed bool
	class   int
}

var viewOfAll = &view{where: anywhere, anchor: []feature{{kind: anyFeature}}, class: rangetree.AnyClass}

func (x *Index) viewOf(c *constraint) *view {
	if c == anywhere {
		return viewOfAll
	}
	v := x.views[c.key]
	if v == nil {
		if len(x.views) >= maxViews || len(x.classes) >= maxClassedViews {
			x.dropViews()
		}
		v = &view{where: c, anchor: x.anchorOf(c)}
		x.views[c.key] = v
	}
	// Hosts may have joined since the view was made.
	if v.narrow = x.count(v.anchor) <= narrowLimit; !v.narrow && !v.classed {
		x.classify(v)
	}
	return v
}

func (x *Index) anchorOf(c *constraint) []feature {
	var anchor []feature
	for _, clause := range c.clauses() {
		if anchor == nil || x.count(clause) <= x.count(anchor) {
			anchor = clause
		}
	}
	return anchor
}

func (x *Index) count(clause []feature) int {
	n := 0
	for _, f := range clause {
		n += len(x.having[f])
	}
	return n
}

// candidates yields, in no particular order, every host that v may allow.
func (x *Index) candidates(v *view) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, f := range v.anchor {
			for e := range x.having[f] {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// classify is the one time that a constraint costs a look at many hosts.
func (x *Index) classify(v *view) {
	v.class, v.classed = len(x.classes)%rangetree.MaskBits, true
	x.classes = append(x.classes, v)
	for e := range x.candidates(v) {
		if v.where.allows(e.spec) {
			e.node.Mask.Set(v.class)
			e.local.Mask = e.node.Mask
		}
	}
	x.open.Refresh()
	for _, tree := range x.trees {
		tree.Refresh()
	}
	if x.topology != nil {
		for _, zone := range x.topology.pool.children {
			for _, c := range zone.clusters {
				for i := range c.shelves {
					c.shelves[i].Refresh()
				}
			}
		}
	}
}

// dropViews leaves stale classes in the trees' summaries. The next classify
// refreshes them, and no search by class comes before that.
func (x *Index) dropViews() {
	clear(x.views)
	x.classes = nil
	for _, e := range x.entries {
		e.node.Mask, e.local.Mask = rangetree.Mask{}, rangetree.Mask{}
	}
}

func (x *Index) unlist(e *entry) {
	for _, f := range e.features {
		if delete(x.having[f], e); len(x.having[f]) == 0 {
			delete(x.having, f)
		}
	}
}

// describe files a host, which is in no tree, under a new description.
func (x *Index) describe(e *entry, spec *api.Host) {
	x.unlist(e)
	e.spec, e.features, e.node.Mask = spec, featuresOf(spec), rangetree.Mask{}
	for _, f := range e.features {
		if x.having[f] == nil {
			x.having[f] = map[*entry]struct{}{}
		}
		x.having[f][e] = struct{}{}
	}
	for _, v := range x.classes {
		if v.where.allows(spec) {
			e.node.Mask.Set(v.class)
		}
	}
}
