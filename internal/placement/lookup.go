package placement

import (
	"iter"

	"github.com/billet-sched/billet/internal/placement/constraint"
	"github.com/billet-sched/billet/internal/placement/rangetree"
)

const (
	// narrowLimit is the number of hosts up to which looking at each beats a search.
	narrowLimit = 32
	// maxLookups and maxWithClass bound the cache. At either, it starts afresh.
	maxLookups   = 1 << 16
	maxWithClass = 1 << 10
)

// lookup is how the index finds the hosts that one constraint allows.
//
// A narrow lookup goes through the few hosts that satisfy its rarest clause. Any other has a class,
// marked on every host that it allows, so that a search of a tree skips subtrees without one.
// Lookups share classes when there are many, which costs time and never changes an answer.
type lookup struct {
	where    *constraint.Constraint
	rarest   constraint.Clause
	narrow   bool
	hasClass bool
	class    int
}

func (x *Index) lookupFor(c *constraint.Constraint) *lookup {
	if c == nil {
		return &x.allHosts
	}
	l := x.lookups[c.Key()]
	if l == nil {
		if len(x.lookups) >= maxLookups || len(x.withClass) >= maxWithClass {
			x.dropLookups()
		}
		l = &lookup{where: c, rarest: x.rarestClause(c)}
		x.lookups[c.Key()] = l
	}
	// Hosts may have joined since the lookup was made.
	l.narrow = x.countHosts(l.rarest) <= narrowLimit
	if !l.narrow && !l.hasClass {
		x.assignClass(l)
	}
	return l
}

// rarestClause returns the clause that the fewest hosts satisfy.
func (x *Index) rarestClause(c *constraint.Constraint) (rarest constraint.Clause) {
	for _, clause := range c.Clauses() {
		if rarest == nil || x.countHosts(clause) <= x.countHosts(rarest) {
			rarest = clause
		}
	}
	return rarest
}

func (x *Index) countHosts(clause constraint.Clause) int {
	n := 0
	for _, a := range clause {
		n += len(x.byAttribute[a])
	}
	return n
}

// candidates yields, in no particular order, every host that a lookup's constraint may allow.
func (x *Index) candidates(l *lookup) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for _, a := range l.rarest {
			for e := range x.byAttribute[a] {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// assignClass is the one time that a constraint costs a look at many hosts.
func (x *Index) assignClass(l *lookup) {
	l.hasClass = true
	l.class = len(x.withClass) % rangetree.MaskBits
	x.withClass = append(x.withClass, l)
	for e := range x.candidates(l) {
		if l.where.Allows(e.spec) {
			e.node.Mask.Set(l.class)
			x.copyClassesToTopology(e)
		}
	}
	x.open.Refresh()
	for _, tree := range x.held {
		tree.Refresh()
	}
	if x.topology != nil {
		x.topology.RefreshClasses()
	}
}

// dropLookups leaves stale classes in the trees' summaries. The next assignClass
// refreshes them, and no search by class comes before that.
func (x *Index) dropLookups() {
	clear(x.lookups)
	x.withClass = nil
	for _, e := range x.entries {
		e.node.Mask = rangetree.Mask{}
		x.copyClassesToTopology(e)
	}
}

func (x *Index) copyClassesToTopology(e *entry) {
	if x.topology != nil {
		e.member.SetClasses(e.node.Mask)
	}
}

// indexAttributes reads the description of a host that is in no tree.
func (x *Index) indexAttributes(e *entry) {
	x.unindexAttributes(e)
	e.attributes = constraint.AttributesOf(e.spec)
	for _, a := range e.attributes {
		addToSet(x.byAttribute, a, e)
	}
	e.node.Mask = rangetree.Mask{}
	for _, l := range x.withClass {
		if l.where.Allows(e.spec) {
			e.node.Mask.Set(l.class)
		}
	}
}

func (x *Index) unindexAttributes(e *entry) {
	for _, a := range e.attributes {
		removeFromSet(x.byAttribute, a, e)
	}
}

// addToSet and removeFromSet keep a map of sets, none of which is empty.
func addToSet[K, V comparable](sets map[K]map[V]struct{}, key K, value V) {
	if sets[key] == nil {
		sets[key] = map[V]struct{}{}
	}
	sets[key][value] = struct{}{}
}

func removeFromSet[K, V comparable](sets map[K]map[V]struct{}, key K, value V) {
	delete(sets[key], value)
	if len(sets[key]) == 0 {
		delete(sets, key)
	}
}
