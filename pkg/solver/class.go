package solver

import (
	"fmt"
	"maps"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// class is a set of active hosts that some services may use.
type class struct {
	// index is its place in model.classes.
	index int
	// has is by host. hosts lists them all, and open those that take replicas.
	has         []bool
	hosts, open []int32
	// shapes are capacities, one of which is at least that of each host.
	shapes [][]int64
}

// maxShapes bounds the work for each partition where no two hosts are alike.
const maxShapes = 16

// domains numbers the fault domains of one kind.
type domains struct {
	// of is by host, and hosts by domain.
	of    []int32
	hosts [][]int32
}

// scope is the hosts and the fault domains that a service spreads over.
type scope struct {
	class   *class
	domains *domains
}

func (s *service) scope() scope { return scope{s.class, s.domains} }

// classify finds the hosts and fault domains of each service. Most services share them.
func (m *model) classify() {
	byRequirements := map[string]*class{}
	byMembers := map[string]*class{}
	bySpread := map[api.Spread]*domains{}
	usable := map[scope]int{}
	for i := range m.services {
		s := &m.services[i]
		needs := m.neededDims(s)
		key := fmt.Sprintf("%q %v", s.Tags, needs)
		for _, label := range slices.Sorted(maps.Keys(s.Require)) {
			key += fmt.Sprintf(" %q %q", label, s.Require[label].String())
		}
		// The caller's filters may look at anything in a service, so with those the key is not enough.
		if byRequirements[key] == nil || len(m.opt.Filters) > 0 {
			byRequirements[key] = m.findClass(s, needs, byMembers)
		}
		s.class = byRequirements[key]

		if bySpread[s.Spread] == nil {
			bySpread[s.Spread] = m.findDomains(s.Spread)
		}
		s.domains = bySpread[s.Spread]

		if _, known := usable[s.scope()]; !known {
			usable[s.scope()] = s.domains.count(s.class.hosts, nil, len(m.hosts))
		}
		s.usableDomains = usable[s.scope()]
	}
	for p := range m.partCount() {
		m.parts[p].minLoad = m.serviceOf(p).class.minLoad(m.size(p))
	}
}

// neededDims lists the dimensions that every replica of a service asks for.
func (m *model) neededDims(s *service) (needs []int) {
	for d := range m.dims {
		all := true
		for n := range int32(s.PartitionCount()) {
			all = all && m.size(s.firstPart + n)[d] > 0
		}
		if all {
			needs = append(needs, d)
		}
	}
	return needs
}

// findClass returns the class of the hosts that suit a service. known has the classes so far, by their members.
func (m *model) findClass(s *service, needs []int, known map[string]*class) *class {
	members := make([]byte, len(m.hosts))
	for h := range m.hostCount() {
		lacks := slices.ContainsFunc(needs, func(d int) bool { return m.fixedRow(h)[d].capacity == 0 })
		if m.hosts[h].active && !lacks && m.checkHost(s, h, func(cause) bool { return false }) {
			members[h] = 1
		}
	}
	if c := known[string(members)]; c != nil {
		return c
	}
	c := &class{index: len(m.classes), has: make([]bool, len(m.hosts))}
	for h := range m.hostCount() {
		if members[h] == 0 {
			continue
		}
		c.has[h] = true
		c.hosts = append(c.hosts, h)
		if m.hosts[h].open {
			c.open = append(c.open, h)
		}
		shape := make([]int64, len(m.dims))
		for d := range shape {
			shape[d] = m.fixedRow(h)[d].capacity
		}
		c.addShape(shape)
	}
	known[string(members)] = c
	m.classes = append(m.classes, c)
	return c
}

// addShape widens the last shape once there are maxShapes.
func (c *class) addShape(shape []int64) {
	if slices.ContainsFunc(c.shapes, func(known []int64) bool { return slices.Equal(known, shape) }) {
		return
	}
	if len(c.shapes) < maxShapes {
		c.shapes = append(c.shapes, shape)
		return
	}
	last := c.shapes[maxShapes-1]
	for d := range last {
		last[d] = max(last[d], shape[d])
	}
}

// minLoad returns a lower bound on the load that one replica puts on any of the hosts.
func (c *class) minLoad(size []int64) float64 {
	least := inf()
	for _, shape := range c.shapes {
		load := 0.0
		for d, capacity := range shape {
			if size[d] > 0 {
				load = max(load, float64(size[d])/float64(capacity))
			}
		}
		least = min(least, load)
	}
	return least
}

func (m *model) findDomains(spread api.Spread) *domains {
	ds := &domains{of: make([]int32, len(m.hosts))}
	byName := map[string]int32{}
	for h := range m.hostCount() {
		name := spread.Domain(&m.hosts[h].Host.Host)
		domain, known := byName[name]
		if !known {
			domain = int32(len(ds.hosts))
			byName[name] = domain
			ds.hosts = append(ds.hosts, nil)
		}
		ds.of[h] = domain
		ds.hosts[domain] = append(ds.hosts[domain], h)
	}
	return ds
}

// same reports whether two hosts are in one domain.
func (ds *domains) same(a, b int32) bool { return ds.of[a] == ds.of[b] }

// count counts, up to most, the domains of the hosts that are not skipped.
func (ds *domains) count(hosts []int32, skip []bool, most int) int {
	seen := map[int32]bool{}
	for _, h := range hosts {
		if len(seen) >= most {
			break
		}
		if skip == nil || !skip[h] {
			seen[ds.of[h]] = true
		}
	}
	return len(seen)
}
