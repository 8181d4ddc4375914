package pack

import (
	"math"

	"github.com/billet-sched/billet/pkg/api"
)

// The weights of the costs. They were chosen on the generated workloads of package
// placement's tests, and on no real trace.
const (
	// cpuMemoryWorth is what all of a pool's CPU, or all its memory, is worth beside all its GPUs.
	// It is small, since strandedCost covers the part that GPUs depend on.
	cpuMemoryWorth = 0.002
	// multiGPUWeight is small, since single-GPU tasks can still use what a large task cannot.
	multiGPUWeight = 0.07
	fitWeight      = 0.001
	// unseenLarge is how many tasks that need a whole host are expected though none
	// has been seen. It makes the last empty hosts expensive.
	unseenLarge = 0.5
	// scarcityWeight is the surcharge on hosts that constrained tasks will just fill, which is a pressure of 1.
	scarcityWeight = 0.3
	maxPressure    = 1.5
)

// The parts of a placement's cost.
const (
	sharesCost   = iota // the worth that a share takes from its device
	strandedCost        // GPU left without the CPU and memory to use it
	multiGPUCost        // unused devices lost to tasks that need several
	scarcityCost        // capacity taken from tasks that cannot go elsewhere
	roomCost            // room lost to tasks without a GPU
	fitCost             // what is left over, and the use of an empty host
	costParts
)

// costs are in thousandths of a GPU. Only differences between hosts mean anything.
type costs [costParts]float64

func (c *costs) total() (sum float64) {
	for _, part := range c {
		sum += part
	}
	return sum
}

// valuation caches the prices of a host state under one version of the forecast.
type valuation struct {
	version  uint64
	gapWorth float64
	waste    costs
	scarcity *[dims]float64
}

func (f *forecast) value(s *hostState) {
	s.valuation = valuation{version: f.version, scarcity: f.scarcity[s.key.classes]}
	for _, gap := range s.gaps {
		s.gapWorth += f.gaps.worth[gap]
	}
	s.waste = f.waste(s.key.free, s.gapWorth)
}

// cost prices need on a host that it fits: mainly, by how much it raises the host's expected waste.
// For a share it also says how much is free on the device to take. A task that holds the host alone takes all of it.
func (f *forecast) cost(s *hostState, need vector, holdsHost bool) (c costs, gap api.Quantity) {
	if s.version != f.version {
		f.value(s)
	}
	before := s.key.free
	gapWorth := s.gapWorth
	var after vector
	var taken [dims]float64
	for dim, q := range need {
		after[dim] = before[dim] - q
		taken[dim] = float64(q)
	}
	if share := need[gpuDim]; isShare(share) {
		gap, taken[gpuDim] = f.gapFor(s, share)
		after[gpuDim] = before[gpuDim]
		gapWorth -= taken[gpuDim]
		if gap == api.Device { // An unused device becomes a gap.
			after[gpuDim] -= api.Device
			gapWorth += float64(api.Device)
		}
	}

	if holdsHost {
		for dim, q := range before {
			taken[dim] = float64(q)
		}
		c[fitCost] = taken[gpuDim] + f.size(before)
	} else {
		c = f.waste(after, gapWorth)
		for part := range c {
			c[part] -= s.waste[part]
		}
		c[sharesCost] = taken[gpuDim]
		c[fitCost] = mul(fitWeight, f.size(after))
		if s.key.empty {
			wanted := f.needEmpty + unseenLarge/float64(max(f.emptyHosts, 1))
			c[fitCost] += mul(wanted, mul(multiGPUWeight, float64(before[gpuDim]))+f.size(before))
		}
	}
	if s.scarcity != nil {
		for dim, q := range taken {
			c[scarcityCost] += mul(s.scarcity[dim], q)
		}
	}
	return c, gap
}

// gapFor returns what is free on the device that loses the least worth to a share, and that loss.
func (f *forecast) gapFor(s *hostState, share api.Quantity) (best api.Quantity, leastLoss float64) {
	leastLoss = math.Inf(1)
	try := func(gap api.Quantity) {
		if gap < share {
			return
		}
		if loss := f.gaps.worth[gap] - f.gaps.worth[gap-share]; loss < leastLoss {
			best, leastLoss = gap, loss
		}
	}
	for _, gap := range s.gaps {
		try(gap)
	}
	try(min(s.key.free[gpuDim], api.Device)) // An unused device, if there is one.
	return best, leastLoss
}

// waste is what a host with so much free is expected to leave unused. The GPU in free is the unused devices.
func (f *forecast) waste(free vector, gapWorth float64) (c costs) {
	// The half keeps rounding from losing an exact fit.
	cpu, memory := float64(free[cpuDim])+0.5, float64(free[memoryDim])+0.5
	if gpu := float64(free[gpuDim]) + gapWorth; gpu >= 1 {
		c[strandedCost] = f.strandedGPU(cpu, memory, gpu)
	}
	if devices := int64(free[gpuDim] / api.Device); devices > 0 {
		for i := range f.multiGPU {
			s := &f.multiGPU[i]
			tasks := int64(min(s.tasksIn(cpu, memory), float64(devices/s.devices)))
			c[multiGPUCost] += mul(multiGPUWeight*s.weight, float64(free[gpuDim])-mul(float64(tasks), s.gpu))
		}
	}
	var room float64
	for i := range f.noGPU {
		s := &f.noGPU[i]
		room += mul(s.weight, float64(int64(s.tasksIn(cpu, memory))))
	}
	c[roomCost] = -room
	return c
}

// strandedGPU estimates how much of gpu will go unused for want of CPU or memory. Each shape's shortfall
// is squared, since leaner tasks make up for a small one. Once hardly any shape fits at all, everything is lost.
func (f *forecast) strandedGPU(cpu, memory, gpu float64) float64 {
	var squares, shutOut float64
	for i := range f.singleGPU {
		s := &f.singleGPU[i]
		tasks := s.tasksIn(cpu, memory)
		if short := gpu - mul(tasks, s.gpu); short > 0 {
			squares += mul(s.weight, short*short)
		}
		if tasks < 1 {
			shutOut += s.weight
		}
	}
	// The eighth power is near 0 until nearly all shapes are shut out.
	for range 3 {
		shutOut *= shutOut
	}
	stranded := squares / gpu
	return stranded + mul(shutOut, gpu-stranded)
}
