// Package topology owns a pool's zones, pods and clusters: their settings, their loads and thresholds,
// and the planners that choose a cluster first and a host in it second (first-fit, user-dispersing and
// user-concentrated). It is pure.
package topology

import (
	"math"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
	"github.com/billet-sched/billet/pkg/api"
)

// Tree keeps zones, pods and clusters in order of load as their hosts change.
type Tree struct {
	settings api.Topology
	policies *Policies
	// orderBy is the index in CPUMemory of the resource whose load orders groups.
	orderBy int
	root    Group
	// byName lists the groups of each level by their own names, which several may share.
	byName [fleet.Levels]map[string][]*Group
	// maxHeadroom is no less than any cluster's headroom.
	maxHeadroom CPUMemory
	// stale lists the clusters whose entries in the cluster indexes are out of date.
	stale []*Group
}

// Member is a host in the tree.
type Member struct {
	host    *fleet.Host
	cluster *Group
	owners  *OwnerCounts
	scarce  scarceSet
	// takesWork means that node is in one of the cluster's host trees. open means that no context holds the host.
	takesWork, open bool
	// capacity and used are what the host adds to its groups.
	capacity, used CPUMemory
	node           rangetree.Node[*Member]
}

// Cluster returns the host's cluster.
func (m *Member) Cluster() *Group { return m.cluster }

// New returns a tree without hosts.
func New(policies *Policies) *Tree {
	settings := policies.settings.Topology
	t := &Tree{settings: settings, policies: policies, orderBy: indexOfResource(settings.OrderBy)}
	t.root.level = -1
	for l := range fleet.Levels {
		t.byName[l] = map[string][]*Group{}
	}
	return t
}

// Add puts a host in its cluster. Update must follow. The caller keeps owners up to date, and
// reports each change to it through CountTasks. If the host's description changes, remove it and add it again.
func (t *Tree) Add(h *fleet.Host, owners *OwnerCounts) *Member {
	at := fleet.LocationOf(h.Spec())
	g := &t.root
	for range fleet.Levels {
		g = t.child(g, at)
		g.hosts++
	}
	if g.members == nil {
		g.policy = t.policies.Of(at)
		g.members = map[*Member]struct{}{}
	}
	hasTag := func(tag string) bool { return slices.Contains(h.Spec().Tags, tag) }
	m := &Member{host: h, cluster: g, owners: owners, scarce: t.scarceIn(hasTag, declaredCapacity(h))}
	m.node.Item = m
	g.members[m] = struct{}{}
	for owner, n := range owners.all() {
		m.CountTasks(owner, n)
	}
	return m
}

// child returns the group beneath parent on the way to a location, and makes it if need be.
func (t *Tree) child(parent *Group, at fleet.Location) *Group {
	l := parent.level + 1
	for _, g := range t.byName[l][at[l]] {
		if g.parent == parent {
			return g
		}
	}
	g := &Group{level: l, path: at.Path(l), parent: parent, load: loadOf(0, 0)}
	copy(g.location[:], at[:l+1])
	g.sortKey = strings.Join(g.location[:], "\x00")
	t.byName[l][at[l]] = append(t.byName[l][at[l]], g)
	g.link()
	return g
}

// Remove takes out a host, and any group that is empty without it.
func (t *Tree) Remove(m *Member) {
	c := m.cluster
	m.unindex()
	t.setLoad(m, CPUMemory{}, CPUMemory{})
	for owner, n := range m.owners.all() {
		m.CountTasks(owner, TaskCount{-n.Active, -n.Known})
	}
	delete(c.members, m)
	if c.witness == m {
		c.witness = nil
	}
	for g := c; g.parent != nil; g = g.parent {
		g.hosts--
		if g.hosts == 0 {
			t.removeGroup(g)
		}
	}
	if c.hosts == 0 {
		t.reindexClusters() // No index may keep the cluster.
	}
}

func (t *Tree) removeGroup(g *Group) {
	g.unlink()
	byName, name := t.byName[g.level], g.location[g.level]
	byName[name] = slices.DeleteFunc(byName[name], func(other *Group) bool { return other == g })
	if len(byName[name]) == 0 {
		delete(byName, name)
	}
}

// HostState is what the caller's own index has worked out about a host.
type HostState struct {
	TakesWork bool
	// Room is fleet.Host.Room, and Classes the classes that a Request may name.
	Room    rangetree.Point
	Classes rangetree.Mask
	// LastPlaced is the number of the last placement on the host.
	LastPlaced int64
}

// Update takes note of any change to a host but that of its description.
func (t *Tree) Update(m *Member, state HostState) {
	m.unindex()
	h := m.host
	var capacity, used CPUMemory
	if inService := !h.Lost && !h.Draining && !h.Spec().Disabled && len(h.Spec().Serves) == 0; inService {
		capacity = CPUMemoryOf(h.Capacity())
		used = CPUMemoryOf(h.Used().Plus(h.Reserved))
	}
	t.setLoad(m, capacity, used)
	if !state.TakesWork {
		return
	}

	m.takesWork = true
	m.open = h.Hold().Context == ""
	m.node.Point = state.Room
	m.node.Mask = state.Classes
	m.node.Rank = rangetree.Rank{Name: h.ID()}
	switch t.settings.HostOrder {
	case api.InTurn, api.FewestOwn:
		m.node.Rank.Major = state.LastPlaced
	case api.MostFree:
		m.node.Rank.Major = rankOf(loadOf(used[t.orderBy], capacity[t.orderBy]))
	case api.ByID:
	}
	m.cluster.hostTreeFor(m.scarce).Insert(&m.node)
	m.cluster.offerWitness(m)
}

// rankOf relies on the bits of floats that are not negative sorting as the floats do.
func rankOf(load float64) int64 { return int64(math.Float64bits(load)) }

func (m *Member) unindex() {
	if m.takesWork {
		m.takesWork = false
		m.cluster.hostTreeFor(m.scarce).Remove(&m.node)
	}
}

// setLoad sets what a host adds to its groups. A disabled group is no part of those above it.
func (t *Tree) setLoad(m *Member, capacity, used CPUMemory) {
	c := m.cluster
	t.markStale(c)
	for g := c; g.parent != nil; g = g.parent {
		for i := range capacity {
			g.capacity[i] += capacity[i] - m.capacity[i]
			g.used[i] += used[i] - m.used[i]
		}
		if load := loadOf(g.used[t.orderBy], g.capacity[t.orderBy]); load != g.load {
			g.moveToLoad(load)
		}
		if c.policy.disabled[g.level] {
			break
		}
	}
	m.capacity, m.used = capacity, used
	for i, limit := range c.Limit() {
		c.headroom[i] = limit - c.used[i]
		c.lowWater[i] = min(c.lowWater[i], c.headroom[i])
		t.maxHeadroom[i] = max(t.maxHeadroom[i], c.headroom[i])
	}
}

// CountTasks adds to an owner's counts in the host's cluster and everything above it.
func (m *Member) CountTasks(owner string, n TaskCount) {
	for g := m.cluster; g != nil; g = g.parent {
		g.owners.Add(owner, n)
	}
}

// SetClasses changes a host's classes. RefreshClasses must follow before a request names one.
func (m *Member) SetClasses(classes rangetree.Mask) { m.node.Mask = classes }

// RefreshClasses takes note of the calls to SetClasses.
func (t *Tree) RefreshClasses() {
	for _, zone := range t.root.children {
		for _, c := range zone.clusters {
			for i := range c.hostTrees {
				c.hostTrees[i].Refresh()
			}
		}
	}
}
