package solver

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// none stands for no host, role or slot.
const none int32 = -1

// model is a Problem with numbers for names. Hosts, services and dimensions are
// sorted by name, so the order of the input plays no part.
type model struct {
	ctx context.Context
	opt Options
	// weights has Rebalance.Evenness and LessMovement multiplied in.
	weights Weights
	// unit is what a weight of 1 costs in the search, for Stay, Baseline and preferences.
	unit float64

	// dims are the resources that replicas ask for. A vector has width entries: one for each
	// dimension, and a last one that counts tasks and replicas.
	dims  []string
	width int

	hosts     []host
	hostIndex map[string]int32
	// fixed is a vector for each host, with only the load of its tasks.
	fixed        []cell
	meanCapacity []float64
	classes      []*class

	services     []service
	serviceIndex map[string]int32
	// anyLight and anyLimit tell whether some service is light, and whether one has MaxPerHost.
	anyLight, anyLimit bool

	parts []partition
	// sizes is a vector for each partition.
	sizes     []int64
	slotCount int
	// barred lists, by partition, the hosts that it may not use.
	barred map[int32][]int32
	// lost names, by partition, a host that held a replica and is not in the pool.
	lost map[int32]string

	// baseline is nil if there is none.
	baseline layout
	// unknownRoles names the roles that are held and that their service lacks. Role -1 is the first.
	unknownRoles []string
}

type host struct {
	*Host
	// An active host takes part in the balance, and an open one also takes replicas.
	active, open bool
	// frozen means that it is offline and not disabled, so its replicas stay as they are.
	frozen bool
	// relativeSize is its capacity as a multiple of the mean.
	relativeSize float64
}

type service struct {
	*api.Service
	roles []api.Role
	// slotRoles gives the role of each of a partition's slots. The first tops of them have the top role.
	slotRoles []int32
	tops      int
	firstPart int32
	class     *class
	domains   *domains
	// usableDomains counts the fault domains that it may use.
	usableDomains int
	// light services are too small to show in the load, and are balanced by count.
	light bool
}

// copies returns the number of replicas of each partition.
func (s *service) copies() int { return len(s.slotRoles) }

type partition struct {
	service, firstSlot int32
	// relativeSize is a replica's share of the mean host, summed over the dimensions.
	relativeSize float64
	// minLoad is the load of a replica alone on the host that suits it best.
	minLoad float64
}

func newModel(ctx context.Context, p Problem, o Options) *model {
	m := &model{
		ctx:          ctx,
		opt:          o,
		weights:      effectiveWeights(o),
		dims:         dimensions(p.Services),
		hostIndex:    map[string]int32{},
		serviceIndex: map[string]int32{},
		barred:       map[int32][]int32{},
		lost:         map[int32]string{},
	}
	m.width = len(m.dims) + 1
	m.addHosts(p.Hosts)
	m.setRelativeSizes()
	m.addServices(p.Services)
	m.classify()
	m.markLight()
	// Where hosts hold very many replicas each move gains little, and has to cost little.
	m.unit = weightUnit * min(1, usualReplicas*float64(max(1, len(m.hosts)))/float64(max(1, m.slotCount)))
	if len(p.Baseline) > 0 {
		m.baseline, _ = m.readLayout(p.Baseline)
		clear(m.lost) // A host that only the baseline names has lost no replica.
	}
	return m
}

func effectiveWeights(o Options) Weights {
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
		m.hosts = append(m.hosts, host{
			Host:   h,
			active: active,
			open:   active && h.Closed == "",
			frozen: h.Offline && !h.Disabled,
		})
	}
	slices.SortFunc(m.hosts, func(a, b host) int { return cmp.Compare(a.ID, b.ID) })
	m.fixed = make([]cell, 0, len(hosts)*m.width)
	for i, h := range m.hosts {
		m.hostIndex[h.ID] = int32(i)
		for _, name := range m.dims {
			m.fixed = append(m.fixed, newCell(int64(h.Capacity[name]), int64(h.Fixed[name])))
		}
		m.fixed = append(m.fixed, newCell(int64(cmp.Or(h.MaxTasks, math.MaxInt32)), int64(h.FixedTasks)))
	}
}

// setRelativeSizes compares each host with the mean of the active hosts that have a resource.
func (m *model) setRelativeSizes() {
	m.meanCapacity = make([]float64, len(m.dims))
	for d := range m.dims {
		var sum, hosts float64
		for h := range m.hostCount() {
			if capacity := m.fixedRow(h)[d].capacity; m.hosts[h].active && capacity > 0 {
				sum += float64(capacity)
				hosts++
			}
		}
		m.meanCapacity[d] = max(1, sum/max(1, hosts))
	}
	for h := range m.hostCount() {
		var sum, dims float64
		for d, mean := range m.meanCapacity {
			if c := &m.fixedRow(h)[d]; c.capacity > 0 {
				c.relativeSize = float64(c.capacity) / mean
				sum += c.relativeSize
				dims++
			}
		}
		m.hosts[h].relativeSize = cmp.Or(sum/max(1, dims), 1)
	}
}

func (m *model) addServices(services []api.Service) {
	total := 0
	for i := range services {
		m.services = append(m.services, service{Service: &services[i], roles: services[i].AllRoles()})
		total += services[i].PartitionCount()
	}
	slices.SortFunc(m.services, func(a, b service) int { return cmp.Compare(a.Name, b.Name) })
	m.parts = make([]partition, 0, total)
	m.sizes = make([]int64, 0, total*m.width)
	for i := range m.services {
		s := &m.services[i]
		m.serviceIndex[s.Name] = int32(i)
		m.anyLimit = m.anyLimit || s.MaxPerHost > 0
		s.firstPart = int32(len(m.parts))
		for number, role := range s.roles {
			s.slotRoles = append(s.slotRoles, slices.Repeat([]int32{int32(number)}, role.Count)...)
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
	s := &m.services[service]
	p := int32(len(m.parts))
	part := partition{service: service, firstSlot: int32(m.slotCount)}
	own := s.PartitionResources[n]
	for d, name := range m.dims {
		q, overridden := own[name]
		if !overridden {
			q = s.Resources[name]
		}
		m.sizes = append(m.sizes, int64(q))
		part.relativeSize += float64(q) / m.meanCapacity[d]
	}
	m.sizes = append(m.sizes, 1)
	m.parts = append(m.parts, part)
	m.slotCount += s.copies()
	for _, id := range s.Barred[n] {
		if h, found := m.hostIndex[id]; found && !slices.Contains(m.barred[p], h) {
			m.barred[p] = append(m.barred[p], h)
		}
	}
}

// lightShare is the size, against the pool's mean replica, up to which a service's replicas are light.
const lightShare = 0.05

// markLight also makes every service light if the weights put counts above load.
func (m *model) markLight() {
	sums := make([]float64, len(m.services))
	var all float64
	for _, part := range m.parts {
		sums[part.service] += part.relativeSize
		all += part.relativeSize
	}
	countWeight := m.weights.HostCount + m.weights.ServiceCount
	for i := range m.services {
		s := &m.services[i]
		small := sums[i]/float64(s.PartitionCount()) <= lightShare*all/float64(len(m.parts))
		s.light = countWeight > 0 && (small || countWeight > m.weights.Utilisation)
		m.anyLight = m.anyLight || s.light
	}
}

func (m *model) hostCount() int32 { return int32(len(m.hosts)) }

func (m *model) partCount() int32 { return int32(len(m.parts)) }

func (m *model) activeHosts() (n int) {
	for _, h := range m.hosts {
		if h.active {
			n++
		}
	}
	return n
}

func (m *model) fixedRow(h int32) []cell { return m.fixed[int(h)*m.width:][:m.width] }

func (m *model) serviceOf(p int32) *service { return &m.services[m.parts[p].service] }

// number returns a partition's number within its service.
func (m *model) number(p int32) int { return int(p - m.serviceOf(p).firstPart) }

// size returns the vector of one of a partition's replicas.
func (m *model) size(p int32) []int64 { return m.sizes[int(p)*m.width:][:m.width] }

// isTop reports whether role is the top role of a service that has one.
func (m *model) isTop(p, role int32) bool { return role == 0 && m.serviceOf(p).tops > 0 }

func (m *model) roleName(p, role int32) string {
	if role < 0 {
		return m.unknownRoles[-1-role]
	}
	return m.serviceOf(p).roles[role].Name
}

// tolerance returns the excess that sets off a rebalance.
func (m *model) tolerance() float64 {
	if m.opt.Tolerance == nil {
		return 1
	}
	return *m.opt.Tolerance / api.DefaultTolerance
}
