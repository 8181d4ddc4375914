package cgroup

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Kills counts the processes that the kernel has killed for memory in h itself, and in
// any group beneath it that lacks the memory controller. ok is false if it is not known.
func (h Home) Kills() (kills uint64, ok bool) {
	dir := h.V1[memory]
	file := "memory.oom_control"
	if dir == "" {
		dir = h.Unified
		file = "memory.events.local"
	}
	if dir == "" {
		return 0, false
	}
	text, err := tryRead(dir, file)
	return count(text, "oom_kill"), err == nil
}

// Killable lists the other processes whose kills Kills would count. On v2 it may list more.
func (h Home) Killable() []int {
	if h.V1[memory] == "" {
		return processes(h.Unified)
	}
	return slices.DeleteFunc(parsePIDs(read(h.V1[memory], "cgroup.procs")), func(pid int) bool { return pid == os.Getpid() })
}

// CountsKills reports whether OutOfMemory can tell.
func (g *Group) CountsKills() bool { return g.tree.has(memory) }

// OutOfMemory reports whether the kernel has killed a process of the group for lack
// of memory. Whoever has run a process in the group must ask before Release.
func (g *Group) OutOfMemory() bool {
	if !g.CountsKills() {
		return false
	}
	killed := g.Kills() > g.excused
	if !g.tree.v2 {
		killed = killed || killedBeneath(g.dirOf(memory))
	}
	g.noReuse = g.noReuse || killed
	return killed
}

// Kills counts the processes of the group that the kernel has killed for lack of memory.
func (g *Group) Kills() uint64 {
	if !g.CountsKills() {
		return 0
	}
	return g.counter("oom_kill")
}

// ExcuseKill has OutOfMemory overlook one of the Kills.
func (g *Group) ExcuseKill() {
	g.excused++
	g.noReuse = true
}

// counter reads one of the group's counts of memory events. A count that could not be
// read would pass for zero, so it waits out a shortage, and gives up its own descriptors.
func (g *Group) counter(name string) uint64 {
	file := "memory.oom_control"
	if g.tree.v2 {
		file = "memory.events"
	}
	for {
		text, err := tryRead(g.dirOf(memory), file)
		if !IsShortage(err) {
			return count(text, name)
		}
		g.noReuse = true
		g.closeEntryFiles()
		time.Sleep(10 * time.Millisecond)
	}
}

// killedBeneath is for v1, which counts a kill only in the victim's own group.
func killedBeneath(dir string) bool {
	return slices.ContainsFunc(children(dir), func(child string) bool {
		return count(read(child, "memory.oom_control"), "oom_kill") > 0 || killedBeneath(child)
	})
}

// ExceededLimit reports whether a group that is OutOfMemory ran out under its own
// limit. Otherwise the machine ran out, or a cgroup above the tree did.
func (g *Group) ExceededLimit() bool {
	switch {
	case g.memoryLimit <= 0:
		return false
	case g.tree.v2:
		return g.counter("oom") > 0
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
	g.treeOOMs = g.tree.ooms.Load()
	if g.treeOOMs != nil {
		g.ooms = newOOMCounter(g.dirOf(memory))
		g.treeOOMsBefore = g.treeOOMs.total()
	}
}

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
