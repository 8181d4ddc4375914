package oom

import (
	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/pkg/api"
)

const reasonHostOOM = "out of memory: the host ran out, and the kernel killed one of its processes"

// Reason says why the kernel killed a process of the group for memory, or "" if it did not.
func Reason(group *cgroup.Group) string {
	switch {
	case group == nil || !group.OutOfMemory():
		return ""
	case group.MemoryLimit() == 0:
		return reasonHostOOM + "; work with no memory request goes first"
	}
	limit := api.Quantity(group.MemoryLimit()).Text(api.Memory)
	if group.ExceededLimit() {
		return "out of memory: it went over its own limit of " + limit + ", and the kernel killed one of its processes"
	}
	return reasonHostOOM + ", though it was within its request of " + limit
}
