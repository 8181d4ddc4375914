package cgroup

// controller is one thing that a tree can limit. Each function may be nil, and is given
// the directory that holds the controller's files.
type controller struct {
	// name is the kernel's.
	name string
	// neededFor, if set, says which groups use the controller. It spares the others a v1 hierarchy,
	// which costs time at every start.
	neededFor func(Limits) bool
	// configure sets up a tree's new directory.
	configure func(t *Tree, dir string) error
	// limit changes a group's limits, which are zero in a new group and
	// the last attempt's in one that is used again.
	limit func(g *Group, dir string, from, to Limits) error
}

// The names of the controllers.
const (
	cpu     = "cpu"
	memory  = "memory"
	pids    = "pids"
	devices = "devices"
)

// controllers begins with those that every group uses.
var controllers = []controller{
	{name: memory, configure: (*Tree).countOOMs, limit: (*Group).limitMemory},
	{name: cpu, configure: (*Tree).weigh, limit: (*Group).weigh},
	{name: pids, configure: (*Tree).limitProcesses, limit: (*Group).limitProcesses},
	{name: devices, neededFor: hidesDevices, limit: (*Group).hideDevices},
}

func controllerNames() (names []string) {
	for _, c := range controllers {
		names = append(names, c.name)
	}
	return names
}
