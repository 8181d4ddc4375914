package cgroup

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A Go program dies if it cannot start a thread, and a supervisor's attempts die with it.
// So the tree gets most, but not all, of the host's process slots, and an attempt a share of those.

// minSpareSlots is the least that a tree leaves for the agent, the supervisor and the rest of the host.
const minSpareSlots = 128

// maxSlots is the kernel's PID_MAX_LIMIT.
const maxSlots = 1 << 22

// treeSlots returns how many processes and threads a tree in dir may have.
func treeSlots(dir string) int64 {
	limits := []string{read("/proc/sys/kernel", "pid_max"), read("/proc/sys/kernel", "threads-max")}
	for above := filepath.Dir(dir); above != filepath.Dir(above); above = filepath.Dir(above) {
		limits = append(limits, read(above, "pids.max"))
	}
	slots := int64(maxSlots)
	for _, text := range limits {
		if limit, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64); err == nil {
			slots = min(slots, limit)
		}
	}
	return max(slots-max(slots/10, minSpareSlots), slots/2, 1)
}

// limitProcesses caps the tree.
func (t *Tree) limitProcesses(dir string) error {
	slots := treeSlots(dir)
	t.slots.Store(slots)
	return write(dir, "pids.max", strconv.FormatInt(slots, 10))
}

// The default limit of an attempt with a small request is an eighth of the tree's, within these bounds.
const leastDefault, mostDefault = 1 << 10, 1 << 15

// processLimit returns an attempt's limit in a tree with so many slots. By default three quarters of
// those are shared out as the host's CPU is, so that an attempt which forks without end leaves slots for its neighbours.
func (l Limits) processLimit(slots int64) int64 {
	if l.Processes > 0 {
		return min(l.Processes, slots)
	}
	shared := slots - slots/4
	limit := min(max(slots/8, leastDefault), mostDefault)
	if l.HostMilliCPU > 0 {
		share := min(float64(l.MilliCPU)/float64(l.HostMilliCPU), 1)
		limit = max(limit, int64(share*float64(shared)))
	}
	return min(limit, shared)
}

func (g *Group) limitProcesses(dir string, _, to Limits) error {
	limit := to.processLimit(g.tree.slots.Load())
	if limit == g.processLimit {
		return nil
	}
	g.processLimit = limit
	return write(dir, "pids.max", strconv.FormatInt(limit, 10))
}

// RefusedForks says why the kernel has refused the group a new process or thread, or "" if it has not.
func (g *Group) RefusedForks() string {
	if g == nil || !g.hasRefusals() {
		return ""
	}
	// Most kernels count a refusal where the fork was, whichever limit caused it. The peak is known since Linux 6.1.
	peak, err := strconv.ParseInt(strings.TrimSpace(read(g.dirOf(pids), "pids.peak")), 10, 64)
	ownLimit := fmt.Sprintf("it reached its limit of %d processes and threads", g.processLimit)
	switch {
	case err != nil:
		return ownLimit + ", or the host had no slot left"
	case peak < g.processLimit:
		return "it could not start a process or thread, since the host had no slot left"
	}
	return ownLimit
}

func (g *Group) hasRefusals() bool { return g.tree.has(pids) && refusedIn(g.dirOf(pids)) }

func refusedIn(dir string) bool {
	return count(read(dir, "pids.events"), "max") > 0 || slices.ContainsFunc(children(dir), refusedIn)
}
