package solver

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// none stands for no host, partition or slot.
const none int32 = -1

// model is a Problem with numbers for names. Hosts, services and dimensions are
// sorted by name, so the order of the input plays no part.
type model struct {
	ctx     context.Context
	opt     Options
	weights Weights // with the preferences multiplied in
	// dims are the resources that replicas ask for. A vector has an entry for each,
	// and a last one that counts tasks and replicas.
	dims  []string
	width int

	hosts        []host
	empty        []cell    // by host and dimension, with only the fixed load
	typical      []float64 // the mean capacity, by dimension
	hostIndex    map[string]int32
	services     []service
	serviceIndex map[string]int32
	classes      []*class
	parts        []partition
	sizes        []int64 // by partition and dimension
	barred       map[int32][]int32
	slotCount    int
	// anyLight and anyLimit tell whether some service is light, and whether one has MaxPerHost.
	anyLight, anyLimit bool

	// unit is what a weight of 1 is worth in the search, for Stay, Baseline and preferences.
	unit float64

	baseline layout // nil if there is none
	// oddRoles names the roles that are held and that the service lacks. Role -1 is the first.
	oddRoles []string
	// lost is a host, not in the pool, that held a replica of the partition.
	lost map[int32]string
}

type host struct {
	*Host
	// An active host takes part in the balance, and an open one also takes replicas.
	active, open bool
	// away means that its replicas stay as they are.
	away bool
	// bulk is its size as a multiple of the mean.
	bulk float64
}

type service struct {
	*api.Service
	roles []api.Role
	// roleOf gives the role of each of a partition's slots. The first tops of them lead.
	roleOf    []int32
	tops      int
	firstPart int32
	class     *class
	domains   *domains
	// reach counts the fault domains that it may use.
	reach int
	// light services are too small to show in the load, and are balanced by count.
	light bool
}

type partition struct {
	service, firstSlot int32
	// weight is a replica's size against the mean host, summed over the dimensions.
	weight float64
	// least is the load of a replica alone on the host that suits it best.
	least float64
}

func newModel(ctx context.Context, p Problem, o Options) *model {
	m := &model{
		ctx: ctx, opt: o, weights: weigh(o), hostIndex: map[string]int32{}, serviceIndex: map[string]int32{},
		barred: map[int32][]int32{}, lost: map[int32]string{}, dims: dimensions(p.Services),
	}
	m.width = len(m.dims) + 1
	m.addHosts(p.Hosts)
	m.addServices(p.Services)
	m.classify()
	m.markLight()
	// Where hosts hold very many replicas each move gains little, and has to cost little.
	m.unit = weightUnit * min(1, usualReplicas*float64(max(1, len(m.hosts)))/float64(max(1, m.slotCount)))
	if len(p.Baseline) > 0 {
		m.baseline, _ = m.read(p.Baseline)
		clear(m.lost)
	}
	return m
}

func weigh(o Options) Weights {
	w := DefaultWeights()
	if o.Weights != nil {
		w = *o.Weights
	}
	if o.LessMovement != nil {
		w.Stay *= float64(*o.LessMovement)
	}
	if o.Evenness != nil {
		for _, weight := range []*float64{&w.Utilisation, &w.TopUtilisation, &w.HostCount, &w.ServiceCount, &w.Baseline} {
			*weight *= float64(*o.Evenness)
		}
	}
	return w
}

func dimensions(services []api.Service) []string {
	names := map[string]bool{}
	note := func(r api.Resources) {
		for name, q := range r {
			if q > 0 {
				names[name] = true
			}
		}
	}
	for i := range services {
		note(services[i].Resources)
		for _, own := range services[i].PartitionResources {
			note(own)
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func (m *model) addHosts(hosts []Host) {
	for i := range hosts {
		h := &hosts[i]
		active := !h.Disabled && !h.Offline
		m.hosts = append(m.hosts, host{Host: h, active: active, open: active && h.Closed == "", away: h.Offline && !h.Disabled})
	}
	slices.SortFunc(m.hosts, func(a, b host) int { return cmp.Compare(a.ID, b.ID) })
	m.typical = make([]float64, len(m.dims))
	offering := make([]float64, len(m.dims))
	m.empty = make([]cell, 0, len(hosts)*m.width)
	for i, h := range m.hosts {
		m.hostIndex[h.ID] = int32(i)
		for d, name := range m.dims {
			capacity := int64(h.Capacity[name])
			m.empty = append(m.empty, newCell(capacity, int64(h.Fixed[name])))
			if h.active && capacity > 0 {
				m.typical[d] += float64(capacity)
				offering[d]++
			}
		}
		m.empty = append(m.empty, newCell(int64(cmp.Or(h.MaxTasks, math.MaxInt32)), int64(h.FixedTasks)))
	}
	for d := range m.dims {
		m.typical[d] = max(1, m.typical[d]/max(1, offering[d]))
	}
	for i := range m.hosts {
		sum, n := 0.0, 0.0
		for d, name := range m.dims {
			if capacity := m.hosts[i].Capacity[name]; capacity > 0 {
				m.empty[i*m.width+d].bulk = float64(capacity) / m.typical[d]
				sum, n = sum+m.empty[i*m.width+d].bulk, n+1
			}
		}
		m.hosts[i].bulk = cmp.Or(sum/max(1, n), 1)
	}
}

func (m *model) addServices(services []api.Service) {
	total := 0
	for i := range services {
		m.services = append(m.services, service{Service: &services[i], roles: services[i].AllRoles()})
		total += services[i].PartitionCount()
	}
	slices.SortFunc(m.services, func(a, b service) int { return cmp.Compare(a.Name, b.Name) })
	m.parts, m.sizes = make([]partition, 0, total), make([]int64, 0, total*m.width)
	for i := range m.services {
		s := &m.services[i]
		m.serviceIndex[s.Name], s.firstPart = int32(i), int32(len(m.parts))
		m.anyLimit = m.anyLimit || s.MaxPerHost > 0
		for r, role := range s.roles {
			s.roleOf = append(s.roleOf, slices.Repeat([]int32{int32(r)}, role.Count)...)
		}
		if len(s.Roles) > 0 {
			s.tops = s.Roles[0].Count
		}
		for n := range s.PartitionCount() {
			m.addPartition(int32(i), n)
		}
	}
}

func (m *model) addPartition(service int32, n int) {
	s, p := &m.services[service], int32(len(m.parts))
	part := partition{service: service, firstSlot: int32(m.slotCount)}
	own := s.PartitionResources[n]
	for d, name := range m.dims {
		q, overridden := own[name]
		if !overridden {
			q = s.Resources[name]
		}
		m.sizes = append(m.sizes, int64(q))
		part.weight += float64(q) / m.typical[d]
	}
	m.sizes, m.parts = append(m.sizes, 1), append(m.parts, part)
	m.slotCount += len(s.roleOf)
	for _, id := range s.Barred[n] {
		if h, found := m.hostIndex[id]; found && !slices.Contains(m.barred[p], h) {
			m.barred[p] = append(m.barred[p], h)
		}
	}
}

// lightShare is the size, against the pool's mean replica, up to which a service's replicas are light.
const lightShare = 0.05

func (m *model) markLight() {
	sums, all := make([]float64, len(m.services)), 0.0
	for _, part := range m.parts {
		sums[part.service] += part.weight
		all += part.weight
	}
	counting := m.weights.HostCount + m.weights.ServiceCount
	for i := range m.services {
		s := &m.services[i]
		small := sums[i]/float64(s.PartitionCount()) <= lightShare*all/float64(len(m.parts))
		s.light = counting > 0 && (small || counting > m.weights.Utilisation)
		m.anyLight = m.anyLight || s.light
	}
}

func (m *model) serviceOf(p int32) *service { return &m.services[m.parts[p].service] }

// number returns a partition's number within its service.
func (m *model) number(p int32) int { return int(p - m.serviceOf(p).firstPart) }

func (m *model) size(p int32) []int64 { return m.sizes[int(p)*m.width:][:m.width] }

// leads reports whether role is the top role of a service that has one.
func (m *model) leads(p, role int32) bool { return role == 0 && m.serviceOf(p).tops > 0 }

func (m *model) roleName(p, role int32) string {
	if role < 0 {
		return m.oddRoles[-1-role]
	}
	return m.serviceOf(p).roles[role].Name
}

// tolerance is in units of the default.
func (m *model) tolerance() float64 {
	if m.opt.Tolerance == nil {
		return 1
	}
	return *m.opt.Tolerance / api.DefaultTolerance
}
