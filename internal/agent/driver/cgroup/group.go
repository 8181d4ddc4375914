package cgroup

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

const (
	core = 1000
	// MinMemory is the lowest limit set. Under less, the kernel fails to create the
	// process at all, which would look like a fault of the host.
	MinMemory = 8 << 20
)

// Limits are an attempt's.
type Limits struct {
	// MilliCPU is a weight, which counts only while cores are contended. Zero weighs one core.
	MilliCPU int64 `json:"milli_cpu,omitempty"`
	// Memory is in bytes, swap included. Zero means no limit.
	Memory int64 `json:"memory,omitempty"`
}

// Group holds the processes of one attempt. One goroutine at a time may use it.
type Group struct {
	tree *Tree
	name string
	dirs []string
	// entryFiles are the open files by which a process gets in: the tasks file of each v1
	// hierarchy, or the v2 directory.
	entryFiles []*os.File
	limits     Limits
	// noReuse means that Release destroys the group.
	noReuse bool
	// excused counts the kills for memory that were not of the attempt's own processes.
	excused uint64
	// ooms and treeOOMs are set on v1, for a group with a memory limit.
	ooms, treeOOMs *oomCounter
	treeOOMsBefore uint64
}

func (g *Group) create() error {
	for _, parent := range g.tree.dirs {
		dir := filepath.Join(parent, g.name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		g.dirs = append(g.dirs, dir)
		path := filepath.Join(dir, "tasks")
		mode := os.O_WRONLY
		if g.tree.v2 {
			path = dir
			mode = os.O_RDONLY
		}
		file, err := os.OpenFile(path, mode, 0)
		if err != nil {
			return err
		}
		g.entryFiles = append(g.entryFiles, file)
	}
	return g.limitProcesses()
}

func (g *Group) limit(to Limits) error {
	t := g.tree
	to.MilliCPU = cmp.Or(to.MilliCPU, core)
	if t.cpu != "" && to.MilliCPU != cmp.Or(g.limits.MilliCPU, core) {
		if err := t.setWeight(filepath.Join(t.cpu, g.name), to.MilliCPU); err != nil {
			return err
		}
	}
	g.limits = to
	if to.Memory <= 0 {
		return nil
	}
	g.limits.Memory = max(to.Memory, MinMemory)
	g.noReuse = true
	dir := g.memoryDir()
	bytes := strconv.FormatInt(g.limits.Memory, 10)
	file := "memory.limit_in_bytes"
	swapFile := "memory.memsw.limit_in_bytes"
	swap := bytes
	if t.v2 {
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

// Dirs returns what Destroy needs to end the group, from any process.
func (g *Group) Dirs() []string { return g.dirs }

// MemoryLimit returns the limit in force, or zero.
func (g *Group) MemoryLimit() int64 { return g.limits.Memory }

// Processes lists the live processes in the group.
func (g *Group) Processes() []int { return processes(g.dirs[0]) }

// Release kills what is left in the group, and returns once that is gone.
func (g *Group) Release() error {
	if !g.noReuse && g.empty() && g.tree.keep(g) {
		return nil
	}
	return g.destroy()
}

// empty is false if in doubt.
func (g *Group) empty() bool {
	pids, err := tryRead(g.dirs[0], "cgroup.procs")
	return err == nil && len(parsePIDs(pids)) == 0 && len(children(g.dirs[0])) == 0
}

// gone reports whether something else has removed the group. systemd removes every
// empty group beneath a unit that stops.
func (g *Group) gone() bool {
	return slices.ContainsFunc(g.dirs, missing)
}

func (g *Group) destroy() error {
	g.ooms.close()
	g.closeEntryFiles()
	return Destroy(g.dirs...)
}

func (g *Group) closeEntryFiles() {
	for _, file := range g.entryFiles {
		_ = file.Close()
	}
}
