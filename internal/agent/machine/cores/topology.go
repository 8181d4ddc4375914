// Package cores owns the layout of a host's CPUs, and the choice of the cores that a task gets to itself.
package cores

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Topology is the CPUs that an agent may use.
type Topology struct {
	All Set `json:"all"`
	// Nodes has the cores of each NUMA node, the fastest first. They all have one size, so that a scheduler
	// need only count them: smaller physical cores are joined, and those that are left over are only in All.
	Nodes [][]Set `json:"nodes"`
}

// CoreSize returns the number of logical CPUs in each core, or zero if there is none.
func (t Topology) CoreSize() int {
	if len(t.Nodes) == 0 {
		return 0
	}
	return len(t.Nodes[0][0])
}

// CPUs returns the number of CPUs to tell the scheduler, which divides it by CoreSize.
// So the CPUs that are left over count as less than a core.
func (t Topology) CPUs() int {
	inCores := len(slices.Concat(t.Nodes...)) * t.CoreSize()
	return min(len(t.All), inCores+t.CoreSize()-1)
}

// physicalCore is the CPUs of one core that the agent may use.
type physicalCore struct {
	cpus Set
	// speed is the kernel's figure, or zero.
	node, speed int
}

const cpuDir = "sys/devices/system/cpu"

// Detect reads the topology of the calling process from a Linux root directory. Elsewhere it is empty.
func Detect(root fs.FS) Topology {
	all := Affinity(root).Within(ParseSet(read(root, cpuDir, "online")))
	var found []physicalCore
	for left := all; len(left) > 0; {
		dir := fmt.Sprintf("%s/cpu%d", cpuDir, left[0])
		siblings := ParseSet(read(root, dir, "topology/thread_siblings_list"))
		core := physicalCore{cpus: siblings.Within(left).Plus(left[:1])}
		core.speed, _ = strconv.Atoi(read(root, dir, "cpu_capacity"))
		if links, _ := fs.Glob(root, dir+"/node[0-9]*"); len(links) > 0 {
			core.node, _ = strconv.Atoi(strings.TrimPrefix(path.Base(links[0]), "node"))
		}
		found = append(found, core)
		left = left.Minus(core.cpus)
	}
	return Topology{All: all, Nodes: evenOut(found)}
}

// Affinity returns the CPUs that the calling process may run on, which a cpuset narrows too.
func Affinity(root fs.FS) Set { return AllowedIn(read(root, "proc/self", "status")) }

// AllowedIn reads the affinity from a process's status file in /proc.
func AllowedIn(status string) Set {
	_, rest, _ := strings.Cut(status, "Cpus_allowed_list:")
	list, _, _ := strings.Cut(rest, "\n")
	return ParseSet(list)
}

func read(root fs.FS, dir, name string) string {
	text, _ := fs.ReadFile(root, path.Join(dir, name))
	return strings.TrimSpace(string(text))
}

// evenOut joins the smaller cores of each node into sets of the largest core's size.
func evenOut(found []physicalCore) (nodes [][]Set) {
	size := 0
	for _, core := range found {
		size = max(size, len(core.cpus))
	}
	// Among like cores, CPU 0's comes last, since the kernel does much of its own work there.
	slices.SortStableFunc(found, func(a, b physicalCore) int {
		return cmp.Or(a.node-b.node, len(b.cpus)-len(a.cpus), b.speed-a.speed, min(b.cpus[0], 1)-min(a.cpus[0], 1))
	})
	for i, core := range found {
		if i == 0 || core.node != found[i-1].node {
			nodes = append(nodes, nil)
		}
		node := &nodes[len(nodes)-1]
		if at := slices.IndexFunc(*node, func(s Set) bool { return len(s)+len(core.cpus) <= size }); at >= 0 {
			(*node)[at] = (*node)[at].Plus(core.cpus)
		} else {
			*node = append(*node, core.cpus)
		}
	}
	for i := range nodes {
		nodes[i] = slices.DeleteFunc(nodes[i], func(s Set) bool { return len(s) < size })
	}
	return slices.DeleteFunc(nodes, func(node []Set) bool { return len(node) == 0 })
}
