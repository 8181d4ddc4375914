package solver

import "slices"

// cell is one dimension of one host.
type cell struct {
	// used includes the fixed load, and top is only that of replicas in top roles.
	used, top int64
	// limit is the capacity, or the fixed load where that is more.
	limit, capacity int64
	// inverse is one over the capacity, and zero where there is none.
	inverse float64
	// relativeSize is the capacity as a multiple of the mean. Costs are weighted by it, or
	// large hosts would settle at a higher load than small ones.
	relativeSize float64
}

func newCell(capacity, fixed int64) cell {
	c := cell{used: fixed, capacity: capacity, limit: max(capacity, fixed)}
	if capacity > 0 {
		c.inverse = 1 / float64(capacity)
	}
	return c
}

// share returns an amount as a share of the capacity.
func (c *cell) share(amount int64) float64 { return mul(float64(amount), c.inverse) }

// usage is what the hosts hold. It is in integers, so that undoing a change restores it exactly.
type usage struct {
	*model
	// cells is a vector for each host.
	cells []cell
	// perService counts each service's replicas by host.
	perService []counter
	// overLimit counts, by host, the replicas beyond their services' MaxPerHost.
	overLimit []int32
}

func (m *model) newUsage() *usage {
	u := &usage{
		model:      m,
		cells:      slices.Clone(m.fixed),
		perService: make([]counter, len(m.services)),
		overLimit:  make([]int32, len(m.hosts)),
	}
	for i, s := range m.services {
		u.perService[i] = newCounter(len(m.hosts), s.PartitionCount()*s.copies())
	}
	return u
}

func (m *model) usageOf(l layout) *usage {
	u := m.newUsage()
	for p := range m.partCount() {
		for _, a := range l[p] {
			u.charge(p, a.host, m.isTop(p, a.role), 1)
		}
	}
	return u
}

func (u *usage) row(h int32) []cell { return u.cells[int(h)*u.width:][:u.width] }

func (u *usage) replicas(h int32) int64 {
	return u.row(h)[len(u.dims)].used - int64(u.hosts[h].FixedTasks)
}

// charge adds a replica to a host with a sign of 1, and takes it off with -1.
func (u *usage) charge(p, h int32, top bool, sign int32) {
	row := u.row(h)
	for d, amount := range u.size(p) {
		row[d].used += int64(sign) * amount
		if top {
			row[d].top += int64(sign) * amount
		}
	}
	service := u.parts[p].service
	u.overLimit[h] += u.overLimitChange(service, h, sign)
	u.perService[service].add(h, sign)
}

// overLimitChange returns how overLimit would change if a replica came or went.
func (u *usage) overLimitChange(service, h, sign int32) int32 {
	if !u.anyLimit {
		return 0
	}
	limit := u.services[service].MaxPerHost
	if limit == 0 {
		return 0
	}
	n := int(u.perService[service].get(h))
	return int32(max(0, n+int(sign)-limit) - max(0, n-limit))
}

// hasRoom reports whether a host's capacity and limits allow one more replica.
func (u *usage) hasRoom(p, h int32) bool {
	row := u.row(h)
	for d, amount := range u.size(p) {
		if amount > 0 && amount > row[d].limit-row[d].used {
			return false
		}
	}
	return !u.anyLimit || u.overLimitChange(u.parts[p].service, h, 1) == 0
}

// Overflow is counted in millionths of the mean host, and a replica too many is a fiftieth of one.
const (
	hostOverflow    = 1e6
	replicaOverflow = hostOverflow / 50
)

// overflowOf converts an amount above a limit. Any amount counts for something.
func (m *model) overflowOf(d int, amount int64) int64 {
	switch {
	case amount <= 0:
		return 0
	case d == len(m.dims):
		return amount * replicaOverflow
	}
	return 1 + int64(min(float64(amount)/m.meanCapacity[d], 1e6)*hostOverflow)
}

// overflow measures how far a host is over its capacity and limits.
func (u *usage) overflow(h int32) int64 {
	if !u.hosts[h].active {
		return 0
	}
	sum := int64(u.overLimit[h]) * replicaOverflow
	for d, c := range u.row(h) {
		sum += u.overflowOf(d, c.used-c.limit)
	}
	return sum
}

func (u *usage) anyOverflow() bool {
	for h := range u.hostCount() {
		if u.overflow(h) > 0 {
			return true
		}
	}
	return false
}

// overflowDueTo returns how much of a host's overflow would go with one of its replicas.
func (u *usage) overflowDueTo(p, h int32) int64 {
	sum := -int64(u.overLimitChange(u.parts[p].service, h, -1)) * replicaOverflow
	for d, c := range u.row(h) {
		sum += u.overflowOf(d, c.used-c.limit) - u.overflowOf(d, c.used-u.size(p)[d]-c.limit)
	}
	return sum
}

// load returns the share in use of a host's fullest dimension, by all and by top roles.
func (u *usage) load(h int32) (all, top float64) {
	row := u.row(h)
	for d := range u.dims {
		all = max(all, row[d].share(row[d].used))
		top = max(top, row[d].share(row[d].top))
	}
	return all, top
}

// suits reports whether a replica could be on a host if nothing else were placed.
func (u *usage) suits(p, h int32) bool {
	if !u.serviceOf(p).class.has[h] || len(u.barred) > 0 && slices.Contains(u.barred[p], h) {
		return false
	}
	return u.tooSmallIn(p, h) < 0
}

// tooSmallIn returns a dimension in which a replica is larger than a host, or -1.
func (u *usage) tooSmallIn(p, h int32) int {
	for d, need := range u.size(p)[:len(u.dims)] {
		if need > u.row(h)[d].capacity {
			return d
		}
	}
	return -1
}
