package pack

import (
	"math"

	"github.com/billet-sched/billet/pkg/api"
)

// byGap has an entry for each amount that can be free on one device.
type byGap [api.Device + 1]float64

const (
	// decay is the factor by which each wasted thousandth of a device makes a way
	// to fill it less likely.
	decay = 0.9
	// sizeWeight is the part of a gap's worth that goes by its size alone, squared. It
	// covers shares not seen yet, and settles ties in favour of the fuller device.
	sizeWeight = 0.1
	// The solution moves slowly, so a few rounds from the last one do unless a share is new.
	warmRounds = 8
	coldRounds = 48
)

// gapPrices says what the free part of a device is worth to the shares to come.
//
// That is the dual of the cutting-stock problem: put the expected shares into
// the pool's gaps, and into as few unused devices as possible. It is solved in
// a smoothed form by iterative scaling. Each size of share has a multiplier, and a way
// to fill a gap is as likely as the product of its shares' multipliers, times decay
// to the power of what it wastes. The multipliers are adjusted until each size is used
// as often as it is expected. So if the pool has plenty of gaps that only rare shares
// fit, those come to be worth nothing, and the rare shares go there.
type gapPrices struct {
	worth byGap
	// multiplier is by size of share, and zero for one that has not been solved for.
	multiplier byGap
}

// solve takes shares in ascending order, expected so many times over, and the number of gaps of each size.
func (g *gapPrices) solve(shares []weighted, times float64, gaps *byGap) {
	rounds := warmRounds
	var devices float64
	for _, s := range shares {
		size := s.need[gpuDim]
		devices += mul(s.weight*times, float64(size)/float64(api.Device))
		if g.multiplier[size] == 0 {
			g.multiplier[size] = 1 / float64(len(shares))
			rounds = coldRounds
		}
	}
	ways := g.ways(shares)
	for range rounds {
		for i, used := range g.expectedUse(shares, &ways, gaps, devices) {
			size := shares[i].need[gpuDim]
			step := min(max(shares[i].weight*times/used, 1.0/256), 256)
			// The more of a share go into one device, the more sharply its use follows its multiplier.
			for n := api.Device / size; n > 0; n /= 2 {
				step = math.Sqrt(step)
			}
			g.multiplier[size] *= step
		}
		ways = g.ways(shares)
	}
	// Multipliers that suited a very different mix can overflow. The next solution then starts cold.
	finite := ways[api.Device] < math.MaxFloat64
	if !finite {
		g.multiplier = byGap{}
	}
	perLog := -1 / logarithm(decay)
	for i := range api.Device {
		gap := float64(i)
		var filled float64
		if finite {
			filled = min(max(gap+mul(perLog, logarithm(ways[i])), 0), float64(api.Device))
		}
		g.worth[i] = mul(1-sizeWeight, filled) + mul(sizeWeight, gap*gap/float64(api.Device))
	}
	g.worth[api.Device] = float64(api.Device)
}

// ways sums, for each gap, the likelihoods of all the ways to fill it.
func (g *gapPrices) ways(shares []weighted) (ways byGap) {
	unfilled := 1.0
	for gap := range api.Device + 1 {
		sum := unfilled
		for i := 0; i < len(shares) && shares[i].need[gpuDim] <= gap; i++ {
			size := shares[i].need[gpuDim]
			sum += mul(g.multiplier[size], ways[gap-size])
		}
		ways[gap] = sum
		unfilled = mul(unfilled, decay)
	}
	return ways
}

// expectedUse returns how many of each share the present multipliers put into the gaps and into new devices.
func (g *gapPrices) expectedUse(shares []weighted, ways, gaps *byGap, devices float64) []float64 {
	// reach is the flow through each size of gap, divided by its ways.
	var reach byGap
	for gap, n := range gaps {
		reach[gap] = n / ways[gap]
	}
	reach[api.Device] = devices
	used := make([]float64, len(shares))
	for gap := api.Device; gap > 0; gap-- {
		for i := 0; reach[gap] > 0 && i < len(shares) && shares[i].need[gpuDim] <= gap; i++ {
			size := shares[i].need[gpuDim]
			flow := mul(reach[gap], g.multiplier[size])
			reach[gap-size] += flow
			used[i] += mul(flow, ways[gap-size])
		}
	}
	return used
}
