package placement

import (
	"math"
	"math/bits"
	"slices"

	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

// prospect is a cluster's part in the search for one with fewer scarce hosts. All of it
// only spares work: no choice depends on which host is the witness.
type prospect struct {
	// witness is a roomy host with scarce tags. For any task that it fits, the cluster
	// scores at least those.
	witness *entry
	// node is in filed, unless no host takes work.
	node  rangetree.Node[*group]
	filed *prospects
	stale bool
	// order sorts as the cluster's place does.
	order string
}

// prospects holds, ranked by load, those of a zone's clusters whose witnesses have the
// same scarce tags, and whose hosts have the same ones in common.
type prospects struct {
	witnessed, common uint
	rangetree.Tree[*group]
}

// A cluster's point starts with the negated room of its witness, on a host's axes up to
// memoryAxis. So the clusters whose witness is too small are those that pass a bound on
// one of these. Then comes the most that a host of the cluster has free.
const (
	witnessAxes = memoryAxis + 1
	mostAxis    = witnessAxes - gpuAxis
)

// common returns the scarce tags that all hosts have that take work, and every tag if there are none.
func (g *group) common() uint {
	common := ^uint(0)
	for i := range g.shelves {
		if !g.shelves[i].Empty() {
			common &= g.shelves[i].scarce
		}
	}
	return common
}

func (g *group) hasWitness() bool {
	return g.witness != nil && g.witness.shelved && g.witness.shelf == ""
}

func (g *group) witnessCovers(need *rangetree.Point) bool {
	if !g.hasWitness() {
		return false
	}
	for axis := range witnessAxes {
		if g.witness.node.Point[axis] < need[axis] {
			return false
		}
	}
	return true
}

// nominate makes a host that has just been shelved the witness, if it is no worse.
func (g *group) nominate(e *entry) {
	if e.scarce == 0 || e.shelf != "" {
		return
	}
	if w := g.witness; !g.hasWitness() || e.node.Point[cpuAxis] >= w.node.Point[cpuAxis] && e.node.Point[memoryAxis] >= w.node.Point[memoryAxis] {
		g.witness = e
	}
}

func (t *topology) outdate(c *group) {
	if !c.stale {
		c.stale, t.stale = true, append(t.stale, c)
	}
}

// refile brings the prospects up to date.
func (t *topology) refile() {
	for _, c := range t.stale {
		if c.stale = false; c.filed != nil {
			c.filed.Remove(&c.node)
			c.filed = nil
		}
		if common := c.common(); common != ^uint(0) {
			c.file(common)
		}
	}
	t.stale = t.stale[:0]
}

func (g *group) file(common uint) {
	var witnessed uint
	var p rangetree.Point
	if g.hasWitness() {
		witnessed = g.witness.scarce
		for axis := range witnessAxes {
			p[axis] = -g.witness.node.Point[axis]
		}
	}
	for i := range g.shelves {
		for axis := gpuAxis; axis <= memoryAxis && !g.shelves[i].Empty(); axis++ {
			p[mostAxis+axis] = max(p[mostAxis+axis], g.shelves[i].Most()[axis])
		}
	}
	// The bits of floats that are not negative sort as the floats do.
	g.node.Item, g.node.Point, g.node.Rank = g, p, rangetree.Rank{Major: int64(math.Float64bits(g.load)), Name: g.order}
	zone := g.parent.parent
	i := slices.IndexFunc(zone.prospects, func(p *prospects) bool { return p.witnessed == witnessed && p.common == common })
	if i < 0 {
		i, zone.prospects = len(zone.prospects), append(zone.prospects, &prospects{witnessed: witnessed, common: common})
	}
	g.filed = zone.prospects[i]
	g.filed.Insert(&g.node)
}

// hasProspects reports whether the scan goes through whole zones in order of load, for a
// task of which a witness's room tells all.
func (s *scan) hasProspects() bool {
	pins := &s.d.where.pins
	return s.d.planner == api.FirstFit && !s.settings.Topology.PodsFirst && pins[podLevel] == "" && pins[clusterLevel] == "" &&
		s.d.bySize() && s.d.Exclusivity != api.ContextExclusive
}

// lessScarce returns what the rest of a scan would: the host of the first cluster with
// the lowest score, if that is below score.
func (s *scan) lessScarce(score int) (best *entry) {
	s.topology.refile()
	for _, zone := range s.topology.pool.children {
		for score > 0 && s.d.where.pins.admits(zone.place, zoneLevel) {
			e, lower := s.firstBelow(zone, score)
			if e == nil {
				break
			}
			best, score = e, lower
		}
	}
	return best
}

// firstBelow returns the offer of a zone's first cluster that scores less than limit.
func (s *scan) firstBelow(zone *group, limit int) (host *entry, score int) {
	// A search offers only clusters that come before the last that it was granted.
	accept := func(c *group) bool {
		if c.over(s.d) >= 0 {
			return false
		}
		e, own, _ := s.offer(c)
		if e == nil || own >= limit {
			return false
		}
		host, score = e, own
		return true
	}
	var least rangetree.Point
	for axis := range witnessAxes {
		least[axis] = math.MinInt64
	}
	copy(least[witnessAxes:], s.need[gpuAxis:witnessAxes])
	var first *rangetree.Node[*group]
	for _, p := range zone.prospects {
		switch {
		case bits.OnesCount(p.common&^s.asked) >= limit:
		case bits.OnesCount(p.witnessed&^s.asked) < limit:
			first = p.Best(&least, rangetree.AnyClass, accept, first)
		default:
			for axis := range witnessAxes {
				if short := least; s.need[axis] > 0 {
					short[axis] = 1 - s.need[axis]
					first = p.Best(&short, rangetree.AnyClass, accept, first)
				}
			}
		}
	}
	return host, score
}
