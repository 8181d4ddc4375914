// Package machine owns what an agent finds out about the computer it runs on:
// its capacity, its GPUs and how much of its memory is in use.
package machine

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/billet-sched/billet/pkg/api"
)

// The labels that Detect gives a host.
const (
	LabelOS        = "os"
	LabelArch      = "arch"
	LabelGPUModel  = "gpu_model"
	LabelGPUVendor = "gpu_vendor"
	LabelGPUMemory = "gpu_memory_gib"
)

// Machine is the result of Detect.
type Machine struct {
	// Host is the user's description, completed.
	Host api.Host
	// Warnings says what could not be detected, and what follows from that.
	Warnings []string
	// TotalMemory is the memory detected, whatever the user offers. It is zero if unknown.
	TotalMemory int64

	gpus    gpus
	cgroups []cgroup
	// tasks are the cgroups of the supervisor, which has the membership in tasksMembership.
	tasks           []cgroup
	tasksMembership string
}

// Detect fills in the capacity and labels that given leaves out. It does not
// change given's maps.
func Detect(ctx context.Context, given api.Host) *Machine { return detect(ctx, given, os.DirFS("/")) }

func detect(ctx context.Context, given api.Host, root fs.FS) *Machine {
	m := &Machine{Host: given, cgroups: ownCgroups(root)}
	capacity := api.Resources{api.CPU: m.detectCPU(ctx)}
	labels := map[string]string{LabelOS: runtime.GOOS, LabelArch: runtime.GOARCH}

	if total, err := m.detectMemory(ctx); err == nil {
		capacity[api.Memory] = total
		m.TotalMemory = int64(total)
	} else if _, set := given.Capacity[api.Memory]; !set {
		m.warn("cannot detect memory, so tasks that ask for some will not come here; set it with --capacity memory=SIZE: %v", err)
	}

	m.detectGPUs(ctx, root)
	if n := len(m.gpus.cards); n > 0 {
		capacity[api.GPU] = api.Quantity(n) * api.Device
	}
	maps.Copy(labels, m.gpus.labels())

	maps.Copy(capacity, given.Capacity)
	maps.Copy(labels, given.Labels)
	m.Host.Capacity = capacity
	m.Host.Labels = labels
	return m
}

func (m *Machine) warn(format string, args ...any) {
	m.Warnings = append(m.Warnings, fmt.Sprintf(format, args...))
}

func (m *Machine) detectCPU(ctx context.Context) api.Quantity {
	// NumCPU counts the process's affinity mask, which a cpuset narrows too.
	cores := runtime.NumCPU()
	if n, err := cpu.CountsWithContext(ctx, true); err == nil && n > 0 {
		cores = min(cores, n)
	}
	total := api.Quantity(cores) * api.Core
	for _, group := range m.cgroups {
		if limit, ok := group.cpuLimit(); ok {
			total = min(total, limit)
		}
	}
	return total
}

func (m *Machine) detectMemory(ctx context.Context) (api.Quantity, error) {
	stat, err := mem.VirtualMemoryWithContext(ctx)
	if err != nil {
		return 0, err
	}
	// Explanations give quantities exactly, and 24102Mi reads better than 24681188Ki.
	total := int64(stat.Total) >> 20 << 20
	for _, group := range m.cgroups {
		if limit, ok := group.memoryLimit(); ok {
			total = min(total, limit)
		}
	}
	return api.Quantity(total), nil
}

// MemoryUse is a measurement in bytes.
type MemoryUse struct{ Used, Total int64 }

func (u MemoryUse) share() float64 { return float64(u.Used) / float64(u.Total) }

// Memory measures the memory in use, not counting what the kernel can reclaim.
// Of the machine and the cgroups that limit this process, it describes the
// fullest, since that is where memory runs out first. ok is false if unknown.
func (m *Machine) Memory(ctx context.Context) (use MemoryUse, ok bool) {
	stat, err := mem.VirtualMemoryWithContext(ctx)
	if err != nil || stat.Total == 0 || stat.Available > stat.Total {
		return MemoryUse{}, false
	}
	whole := MemoryUse{Used: int64(stat.Total - stat.Available), Total: int64(stat.Total)}
	return fullest(whole, slices.Concat(m.cgroups, m.tasks)), true
}

// FollowSupervisor makes Memory count the cgroups of that process too. They differ from
// this process's if the supervisor has moved into a systemd scope.
func (m *Machine) FollowSupervisor(pid int) {
	membership, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if string(membership) != m.tasksMembership {
		m.tasks = cgroupsOf(os.DirFS("/"), strconv.Itoa(pid))
		m.tasksMembership = string(membership)
	}
}

func fullest(whole MemoryUse, groups []cgroup) MemoryUse {
	use := whole
	for _, group := range groups {
		limit, ok := group.memoryLimit()
		if !ok || limit >= whole.Total {
			continue
		}
		if used, ok := group.memoryUsed(); ok {
			if own := (MemoryUse{Used: used, Total: limit}); own.share() > use.share() {
				use = own
			}
		}
	}
	return use
}
