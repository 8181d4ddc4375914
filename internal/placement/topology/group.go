package topology

import (
	"slices"
	"sort"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/rangetree"
)

// Group is a zone, a pod or a cluster, or the root above them. Its exported methods are for clusters.
type Group struct {
	level    fleet.Level
	location fleet.Location
	path     string
	parent   *Group
	// children, and for a zone also clusters, are in order of load, then of name.
	children, clusters []*Group
	hosts              int
	// capacity and used sum the hosts in service. used counts what is reserved too.
	capacity, used CPUMemory
	load           float64
	owners         OwnerCounts

	// Only a zone has these.
	clusterIndexes []*clusterIndex

	// Only a cluster has the rest.
	policy  Policy
	members map[*Member]struct{}
	// hostTrees has the hosts that take work.
	hostTrees []hostTree
	clusterEntry
	headroom, lowWater CPUMemory
}

// Path names the group, as in "eu/p1/c2".
func (g *Group) Path() string { return g.path }

// hostTree holds those of a cluster's hosts that have the same scarce tags. It may be empty.
type hostTree struct {
	scarce scarceSet
	rangetree.Tree[*Member]
}

func (g *Group) hostTreeFor(scarce scarceSet) *hostTree {
	for i := range g.hostTrees {
		if g.hostTrees[i].scarce == scarce {
			return &g.hostTrees[i]
		}
	}
	g.hostTrees = append(g.hostTrees, hostTree{scarce: scarce})
	return &g.hostTrees[len(g.hostTrees)-1]
}

// loadOf returns the share that is in use. Without capacity it is 1.
func loadOf(used, capacity float64) float64 {
	if capacity <= 0 {
		return 1
	}
	return max(0, used/capacity)
}

// compareAt orders g against another group as if that had the given load.
func (g *Group) compareAt(other *Group, load float64) int {
	switch {
	case g.load < load:
		return -1
	case g.load > load:
		return 1
	case g == other:
		return 0
	}
	return slices.Compare(g.location[:], other.location[:])
}

func (g *Group) compare(other *Group) int { return g.compareAt(other, other.load) }

// positionIn returns how many groups of a sorted list would come before g at the given load.
func (g *Group) positionIn(list []*Group, load float64) int {
	return sort.Search(len(list), func(i int) bool { return list[i].compareAt(g, load) >= 0 })
}

// editLists calls edit on each sorted list that g belongs in, with its position there.
func (g *Group) editLists(edit func(list []*Group, at int) []*Group) {
	parent := g.parent
	parent.children = edit(parent.children, g.positionIn(parent.children, g.load))
	if g.level == fleet.Cluster {
		zone := parent.parent
		zone.clusters = edit(zone.clusters, g.positionIn(zone.clusters, g.load))
	}
}

func (g *Group) link() {
	g.editLists(func(list []*Group, at int) []*Group { return slices.Insert(list, at, g) })
}

func (g *Group) unlink() {
	g.editLists(func(list []*Group, at int) []*Group { return slices.Delete(list, at, at+1) })
}

// moveToLoad changes a group's load, and shifts only the groups that it passes.
func (g *Group) moveToLoad(load float64) {
	g.editLists(func(list []*Group, at int) []*Group {
		to := g.positionIn(list, load)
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
