package placement

import (
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

// topology keeps zones, pods and clusters in order of load as hosts change. An index
// builds it when a planner first needs it.
type topology struct {
	// by is the measure that orders groups.
	by    int
	pool  group
	named [levels]map[string][]*group
	// most is no less than any cluster's headroom.
	most measures
	// stale lists the clusters whose prospects are out of date.
	stale []*group
}

// measures holds cpu and memory. Floats cannot overflow, and are exact up to 2^53.
type measures [2]float64

var measured = [...]string{api.CPU, api.Memory}

func measure(a fleet.Amounts) measures { return measures{float64(a.CPU), float64(a.Memory)} }

// group is a zone, a pod or a cluster, or the pool above them.
type group struct {
	level  level
	place  place
	path   string
	parent *group
	// children, and for a zone also clusters, are in order of load, then of name.
	children, clusters []*group
	hosts              int
	// used counts what is reserved too. Both sums are over the hosts in service.
	capacity, used measures
	load           float64
	owners         tenants

	// prospects is a zone's.
	prospects []*prospects

	// The rest is a cluster's.
	policy  policy
	members map[*entry]struct{}
	// shelves has the hosts that take work.
	shelves []shelf
	prospect
	// headroom is the most that a task may ask of the cluster, and can be negative. low
	// is the least that it has been since the backlog last found nothing for the cluster.
	headroom, low measures
}

// shelf holds those of a cluster's hosts that have the same scarce tags. It may be empty.
type shelf struct {
	scarce uint
	rangetree.Tree[*entry]
}

func (g *group) shelfFor(scarce uint) *shelf {
	for i := range g.shelves {
		if g.shelves[i].scarce == scarce {
			return &g.shelves[i]
		}
	}
	g.shelves = append(g.shelves, shelf{scarce: scarce})
	return &g.shelves[len(g.shelves)-1]
}

// member is a host's part in the topology.
type member struct {
	cluster *group
	// local is in a shelf of the cluster while the host takes work.
	local          rangetree.Node[*entry]
	scarce         uint
	capacity, used measures
}

func (x *Index) needTopology() *topology {
	if x.topology == nil {
		x.topology = &topology{by: slices.Index(measured[:], x.settings.Topology.OrderBy), pool: group{level: -1}}
		for l := range levels {
			x.topology.named[l] = map[string][]*group{}
		}
		for _, h := range x.Hosts() {
			e := x.entries[h]
			x.join(e)
			x.weigh(e)
		}
	}
	return x.topology
}

// join files a host under its cluster, without its load.
func (x *Index) join(e *entry) {
	t, h, at := x.topology, e.node.Item, placeOf(e.spec)
	g := &t.pool
	for l := range levels {
		g = t.child(g, at)
		if g.hosts++; l == clusterLevel && g.members == nil {
			g.policy, g.members = x.policyOf(at), map[*entry]struct{}{}
		}
	}
	e.member = member{cluster: g, local: rangetree.Node[*entry]{Item: e}, scarce: x.scarceIn(e.spec.Tags, h.Capacity())}
	g.members[e] = struct{}{}
	for owner, n := range e.owners.all() {
		g.house(owner, n)
	}
}

func (t *topology) child(parent *group, at place) *group {
	l := parent.level + 1
	for _, g := range t.named[l][at[l]] {
		if g.parent == parent {
			return g
		}
	}
	g := &group{level: l, path: at.path(l), parent: parent, load: share(0, 0)}
	copy(g.place[:], at[:l+1])
	g.order = strings.Join(g.place[:], "\x00")
	t.named[l][at[l]] = append(t.named[l][at[l]], g)
	g.enlist()
	return g
}

// leave undoes join, for a host that is on no shelf.
func (t *topology) leave(e *entry) {
	t.adjust(e, measures{}, measures{})
	for owner, n := range e.owners.all() {
		e.cluster.house(owner, tenancy{-n.active, -n.ever})
	}
	if delete(e.cluster.members, e); e.cluster.witness == e {
		e.cluster.witness = nil
	}
	for g := e.cluster; g.parent != nil; g = g.parent {
		if g.hosts--; g.hosts == 0 {
			g.delist()
			named, name := t.named[g.level], g.place[g.level]
			if named[name] = slices.DeleteFunc(named[name], func(other *group) bool { return other == g }); len(named[name]) == 0 {
				delete(named, name)
			}
		}
	}
	if e.cluster.hosts == 0 {
		t.refile() // Nothing may go on holding the cluster.
	}
}

// weigh brings a host's groups up to date with it, and shelves it if it takes work.
func (x *Index) weigh(e *entry) {
	t, h := x.topology, e.node.Item
	var capacity, used measures
	if !h.Lost && !h.Draining && !e.spec.Disabled && len(e.spec.Serves) == 0 {
		capacity, used = measure(h.Capacity()), measure(h.Used().Plus(h.Reserved))
	}
	if t.adjust(e, capacity, used); !e.shelved {
		return
	}
	e.local.Point, e.local.Mask, e.local.Rank = e.node.Point, e.node.Mask, rangetree.Rank{Name: h.ID()}
	switch x.settings.Topology.HostOrder {
	case api.InTurn, api.FewestOwn:
		e.local.Rank.Major = e.lastPlaced
	case api.MostFree:
		// The bits of floats that are not negative sort as the floats do.
		e.local.Rank.Major = int64(math.Float64bits(share(used[t.by], capacity[t.by])))
	case api.ByID:
	}
	e.cluster.shelfFor(e.scarce).Insert(&e.local)
	e.cluster.nominate(e)
}

// share takes a group without capacity as full.
func share(used, capacity float64) float64 {
	if capacity <= 0 {
		return 1
	}
	return max(0, used/capacity)
}

// adjust sets what a host adds to its groups. A disabled group is no part of those above it.
func (t *topology) adjust(e *entry, capacity, used measures) {
	c := e.cluster
	t.outdate(c)
	for g := c; g.parent != nil; g = g.parent {
		for i := range measured {
			g.capacity[i] += capacity[i] - e.capacity[i]
			g.used[i] += used[i] - e.used[i]
		}
		if load := share(g.used[t.by], g.capacity[t.by]); load != g.load {
			g.reload(load)
		}
		if c.policy.disabled[g.level] {
			break
		}
	}
	e.capacity, e.used = capacity, used
	for i, limit := range c.limit() {
		c.headroom[i] = limit - c.used[i]
		c.low[i], t.most[i] = min(c.low[i], c.headroom[i]), max(t.most[i], c.headroom[i])
	}
}

// tighten makes most exact.
func (t *topology) tighten() {
	t.most = measures{math.Inf(-1), math.Inf(-1)}
	for _, zone := range t.pool.children {
		for _, c := range zone.clusters {
			t.most = measures{max(t.most[0], c.headroom[0]), max(t.most[1], c.headroom[1])}
		}
	}
}

// standing is what groups are ordered by.
type standing struct {
	load  float64
	place *place
}

func (g *group) compareTo(s *standing) int {
	switch {
	case g.load < s.load:
		return -1
	case g.load > s.load:
		return 1
	case &g.place == s.place:
		return 0
	}
	return slices.Compare(g.place[:], s.place[:])
}

func (g *group) compare(o *group) int { return g.compareTo(&standing{o.load, &o.place}) }

// placeIn returns how many groups of a list come before s.
func placeIn(list []*group, s *standing) int {
	return sort.Search(len(list), func(i int) bool { return list[i].compareTo(s) >= 0 })
}

func (g *group) eachList(change func(list []*group, at int) []*group) {
	edit := func(list *[]*group) { *list = change(*list, placeIn(*list, &standing{g.load, &g.place})) }
	if edit(&g.parent.children); g.level == clusterLevel {
		edit(&g.parent.parent.clusters)
	}
}

func (g *group) enlist() {
	g.eachList(func(list []*group, at int) []*group { return slices.Insert(list, at, g) })
}

func (g *group) delist() {
	g.eachList(func(list []*group, at int) []*group { return slices.Delete(list, at, at+1) })
}

// reload changes a group's load, and shifts only the groups that it passes.
func (g *group) reload(load float64) {
	moved := &standing{load, &g.place}
	g.eachList(func(list []*group, at int) []*group {
		to := placeIn(list, moved)
		if to > at {
			to--
			copy(list[at:to], list[at+1:])
		} else {
			copy(list[to+1:], list[to:at])
		}
		list[to] = g
		return list
	})
	g.load = load
}

// house adds to an owner's counts in a cluster and everything above it.
func (g *group) house(owner string, n tenancy) {
	for ; g != nil; g = g.parent {
		g.owners.add(owner, n)
	}
}

func (g *group) thresholds() measures {
	return measures{g.policy.thresholds.CPU, g.policy.thresholds.Memory}
}

// limit returns how much of a cluster may be in use. Thresholds count in millionths,
// so that 0.29 of 100 is 29 although the nearest float is less.
func (g *group) limit() (m measures) {
	for i, threshold := range g.thresholds() {
		m[i] = math.Floor(g.capacity[i] * math.Round(threshold*1e6) / 1e6)
	}
	return m
}

// over returns the first measure in which d would take a cluster past its threshold, or -1.
func (g *group) over(d *Demand) int { return d.exceeds(g.headroom) }

func (d *Demand) exceeds(headroom measures) int {
	if d.bound {
		for i, need := range measure(d.Need) {
			if need > headroom[i] {
				return i
			}
		}
	}
	return -1
}
