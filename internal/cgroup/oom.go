package cgroup

import (
	"path/filepath"
	"strconv"
	"strings"
)

// OutOfMemory reports whether the kernel has killed a process of the group for lack
// of memory. Whoever has run a process in the group must ask before Release.
func (g *Group) OutOfMemory() bool {
	if g.tree.memory == "" {
		return false
	}
	var killed bool
	if g.tree.v2 {
		killed = count(read(g.memoryDir(), "memory.events"), "oom_kill") > 0
	} else {
		killed = killedBeneath(g.memoryDir())
	}
	g.spent = g.spent || killed
	return killed
}

// killedBeneath is for v1, which counts a kill only in the victim's own group.
func killedBeneath(dir string) bool {
	if count(read(dir, "memory.oom_control"), "oom_kill") > 0 {
		return true
	}
	for _, child := range children(dir) {
		if killedBeneath(child) {
			return true
		}
	}
	return false
}

// ExceededLimit reports whether a group that is OutOfMemory ran out under its own
// limit. Otherwise the machine ran out, or a cgroup above the tree did.
func (g *Group) ExceededLimit() bool {
	switch {
	case g.limits.Memory <= 0:
		return false
	case g.tree.v2:
		return count(read(g.memoryDir(), "memory.events"), "oom") > 0
	case g.ooms == nil:
		// The kernel does not tell, and the limit is the likelier cause.
		return true
	}
	return g.ooms.total() > g.treeOOMs.total()-g.treeOOMsBefore
}

// watchOOMs prepares for ExceededLimit on v1. There the kernel notifies the group whose
// limit was met and all groups beneath it, and none if the machine ran out. So a group
// met its own limit if it was notified more often than the tree, which has no limit.
func (g *Group) watchOOMs() {
	if g.treeOOMs = g.tree.ooms.Load(); g.treeOOMs != nil {
		g.ooms = newOOMCounter(g.memoryDir())
		g.treeOOMsBefore = g.treeOOMs.total()
	}
}

func (g *Group) memoryDir() string { return filepath.Join(g.tree.memory, g.name) }

// count reads one line of a file such as memory.events.
func count(text, name string) uint64 {
	for line := range strings.Lines(text) {
		if digits, ok := strings.CutPrefix(strings.TrimSpace(line), name+" "); ok {
			n, _ := strconv.ParseUint(digits, 10, 64)
			return n
		}
	}
	return 0
}
