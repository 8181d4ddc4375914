package cgroup

import "strconv"

// MinMemory is the lowest limit set. Under less, the kernel fails to create the
// process at all, which would look like a fault of the host.
const MinMemory = 8 << 20

func (t *Tree) countOOMs(dir string) error {
	if !t.v2 {
		t.ooms.Swap(newOOMCounter(dir)).close()
	}
	return nil
}

func (g *Group) limitMemory(dir string, _, to Limits) error {
	if to.Memory <= 0 {
		return nil
	}
	g.memoryLimit = max(to.Memory, MinMemory)
	g.noReuse = true
	bytes := strconv.FormatInt(g.memoryLimit, 10)
	file := "memory.limit_in_bytes"
	swapFile := "memory.memsw.limit_in_bytes"
	swap := bytes
	if g.tree.v2 {
		file = "memory.max"
		swapFile = "memory.swap.max"
		swap = "0"
	}
	if err := write(dir, file, bytes); err != nil {
		return err
	}
	// A kernel that does not account for swap has no such file.
	_ = write(dir, swapFile, swap)
	g.watchOOMs()
	return nil
}

// MemoryLimit returns the limit in force, or zero.
func (g *Group) MemoryLimit() int64 { return g.memoryLimit }
