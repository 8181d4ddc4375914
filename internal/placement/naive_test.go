package placement

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// naivePool states the rules of the topology planners step by step. It keeps no sums and
// no order, and shares no code with the index.
type naivePool struct {
	settings api.Settings
	hosts    []*naiveHost
}

type naiveHost struct {
	api.Host
	// real is read only for what the test sets in it, and for its hold.
	real          *fleet.Host
	active, ended []naiveTask
	lastPlaced    int
}

type naiveTask struct {
	api.Task
	owner string
}

// names returns the host's zone, pod and cluster.
func (h *naiveHost) names() []string {
	return []string{cmp.Or(h.Zone, "default"), cmp.Or(h.Pod, "default"), cmp.Or(h.Cluster, "default")}
}

func (h *naiveHost) used(resource string) (sum float64) {
	for _, t := range h.active {
		sum += float64(t.Resources[resource])
	}
	return sum + float64(h.real.Reserved.Of(resource))
}

func (h *naiveHost) enabled() bool { return !h.Disabled && !h.real.Lost && !h.real.Draining }

// groups returns the settings' groups that cover h and whose narrowest name is at a depth.
func (m *naivePool) groups(h *naiveHost, depth int) (list []api.Group) {
	for _, g := range m.settings.Groups {
		narrowest, covers := 0, true
		for i, name := range []string{g.Zone, g.Pod, g.Cluster} {
			if name != "" {
				narrowest, covers = i, covers && name == h.names()[i]
			}
		}
		if covers && narrowest == depth {
			list = append(list, g)
		}
	}
	return list
}

func (m *naivePool) disabledFrom(h *naiveHost, depth int) bool {
	return depth < 3 && (slices.ContainsFunc(m.groups(h, depth), func(g api.Group) bool { return g.Disabled }) || m.disabledFrom(h, depth+1))
}

func (m *naivePool) ratio(h *naiveHost, resource string, of func(api.Group) *api.Ratios) (ratio float64) {
	pool := api.Group{Thresholds: &m.settings.Topology.Thresholds, Overcommit: &m.settings.Overcommit}
	for _, g := range slices.Concat([]api.Group{pool}, m.groups(h, 0), m.groups(h, 1), m.groups(h, 2)) {
		if resource == api.CPU {
			ratio = cmp.Or(of(g).CPU, ratio)
		} else {
			ratio = cmp.Or(of(g).Memory, ratio)
		}
	}
	return ratio
}

func (m *naivePool) capacity(h *naiveHost, resource string) float64 {
	if resource == api.GPU {
		return float64(h.Capacity[resource])
	}
	return float64(h.Capacity[resource]) * m.ratio(h, resource, func(g api.Group) *api.Ratios { return g.Overcommit })
}

// naiveGroup is the hosts that share their names down to a depth.
type naiveGroup struct {
	path  string
	depth int
	hosts []*naiveHost
	load  float64
}

func (m *naivePool) sums(g naiveGroup, resource string) (used, capacity float64) {
	for _, h := range g.hosts {
		if h.enabled() && !m.disabledFrom(h, g.depth+1) {
			used, capacity = used+h.used(resource), capacity+m.capacity(h, resource)
		}
	}
	return used, capacity
}

// split returns the groups of some hosts in order of load.
func (m *naivePool) split(hosts []*naiveHost, depth int) (groups []naiveGroup) {
	byPath := map[string][]*naiveHost{}
	for _, h := range hosts {
		path := strings.Join(h.names()[:depth+1], "/")
		byPath[path] = append(byPath[path], h)
	}
	for path, hosts := range byPath {
		g := naiveGroup{path, depth, hosts, 1}
		if used, capacity := m.sums(g, m.settings.Topology.OrderBy); capacity > 0 {
			g.load = used / capacity
		}
		groups = append(groups, g)
	}
	slices.SortFunc(groups, func(a, b naiveGroup) int { return cmp.Or(cmp.Compare(a.load, b.load), cmp.Compare(a.path, b.path)) })
	return groups
}

func owned(hosts []*naiveHost, owner string, endedToo bool) (n float64) {
	for _, h := range hosts {
		for i, t := range slices.Concat(h.active, h.ended) {
			if t.owner == owner && owner != "" && (endedToo || i < len(h.active)) {
				n++
			}
		}
	}
	return n
}

// scan returns the groups of some hosts in the planner's order.
func (m *naivePool) scan(hosts []*naiveHost, depth int, t naiveTask) []naiveGroup {
	groups := m.split(hosts, depth)
	switch t.Planner { //nolint:exhaustive // First-fit reorders nothing.
	case api.UserDispersing:
		w, all := *m.settings.Topology.Dispersion, max(1, owned(m.hosts, t.owner, false))
		key := func(g naiveGroup) float64 {
			return float64((1-w)*g.load) + float64(w*owned(g.hosts, t.owner, false)/all)
		}
		slices.SortStableFunc(groups, func(a, b naiveGroup) int { return cmp.Compare(key(a), key(b)) })
	case api.UserConcentrated:
		pod := func(g naiveGroup) []string { return g.hosts[0].names()[:min(depth, 1)+1] }
		count := func(g naiveGroup) float64 {
			return owned(m.where(func(h *naiveHost) bool { return slices.Equal(h.names()[:len(pod(g))], pod(g)) }), t.owner, true)
		}
		var first, rest []naiveGroup
		for i, g := range groups {
			inPod := func(other naiveGroup) bool { return slices.Equal(pod(other), pod(g)) }
			if count(g) == 0 {
				rest = append(rest, g)
			} else if slices.IndexFunc(groups, inPod) == i {
				first = append(first, slices.DeleteFunc(slices.Clone(groups), func(other naiveGroup) bool { return !inPod(other) })...)
			}
		}
		slices.SortStableFunc(first, func(a, b naiveGroup) int { return cmp.Compare(count(b), count(a)) })
		return append(first, rest...)
	}
	return groups
}

func (m *naivePool) where(keep func(*naiveHost) bool) []*naiveHost {
	return slices.DeleteFunc(slices.Clone(m.hosts), func(h *naiveHost) bool { return !keep(h) })
}

func (m *naivePool) clusters(t naiveTask) (list []naiveGroup) {
	pinned := func(depth int, name string) []*naiveHost {
		return m.where(func(h *naiveHost) bool {
			return (t.Zone == "" || h.names()[0] == t.Zone) && (name == "" || h.names()[depth] == name)
		})
	}
	byPod := func(hosts []*naiveHost) {
		for _, pod := range m.scan(hosts, 1, t) {
			list = append(list, m.scan(pod.hosts, 2, t)...)
		}
	}
	switch {
	case t.Cluster != "":
		return m.scan(pinned(2, t.Cluster), 2, t)
	case t.Pod != "":
		byPod(pinned(1, t.Pod))
		return list
	}
	for _, zone := range m.scan(pinned(0, t.Zone), 0, t) {
		if m.settings.Topology.PodsFirst {
			byPod(zone.hosts)
		} else {
			list = append(list, m.scan(zone.hosts, 2, t)...)
		}
	}
	return list
}

func (m *naivePool) suits(h *naiveHost, t naiveTask, failed []string) bool {
	for resource, need := range t.Resources {
		if need > 0 && float64(need) > m.capacity(h, resource)-h.used(resource) {
			return false
		}
	}
	a := cmp.Or(t.Avoid, new(api.Avoid))
	for i, avoided := range [][]string{a.Zones, a.Pods, a.Clusters, a.Hosts} {
		if slices.Contains(avoided, append(h.names(), h.ID)[i]) {
			return false
		}
	}
	// All the tasks give their contexts one name.
	joins := h.real.Hold().Context != "" && h.active[0].owner == t.owner
	open := len(h.active) == 0 || t.Exclusivity != api.Exclusive && joins || t.Exclusivity == api.Shared && h.real.Hold() == fleet.Hold{}
	return open && h.enabled() && h.real.ReservedFor == "" && (h.MaxTasks == 0 || len(h.active) < h.MaxTasks) && !slices.Contains(failed, h.ID) &&
		!slices.ContainsFunc(t.Tags, func(tag string) bool { return !slices.Contains(h.Tags, tag) }) &&
		(!m.disabledFrom(h, 0) || slices.Contains(m.settings.Administrators, t.owner))
}

func (m *naivePool) overThreshold(c naiveGroup, t naiveTask) bool {
	return slices.ContainsFunc([]string{api.CPU, api.Memory}, func(resource string) bool {
		used, capacity := m.sums(c, resource)
		percent := math.Round(100 * m.ratio(c.hosts[0], resource, func(g api.Group) *api.Ratios { return g.Thresholds }))
		return 100*(used+float64(t.Resources[resource])) > percent*capacity
	})
}

// scarce counts the distinct scarce tags of some hosts that a task does not ask for.
func (m *naivePool) scarce(t naiveTask, hosts ...*naiveHost) (n int) {
	for _, tag := range *m.settings.Topology.ScarceTags {
		has := func(tags []string, r api.Resources) bool {
			return slices.Contains(tags, tag) || tag == "GPU" && r[api.GPU] > 0
		}
		if !has(t.Tags, t.Resources) && slices.ContainsFunc(hosts, func(h *naiveHost) bool { return has(h.Tags, h.Capacity) }) {
			n++
		}
	}
	return n
}

func (m *naivePool) choose(task api.Task, history History) *naiveHost {
	t, settings := naiveTask{task, history.Owner}, m.settings.Topology
	t.Planner = cmp.Or(t.Planner, m.settings.Planner)
	var offers [][]*naiveHost
	for _, c := range m.clusters(t) {
		suitable := slices.DeleteFunc(slices.Clone(c.hosts), func(h *naiveHost) bool { return !m.suits(h, t, history.Failed) })
		if len(suitable) > 0 && (history.Started && settings.RetriesSkipThresholds || !m.overThreshold(c, t)) {
			offers = append(offers, suitable)
		}
	}
	if len(offers) == 0 {
		return nil
	}
	slices.SortStableFunc(offers, func(a, b []*naiveHost) int { return m.scarce(t, a...) - m.scarce(t, b...) })
	return slices.MinFunc(offers[0], func(a, b *naiveHost) int {
		by := settings.OrderBy
		order := map[api.HostOrder]int{
			api.InTurn:    a.lastPlaced - b.lastPlaced,
			api.MostFree:  cmp.Compare(a.used(by)/m.capacity(a, by), b.used(by)/m.capacity(b, by)),
			api.FewestOwn: cmp.Or(cmp.Compare(owned([]*naiveHost{a}, t.owner, false), owned([]*naiveHost{b}, t.owner, false)), a.lastPlaced-b.lastPlaced),
		}
		return cmp.Or(m.scarce(t, a)-m.scarce(t, b), order[settings.HostOrder], cmp.Compare(a.ID, b.ID))
	})
}
