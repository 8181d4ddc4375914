package bench

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// cluster is what the settings come to for the hosts of one cluster, and their sums.
type cluster struct {
	thresholds, overcommit map[string]float64
	closed                 bool
	capacity, used         api.Resources
}

// clusterOf applies the groups that cover h, from the widest to the narrowest.
func clusterOf(h *api.Host, s api.Settings) *cluster {
	c := &cluster{thresholds: map[string]float64{}, overcommit: map[string]float64{}, capacity: api.Resources{}, used: api.Resources{}}
	depth := func(g api.Group) int {
		switch {
		case g.Cluster != "":
			return 2
		case g.Pod != "":
			return 1
		}
		return 0
	}
	groups := append([]api.Group{{Thresholds: &s.Topology.Thresholds, Overcommit: &s.Overcommit}}, s.Groups...)
	slices.SortStableFunc(groups, func(a, b api.Group) int { return depth(a) - depth(b) })
	for _, g := range groups {
		if g.Matches(h) {
			c.closed = c.closed || g.Disabled && !slices.Contains(s.Administrators, clientName)
			override(c.thresholds, g.Thresholds)
			override(c.overcommit, g.Overcommit)
		}
	}
	return c
}

func override(ratios map[string]float64, with *api.Ratios) {
	if with != nil {
		ratios[api.CPU] = cmp.Or(with.CPU, ratios[api.CPU])
		ratios[api.Memory] = cmp.Or(with.Memory, ratios[api.Memory])
	}
}

// join counts a host in, and returns its effective capacity.
func (c *cluster) join(h *api.Host) api.Resources {
	effective := api.Resources{}
	maps.Copy(effective, h.Capacity)
	for name, ratio := range c.overcommit {
		effective[name] = api.Quantity(math.Round(float64(effective[name]) * ratio))
		if !h.Disabled {
			c.capacity[name] += effective[name]
		}
	}
	return effective
}

func (c *cluster) admits(planner api.Planner, need api.Resources) bool {
	if byTopology(planner) {
		for name, threshold := range c.thresholds {
			if float64(c.used[name]+need[name])*1e6 > float64(c.capacity[name])*math.Round(threshold*1e6) {
				return false
			}
		}
	}
	return !c.closed
}

// within reports whether a task's pins and its avoid allow the host.
func (r *hostState) within(t *api.Task) bool {
	pins := api.Group{Zone: t.Zone, Pod: t.Pod, Cluster: t.Cluster}
	if t.Cluster != "" && byTopology(t.Planner) {
		pins.Pod = ""
	}
	zone, pod, cluster := r.Place()
	a := t.Avoid
	return pins.Matches(&r.Host) && (a == nil ||
		!slices.Contains(a.Zones, zone) && !slices.Contains(a.Pods, pod) && !slices.Contains(a.Clusters, cluster) &&
			!slices.Contains(a.Hosts, r.ID))
}

func byTopology(p api.Planner) bool { return p != api.LeastTasks && p != api.Pack }
