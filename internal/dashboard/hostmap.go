package dashboard

import (
	"cmp"
	"slices"
	"strings"

	"github.com/billet-sched/billet/pkg/api"
)

// The map draws less of each host as there are more, which bounds its size.
const (
	maxCards    = 60
	maxTiles    = 1200
	maxClusters = 200
	maxMeters   = 6
)

// hostFilters are the map's filters.
var hostFilters = []string{"idle", "held", "reserved",
	string(api.HostUp), string(api.HostOverloaded), string(api.HostPaused), string(api.HostQuarantined),
	string(api.HostDraining), string(api.HostDrained), string(api.HostDisabled), string(api.HostLost)}

func (h *host) is(show string) bool {
	switch show {
	case "":
		return true
	case "idle":
		return h.State == api.HostUp && h.Tasks+h.Replicas == 0
	case "held":
		return h.Held()
	case "reserved":
		return h.ReservedFor != ""
	}
	return string(h.State) == show
}

func matchesSearch(h *api.HostStatus, lower string) bool {
	has := func(text string) bool { return contains(text, lower) }
	if lower == "" || has(h.ID) || has(h.Zone) || has(h.Pod) || has(h.Cluster) || slices.ContainsFunc(h.Tags, has) {
		return true
	}
	for name, value := range h.Labels {
		if has(name + "=" + value) {
			return true
		}
	}
	return false
}

type mapView struct {
	*request
	// InPool counts every host. The figures after it are of those in the zone and cluster that match the search.
	InPool, Hosts, Up, Tasks, Replicas int
	Waiting                            int
	Meters                             []meter
	Filters, Resources                 []option
	// Detail is "cards", "tiles" or "mosaic".
	Detail string
	Zones  []*zone
	Pager  pager
}

type zone struct {
	Name     string
	Clusters []*cluster
}

type cluster struct {
	Zone, Name string
	Hosts      []*host
}

func (z *zone) Hosts() (n int) {
	for _, c := range z.Clusters {
		n += len(c.Hosts)
	}
	return n
}

// Load is the mean of the hosts' loads.
func (c *cluster) Load() (mean float64) {
	for _, h := range c.Hosts {
		mean += h.Load / float64(len(c.Hosts))
	}
	return mean
}

// Notable counts the hosts that are held, reserved or not up.
func (c *cluster) Notable() string {
	var parts []string
	for _, show := range hostFilters {
		if n := countShown(c.Hosts, show); n > 0 && show != "idle" && show != string(api.HostUp) {
			parts = append(parts, number(n)+" "+show)
		}
	}
	return strings.Join(parts, ", ")
}

func countShown(hosts []*host, show string) (n int) {
	for _, h := range hosts {
		if h.is(show) {
			n++
		}
	}
	return n
}

func hostMap(v *request) (any, error) {
	show, options, err := v.choose("show", "all", hostFilters)
	if err != nil {
		return nil, err
	}
	all, err := v.hosts()
	if err != nil {
		return nil, err
	}
	m := &mapView{request: v, InPool: len(all)}
	m.Waiting, err = v.waiting()
	if err != nil {
		return nil, err
	}
	hosts := m.narrow(all)
	m.sum(hosts)
	for i, o := range options {
		if i > 0 {
			o.Count = countShown(hosts, o.Name)
		}
		if i == 0 || o.Count > 0 || o.Chosen {
			m.Filters = append(m.Filters, o)
		}
	}
	return m, m.arrange(slices.DeleteFunc(hosts, func(h *host) bool { return !h.is(show) }))
}

// waiting counts the tasks in the pool's queues that have not started.
func (p *pool) waiting() (tasks int, _ error) {
	queues, err := p.queues()
	for _, q := range queues {
		if q.Leaf {
			tasks += q.Waiting.Tasks + q.Reserved.Tasks
		}
	}
	return tasks, err
}

func (m *mapView) narrow(all []api.HostStatus) (hosts []*host) {
	text := strings.ToLower(m.Get("q"))
	by := m.Get("by")
	within := func(level, name string) bool { return !m.Has(level) || m.Get(level) == name }
	for i := range all {
		h := &all[i]
		inPlace := within("zone", h.Zone) && within("cluster", h.Cluster)
		if inPlace && matchesSearch(h, text) && (by == "" || offered(h)[by] > 0) {
			hosts = append(hosts, newHost(h, by))
		}
	}
	return hosts
}

func (m *mapView) sum(hosts []*host) {
	m.Hosts = len(hosts)
	m.Up = countShown(hosts, string(api.HostUp))
	m.Meters = first(meters(hosts), maxMeters)
	for _, h := range hosts {
		m.Tasks += h.Tasks
		m.Replicas += h.Replicas
	}
	m.Resources = []option{{Name: "fullest", Link: m.Without("by"), Chosen: !m.Has("by")}}
	for _, r := range m.Meters {
		m.Resources = append(m.Resources, option{Name: r.Name, Link: m.With("by", r.Name), Chosen: m.Get("by") == r.Name})
	}
}

// arrange groups the hosts, and keeps the groups of one page of the map.
func (m *mapView) arrange(hosts []*host) (err error) {
	clusters := clustersOf(hosts)
	size := maxClusters
	switch {
	case len(hosts) <= maxCards:
		m.Detail = "cards"
	case len(hosts) <= maxTiles:
		m.Detail = "tiles"
	case len(clusters) > 1:
		m.Detail = "mosaic"
	default:
		// There is no smaller group to open, so the one cluster is split into pages.
		m.Detail = "tiles"
		size = 1
		clusters = nil
		for part := range slices.Chunk(hosts, maxTiles) {
			clusters = append(clusters, &cluster{part[0].Zone, part[0].Cluster, part})
		}
	}
	clusters, m.Pager, err = paginate(m.request, clusters, size)
	for i, c := range clusters {
		if i == 0 || c.Zone != clusters[i-1].Zone {
			m.Zones = append(m.Zones, &zone{Name: c.Zone})
		}
		z := m.Zones[len(m.Zones)-1]
		z.Clusters = append(z.Clusters, c)
	}
	return err
}

func clustersOf(hosts []*host) (clusters []*cluster) {
	known := map[[2]string]*cluster{}
	for _, h := range hosts {
		key := [2]string{h.Zone, h.Cluster}
		if known[key] == nil {
			known[key] = &cluster{Zone: h.Zone, Name: h.Cluster}
			clusters = append(clusters, known[key])
		}
		known[key].Hosts = append(known[key].Hosts, h)
	}
	slices.SortFunc(clusters, func(a, b *cluster) int { return cmp.Or(cmp.Compare(a.Zone, b.Zone), cmp.Compare(a.Name, b.Name)) })
	return clusters
}
