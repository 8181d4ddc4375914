package solver

import (
	"iter"
	"math"
	"math/bits"
	"slices"
)

// mul rounds a product before anything is added to it. Otherwise the compiler fuses
// the two on some processors, and plans would differ between machines. Every
// product that goes into a sum must come from here. To check, look for FMADD and
// FMSUB in the output of GOARCH=arm64 go build -gcflags=-S.
func mul(a, b float64) float64 { return float64(a * b) }

func inf() float64 { return math.Inf(1) }

// random is SplitMix64. The search restarts it for each round, so a round depends on
// nothing but the placement that it starts from. Another generator would change the plans.
type random uint64

func (r *random) skip(draws int) { *r += random(draws) * 0x9e3779b97f4a7c15 }

func (r *random) below(n int) int {
	r.skip(1)
	high, _ := bits.Mul64(mix(uint64(*r)), uint64(n))
	return int(high)
}

func (r *random) pick(from []int32) int32 { return from[r.below(len(from))] }

// upTo yields each number below n if there are no more than limit, and otherwise limit random ones.
func (r *random) upTo(limit, n int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := range min(limit, n) {
			if n > limit {
				i = r.below(n)
			}
			if !yield(i) {
				return
			}
		}
	}
}

func mix(z uint64) uint64 {
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// hash is FNV-1a, continued from seed and then mixed.
func hash(seed uint64, text string) uint64 {
	for i := range len(text) {
		seed = (seed ^ uint64(text[i])) * 0x100000001b3
	}
	return mix(seed)
}

// without returns a copy of a list, less the items that drop is true for.
func without[T any](list []T, drop func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(list), drop)
}

func numbersBelow(n int) []int32 {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return numbers
}
