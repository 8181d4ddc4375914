package placement

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	// maxPassed is how many of the clusters that a placement passed over it names.
	maxPassed = 3
	// After doubtAfter clusters in vain, a scan checks that any host fits at all.
	doubtAfter = 4
)

// scan is one placement by first-fit, user-dispersing or user-concentrated.
type scan struct {
	*Index
	// free is d without its regard for thresholds, and need what it asks of a shelf.
	d    *Demand
	free Demand
	need rangetree.Point
	view *view
	// asked has the scarce tags that the task needs.
	asked uint
	// few has, for a narrow view, the only hosts worth a look.
	few map[*group][]*entry
}

func (x *Index) newScan(d *Demand) scan {
	x.needTopology()
	s := scan{Index: x, d: d, free: *d, view: x.viewOf(d.where), asked: x.scarceIn(d.where.tags, d.Need)}
	s.free.bound = false
	// A host that the task's context holds need not be empty.
	s.need = needOf(d, d.Exclusivity == api.Exclusive || d.needsEmpty() && x.trees[d.Context] == nil)
	if s.view.narrow {
		s.few = map[*group][]*entry{}
		for e := range x.candidates(s.view) {
			s.few[e.cluster] = append(s.few[e.cluster], e)
		}
	}
	return s
}

// byTopology takes the first cluster, in the planner's order, among those whose
// fitting hosts have the fewest scarce tags that the task does not ask for.
func (x *Index) byTopology(d *Demand) (*fleet.Host, Why) {
	if d.exceeds(x.needTopology().most) >= 0 {
		return nil, Why{}
	}
	s := x.newScan(d)
	var best *entry
	var passed []activity.Exclusion
	bestScore, ahead, tried := 0, 0, 0
	for c := range s.clusters() {
		named := len(passed) < maxPassed
		if tried++; tried == doubtAfter+1 && best == nil && x.leastTasks(&s.free) == nil {
			return nil, Why{}
		}
		if !named && best != nil && s.hasProspects() {
			if e := s.lessScarce(bestScore); e != nil {
				best, ahead = e, len(passed)
			}
			break
		}
		if !named && (c.over(d) >= 0 || best != nil && s.scoresAtLeast(c, bestScore)) {
			continue
		}
		e, score, code := s.offer(c)
		if e != nil && (best == nil || score < bestScore) {
			if best, bestScore, ahead = e, score, len(passed); score == 0 {
				break
			}
		}
		if named {
			passed = append(slices.Grow(passed, maxPassed-len(passed)), activity.Exclusion{Level: levelNames[clusterLevel], Name: c.path, Code: code})
		}
	}
	if best == nil {
		if tried > doubtAfter {
			x.topology.tighten()
		}
		return nil, Why{}
	}
	return best.node.Item, s.why(best, passed[:ahead])
}

// offer returns a cluster's host for the task, if it has one, with the cluster's score,
// and the code under which the cluster would be passed over.
func (s *scan) offer(c *group) (*entry, int, activity.Code) {
	if code, _ := s.barrierAt(c); code != "" {
		return nil, 0, code
	}
	e, score := s.bestIn(c)
	if e == nil {
		return nil, 0, activity.NoRoom
	}
	if i := c.over(s.d); i >= 0 {
		return nil, 0, c.overCode(s.d, i)
	}
	return e, score, activity.ScarceHosts
}

// scoresAtLeast reports true only if a cluster cannot score less. It searches nothing,
// since scarce clusters stay the least loaded and so head every scan.
func (s *scan) scoresAtLeast(c *group, score int) bool {
	if bits.OnesCount(c.common()&^s.asked) >= score {
		return true
	}
	w := c.witness
	return w != nil && w.shelved && bits.OnesCount(w.scarce&^s.asked) >= score && s.fits(w)
}

func (s *scan) fits(e *entry) bool {
	return Fits(e.node.Item, &s.free)
}

// clusters yields those within the task's pins, in the planner's order.
func (s *scan) clusters() iter.Seq[*group] {
	return func(yield func(*group) bool) {
		each := func(clusters []*group) bool {
			return !slices.ContainsFunc(s.reorder(clusters), func(c *group) bool { return !yield(c) })
		}
		eachPod := func(pods []*group) bool {
			return !slices.ContainsFunc(s.reorder(pods), func(pod *group) bool { return !each(pod.children) })
		}
		switch pins := s.d.where.pins; {
		case pins[clusterLevel] != "":
			each(s.pinned(clusterLevel))
		case pins[podLevel] != "":
			eachPod(s.pinned(podLevel))
		default:
			zones := s.topology.pool.children
			if pins[zoneLevel] != "" {
				zones = s.pinned(zoneLevel)
			}
			for _, zone := range s.reorder(zones) {
				if podsFirst := s.settings.Topology.PodsFirst; podsFirst && !eachPod(zone.children) || !podsFirst && !each(zone.clusters) {
					return
				}
			}
		}
	}
}

// pinned returns the groups that a pin names, in order of load.
func (s *scan) pinned(l level) []*group {
	pins := s.d.where.pins
	groups := slices.DeleteFunc(slices.Clone(s.topology.named[l][pins[l]]), func(g *group) bool { return !pins.admits(g.place, l) })
	slices.SortFunc(groups, (*group).compare)
	return groups
}

// reorder applies the planner's own order to groups that are in order of load.
func (s *scan) reorder(groups []*group) []*group {
	owner := s.d.Owner
	all := s.topology.pool.owners.of(owner)
	if s.d.planner == api.FirstFit || len(groups) < 2 || all == (tenancy{}) {
		return groups
	}
	type keyed struct {
		*group
		key float64
		// pod keeps the clusters of one pod together, where pods tie.
		pod int
	}
	list, firstOf := make([]keyed, len(groups)), map[*group]int{}
	for i, g := range groups {
		list[i].group = g
		if s.d.planner == api.UserDispersing {
			// The conversions forbid fused multiply-adds, which would vary by machine.
			w := *s.settings.Topology.Dispersion
			list[i].key = float64((1-w)*g.load) + float64(w*float64(g.owners.of(owner).active)/float64(max(1, all.active)))
			continue
		}
		if g.level == clusterLevel {
			g = g.parent
		}
		if ever := g.owners.of(owner).ever; ever > 0 {
			firstOf[g] = cmp.Or(firstOf[g], i+1)
			list[i].key, list[i].pod = -float64(ever), firstOf[g]
		}
	}
	slices.SortStableFunc(list, func(a, b keyed) int { return cmp.Or(cmp.Compare(a.key, b.key), a.pod-b.pod) })
	groups = make([]*group, len(list))
	for i := range list {
		groups[i] = list[i].group
	}
	return groups
}

// barrierAt returns the code by which a cluster, its pod or its zone is avoided or disabled, and which.
func (s *scan) barrierAt(c *group) (activity.Code, level) {
	for l := range levels {
		if slices.Contains(s.d.where.avoid[l], c.place[l]) {
			return avoidedCodes[l], l
		}
		if c.policy.disabled[l] && !s.d.bypass {
			return disabledCodes[l], l
		}
	}
	return "", 0
}

// bestIn returns the host that a cluster offers, whatever its threshold, and how many
// scarce tags that the task does not ask for are among all that could take it.
func (s *scan) bestIn(c *group) (best *entry, score int) {
	var scarce uint
	consider := func(e *entry) {
		if e.scarce&^s.asked != 0 && !c.witnessCovers(&s.need) {
			c.witness = e
			s.topology.outdate(c)
		}
		if scarce |= e.scarce &^ s.asked; best == nil || s.compareHosts(e, best) < 0 {
			best = e
		}
	}
	switch {
	case s.view.narrow:
		for _, e := range s.few[c] {
			if e.shelved && s.fits(e) {
				consider(e)
			}
		}
	case s.settings.Topology.HostOrder == api.FewestOwn:
		for e := range c.members {
			if e.shelved && s.fits(e) {
				consider(e)
			}
		}
	default:
		for i := range c.shelves {
			if n := firstFitting(&c.shelves[i].Tree, &s.need, s.view.class, s.fits); n != nil {
				consider(n.Item)
			}
		}
	}
	return best, bits.OnesCount(scarce)
}

func (s *scan) compareHosts(a, b *entry) int {
	own := 0
	if s.settings.Topology.HostOrder == api.FewestOwn {
		own = a.owners.of(s.d.Owner).active - b.owners.of(s.d.Owner).active
	}
	return cmp.Or(bits.OnesCount(a.scarce&^s.asked)-bits.OnesCount(b.scarce&^s.asked), own, (*rangetree.Rank).Compare(&a.local.Rank, &b.local.Rank))
}

func (s *scan) why(e *entry, passed []activity.Exclusion) Why {
	c := e.cluster
	why := Why{Code: activity.LeastLoaded, Cluster: &ClusterChoice{
		Name: c.path, By: measured[s.topology.by], Load: c.load, Order: s.settings.Topology.HostOrder, Passed: passed,
	}}
	switch s.d.planner { //nolint:exhaustive // The rest is first-fit.
	case api.UserDispersing:
		why.Code, why.Tasks = activity.Dispersed, c.owners.of(s.d.Owner).active
	case api.UserConcentrated:
		why.Code, why.Tasks = activity.Concentrated, c.parent.owners.of(s.d.Owner).ever
	}
	return why
}
