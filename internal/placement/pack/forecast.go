package pack

import (
	"math"
	"slices"

	"github.com/billet-sched/billet/pkg/api"
)

// How many distinct requests stand for the mix.
const (
	maxShapes = 32
	maxShares = 48
)

const (
	// overrun is how long shares are expected to go on arriving once the pool is full,
	// as a part of the time that it takes to fill.
	overrun = 0.1
	// turnover is the part of a host's capacity that counts as free however full it
	// is, so that pressures stay finite.
	turnover = 0.01
)

// forecast is what the work to come is expected to ask for, and the prices that follow.
// learn sets the first part from the mix, and price the second from what the hosts have free.
type forecast struct {
	// seen and hosts are the counts of tasks and of hosts at the last learning.
	seen  uint64
	hosts int
	// demand sums the mix.
	demand [dims]float64
	// unit is what one of each resource is worth, in thousandths of a GPU.
	unit [dims]float64
	// These are the requests for at most one GPU, for several, and for none.
	singleGPU, multiGPU, noGPU []shape
	// needEmpty is the part of the tasks that need an empty host.
	needEmpty float64
	shares    []weighted
	classes   []constraintClass

	// version counts the pricings.
	version uint64
	// emptyHosts counts the hosts that take work and have none.
	emptyHosts int
	gaps       gapPrices
	// scarcity is the surcharge on each resource of the hosts that a set of classes may use.
	scarcity map[classSet]*[dims]float64
}

// shape is a request in the form that scoring reads.
type shape struct {
	// perCPU and perMemory are one over the request.
	perCPU, perMemory float64
	gpu, weight       float64
	devices           int64
}

func shapeOf(need vector, weight float64) shape {
	// A resource that a task does not ask for never limits it, even on a host that has none.
	const nothing = 1.0 / (1 << 20)
	return shape{
		perCPU:    1 / max(float64(need[cpuDim]), nothing),
		perMemory: 1 / max(float64(need[memoryDim]), nothing),
		gpu:       float64(need[gpuDim]),
		devices:   int64(need[gpuDim] / api.Device),
		weight:    weight,
	}
}

// tasksIn returns how many tasks of this shape the CPU and the memory would do for.
func (s *shape) tasksIn(cpu, memory float64) float64 {
	byCPU, byMemory := mul(cpu, s.perCPU), mul(memory, s.perMemory)
	if byMemory < byCPU { // Quicker than min, which has to handle NaN.
		return byMemory
	}
	return byCPU
}

// learn reads the mix, and reports whether the bits of a classSet have changed their meaning.
func (f *forecast) learn(m *Mix, rows []row) (classesChanged bool) {
	f.seen = m.seen
	f.hosts = len(rows)
	typical := f.setUnits(rows)
	m.parse()
	samples := withoutOversized(m.samples, rows)

	f.demand = [dims]float64{}
	f.needEmpty = 0
	var withGPU, withoutGPU, shares []weighted
	for _, s := range samples {
		for dim, q := range s.need {
			f.demand[dim] += float64(q)
		}
		if s.needsEmpty {
			f.needEmpty += 1 / float64(len(samples))
		}
		gpu := s.need[gpuDim]
		if gpu == 0 {
			withoutGPU = append(withoutGPU, weighted{s.need, f.size(s.need)})
		} else {
			withGPU = append(withGPU, weighted{s.need, float64(gpu)})
		}
		if isShare(gpu) {
			shares = append(shares, weighted{vector{gpuDim: gpu}, 1})
		}
	}
	f.shares = condense(shares, maxShares)
	f.setShapes(withGPU, withoutGPU, typical)

	before := f.classes
	f.classes = commonClasses(samples)
	return !slices.EqualFunc(before, f.classes, func(a, b constraintClass) bool { return a.key == b.key })
}

func (f *forecast) setShapes(withGPU, withoutGPU []weighted, typical vector) {
	f.singleGPU, f.multiGPU, f.noGPU = nil, nil, nil
	var single []weighted
	for _, w := range condense(withGPU, maxShapes) {
		if w.need[gpuDim] > api.Device {
			f.multiGPU = append(f.multiGPU, shapeOf(w.need, w.weight/f.demand[gpuDim]))
		} else {
			single = append(single, w)
		}
	}
	if single == nil {
		// GPUs are kept usable even while no task has asked for one.
		single = []weighted{{typical, 1}}
	}
	for _, w := range normalised(single) {
		f.singleGPU = append(f.singleGPU, shapeOf(w.need, w.weight))
	}
	for _, w := range normalised(condense(withoutGPU, maxShapes)) {
		f.noGPU = append(f.noGPU, shapeOf(w.need, mul(w.weight, f.size(w.need))))
	}
}

// withoutOversized leaves out the tasks that ask for more of something than any host has.
// One mistyped unit would otherwise outweigh all the rest.
func withoutOversized(samples []sample, rows []row) []sample {
	var largest vector
	for _, r := range rows {
		for dim, q := range vectorOf(r.host.Capacity()) {
			largest[dim] = max(largest[dim], q)
		}
	}
	return slices.DeleteFunc(slices.Clone(samples), func(s sample) bool { return !largest.covers(&s.need) })
}

// setUnits sets what each resource is worth, and returns one GPU with the CPU and memory that GPU hosts have for each.
func (f *forecast) setUnits(rows []row) (typical vector) {
	var total, onGPUHosts [dims]float64
	for _, r := range rows {
		capacity := vectorOf(r.host.Capacity())
		for dim, q := range capacity {
			total[dim] += float64(q)
			if capacity[gpuDim] > 0 {
				onGPUHosts[dim] += float64(q)
			}
		}
	}
	gpu := max(total[gpuDim], float64(api.Device))
	for dim := range dims {
		f.unit[dim] = cpuMemoryWorth * gpu / max(total[dim], 1)
		typical[dim] = api.Quantity(onGPUHosts[dim] / gpu * float64(api.Device))
	}
	f.unit[gpuDim] = 1
	typical[gpuDim] = api.Device
	return typical
}

// size is the worth of v's CPU and memory.
func (f *forecast) size(v vector) float64 {
	return mul(float64(v[cpuDim]), f.unit[cpuDim]) + mul(float64(v[memoryDim]), f.unit[memoryDim])
}

// price sets the mix against what the hosts have free.
func (f *forecast) price(rows []row) {
	f.version++
	f.emptyHosts = 0
	var free, capacity [dims]float64
	var gaps byGap
	var groups []hostGroup
	indexOf := map[classSet]int{}
	for _, r := range rows {
		if r.state == nil {
			continue
		}
		i, known := indexOf[r.classes]
		if !known {
			i = len(groups)
			indexOf[r.classes] = i
			groups = append(groups, hostGroup{classes: r.classes})
		}
		if r.state.key.empty {
			f.emptyHosts++
		}
		for _, gap := range r.state.gaps {
			gaps[gap]++
		}
		for dim, q := range vectorOf(r.host.Capacity()) {
			has := float64(r.state.key.free[dim]) + mul(turnover, float64(q))
			capacity[dim] += float64(q)
			free[dim] += has
			groups[i].free[dim] += has
		}
	}

	untilFull := f.mixesIn(free)
	f.gaps.solve(f.shares, untilFull+mul(overrun, f.mixesIn(capacity)), &gaps)
	f.scarcity = make(map[classSet]*[dims]float64, len(groups))
	for _, g := range groups {
		f.scarcity[g.classes] = new([dims]float64)
	}
	for dim := range dims {
		for i, pressure := range pressures(groups, f.classes, dim, untilFull) {
			f.scarcity[groups[i].classes][dim] = scarcityWeight * min(pressure, maxPressure) * f.unit[dim]
		}
	}
}

// mixesIn returns how many times over the mix can arrive before one resource of supply runs out.
func (f *forecast) mixesIn(supply [dims]float64) float64 {
	times := math.Inf(1)
	for dim, demand := range f.demand {
		if demand > 0 && supply[dim] > 0 {
			times = min(times, supply[dim]/demand)
		}
	}
	if math.IsInf(times, 1) {
		return 1
	}
	return times
}
