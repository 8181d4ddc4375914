package topology

import (
	"cmp"
	"iter"
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// clusters yields the clusters within the task's pins, in the planner's order.
func (s *scan) clusters() iter.Seq[*Group] {
	return func(yield func(*Group) bool) {
		switch pins := s.Where.Pins(); {
		case pins[fleet.Cluster] != "":
			s.walkClusters(s.pinned(fleet.Cluster), yield)
		case pins[fleet.Pod] != "":
			s.walkPods(s.pinned(fleet.Pod), yield)
		case pins[fleet.Zone] != "":
			s.walkZones(s.pinned(fleet.Zone), yield)
		default:
			s.walkZones(s.tree.root.children, yield)
		}
	}
}

func (s *scan) walkZones(zones []*Group, yield func(*Group) bool) {
	for _, zone := range s.inPlannerOrder(zones) {
		var more bool
		if s.tree.settings.PodsFirst {
			more = s.walkPods(zone.children, yield)
		} else {
			more = s.walkClusters(zone.clusters, yield)
		}
		if !more {
			return
		}
	}
}

func (s *scan) walkPods(pods []*Group, yield func(*Group) bool) (more bool) {
	for _, pod := range s.inPlannerOrder(pods) {
		if !s.walkClusters(pod.children, yield) {
			return false
		}
	}
	return true
}

func (s *scan) walkClusters(clusters []*Group, yield func(*Group) bool) (more bool) {
	for _, c := range s.inPlannerOrder(clusters) {
		if !yield(c) {
			return false
		}
	}
	return true
}

// pinned returns the groups that the task's pin at a level names, in order of load.
func (s *scan) pinned(l fleet.Level) []*Group {
	pins := s.Where.Pins()
	groups := slices.Clone(s.tree.byName[l][pins[l]])
	groups = slices.DeleteFunc(groups, func(g *Group) bool { return !pins.Matches(g.location, l) })
	slices.SortFunc(groups, (*Group).compare)
	return groups
}

// inPlannerOrder applies the planner's own order to groups that are in order of load. User-dispersing goes by
// a blend of load and the group's part of the owner's active tasks. User-concentrated puts first the
// zones and pods with most of the owner's tasks.
func (s *scan) inPlannerOrder(groups []*Group) []*Group {
	if s.Planner == api.FirstFit || len(groups) < 2 {
		return groups
	}
	total := s.tree.root.owners.of(s.Owner)
	if total == (TaskCount{}) {
		return groups
	}
	type keyed struct {
		*Group
		key float64
		// pod keeps the clusters of one pod together, where pods tie.
		pod int
	}
	list := make([]keyed, len(groups))
	firstOfPod := map[*Group]int{}
	for i, g := range groups {
		list[i].Group = g
		if s.Planner == api.UserDispersing {
			// The conversions forbid fused multiply-adds, which would vary by machine.
			w := *s.tree.settings.Dispersion
			active := g.owners.of(s.Owner).Active
			list[i].key = float64((1-w)*g.load) + float64(w*float64(active)/float64(max(1, total.Active)))
			continue
		}
		if g.level == fleet.Cluster {
			g = g.parent
		}
		if known := g.owners.of(s.Owner).Known; known > 0 {
			firstOfPod[g] = cmp.Or(firstOfPod[g], i+1)
			list[i].key = -float64(known)
			list[i].pod = firstOfPod[g]
		}
	}
	slices.SortStableFunc(list, func(a, b keyed) int { return cmp.Or(cmp.Compare(a.key, b.key), a.pod-b.pod) })
	sorted := make([]*Group, len(list))
	for i := range list {
		sorted[i] = list[i].Group
	}
	return sorted
}
