package pack

import (
	"math"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// vector holds the resources that are priced. Other resources only put a task in a constraint class.
type vector [dims]api.Quantity

const (
	gpuDim = iota
	cpuDim
	memoryDim
	dims
)

// vectorOf clamps amounts, so that counts of tasks worked out from them fit an int64.
func vectorOf(a fleet.Amounts) vector {
	const most = 1 << 60
	return vector{gpuDim: a.GPU, cpuDim: min(a.CPU, most), memoryDim: min(a.Memory, most)}
}

func (v *vector) covers(need *vector) bool {
	return v[gpuDim] >= need[gpuDim] && v[cpuDim] >= need[cpuDim] && v[memoryDim] >= need[memoryDim]
}

func isShare(gpu api.Quantity) bool { return gpu > 0 && gpu < api.Device }

// mul rounds its product. Without that, some processors fuse it with a following
// addition, and choose another host than the rest.
func mul(a, b float64) float64 { return float64(a * b) }

// logarithm is the natural one, to five places. Unlike math.Log it is the same on every processor.
func logarithm(x float64) float64 {
	fraction, exponent := math.Frexp(x)
	if fraction < math.Sqrt2/2 {
		fraction += fraction
		exponent--
	}
	z := (fraction - 1) / (fraction + 1)
	square := mul(z, z)
	return mul(float64(exponent), math.Ln2) + mul(z, 2+mul(square, 2.0/3+mul(square, 2.0/5)))
}
