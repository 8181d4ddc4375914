package cgroup

import (
	"math"
	"path/filepath"
	"strconv"
	"strings"
)

// A Go program dies if it cannot start a thread, and a supervisor's attempts die with it.
// So the tree gets most, but not all, of the host's process slots, and an attempt most of those.

// minSpareSlots is the least that a tree leaves for the agent, the supervisor and the rest of the host.
const minSpareSlots = 128

// treeSlots returns how many processes and threads a tree in dir may have, or 0 if unknown.
func treeSlots(dir string) int64 {
	limits := []string{read("/proc/sys/kernel", "pid_max"), read("/proc/sys/kernel", "threads-max")}
	for above := filepath.Dir(dir); above != filepath.Dir(above); above = filepath.Dir(above) {
		limits = append(limits, read(above, "pids.max"))
	}
	slots := int64(math.MaxInt64)
	for _, text := range limits {
		if limit, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil {
			slots = min(slots, limit)
		}
	}
	if slots == math.MaxInt64 {
		return 0
	}
	return max(slots-max(slots/10, minSpareSlots), slots/2)
}

// limitProcesses caps the tree.
func (t *Tree) limitProcesses(dir string) error {
	slots := treeSlots(dir)
	t.slots.Store(slots)
	if slots == 0 {
		return nil
	}
	return write(dir, "pids.max", strconv.FormatInt(slots, 10))
}

// limitProcesses caps a new group, so that one which forks without end leaves slots for its neighbours.
func (g *Group) limitProcesses(dir string, _, _ Limits) error {
	slots := g.tree.slots.Load()
	if slots == 0 {
		return nil
	}
	return write(dir, "pids.max", strconv.FormatInt(slots-slots/4, 10))
}
