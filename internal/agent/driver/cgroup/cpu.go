package cgroup

import (
	"cmp"
	"runtime"
	"strconv"
)

const core = 1000

// weigh counts the tree as one busy thread for each core, so that its tasks
// together can neither starve the agent nor be starved by a single neighbour.
func (t *Tree) weigh(dir string) error {
	return t.setWeight(dir, int64(runtime.NumCPU())*core)
}

func (g *Group) weigh(dir string, from, to Limits) error {
	milliCPU := cmp.Or(to.MilliCPU, core)
	if milliCPU == cmp.Or(from.MilliCPU, core) {
		return nil
	}
	return g.tree.setWeight(dir, milliCPU)
}

// setWeight gives one core the kernel's default weight, within the kernel's range.
func (t *Tree) setWeight(dir string, milliCPU int64) error {
	type weightScale struct {
		file                 string
		perCore, least, most int64
	}
	scale := weightScale{file: "cpu.shares", perCore: 1024, least: 2, most: 1 << 18}
	if t.v2 {
		scale = weightScale{file: "cpu.weight", perCore: 100, least: 1, most: 10000}
	}
	// The first bound keeps the product from overflowing.
	weight := min(milliCPU, scale.most*core) * scale.perCore / core
	weight = min(max(weight, scale.least), scale.most)
	return write(dir, scale.file, strconv.FormatInt(weight, 10))
}
