package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/billet-sched/billet/internal/agent/machine"
	"github.com/billet-sched/billet/internal/agent/machine/cores"
)

// Limits are an attempt's.
type Limits struct {
	// MilliCPU is a weight, which counts only while cores are contended. Zero weighs one core.
	MilliCPU int64 `json:"milli_cpu,omitempty"`
	// Memory is in bytes, swap included. Zero means no limit.
	Memory int64 `json:"memory,omitempty"`
	// Processes bounds its processes and threads. Zero stands for the default, which
	// follows from the share that MilliCPU is of HostMilliCPU.
	Processes    int64 `json:"processes,omitempty"`
	HostMilliCPU int64 `json:"host_milli_cpu,omitempty"`
	// HiddenDevices are those that it cannot open. It does not start where they cannot be hidden.
	HiddenDevices []machine.Device `json:"hidden_devices,omitempty"`
	// Cores, if set, gives it MilliCPU in whole cores of that topology, which all other attempts stay off.
	Cores *cores.Topology `json:"cores,omitempty"`
	// Required names the controllers that it does not start without. Others are used if the tree has them.
	Required []string `json:"required,omitempty"`
}

// required returns the controllers that the attempt does not start without.
func (l Limits) required() []string {
	if hidesDevices(l) {
		return append(slices.Clone(l.Required), devices)
	}
	return l.Required
}

// NeedCgroup reports whether the attempt must not run outside a cgroup of its own.
func (l Limits) NeedCgroup() bool { return len(l.required()) > 0 || l.Cores != nil }

// Group holds the processes of one attempt. One goroutine at a time may use it.
type Group struct {
	tree *Tree
	name string
	dirs []string
	// entryFiles are the open files by which a process gets in: the tasks file of each v1
	// hierarchy, or the v2 directory.
	entryFiles []*os.File
	// exitFiles are the v1 files by which a thread gets out again.
	exitFiles []*os.File
	// limits are the last that were asked for, and memoryLimit and processLimit are in force.
	limits                    Limits
	memoryLimit, processLimit int64
	// noReuse means that Release destroys the group.
	noReuse bool
	// excused counts the kills for memory that were not of the attempt's own processes.
	excused uint64
	// ooms and treeOOMs are set on v1, for a group with a memory limit.
	ooms, treeOOMs *oomCounter
	treeOOMsBefore uint64
}

// dirOf returns the directory that holds the group's files of a controller which the tree has.
func (g *Group) dirOf(controller string) string {
	return filepath.Join(g.tree.dirOf[controller], g.name)
}

// limit makes the directories that the group lacks, and sets its limits.
func (g *Group) limit(to Limits) error {
	if g.tree.v2 {
		if err := g.create(g.tree.dirs[0]); err != nil {
			return err
		}
	}
	for _, c := range controllers {
		if !g.tree.has(c.name) {
			continue
		}
		if c.neededFor == nil || c.neededFor(to) {
			if err := g.create(g.tree.dirOf[c.name]); err != nil {
				return err
			}
		}
		dir := g.dirOf(c.name)
		if c.limit == nil || !slices.Contains(g.dirs, dir) {
			continue
		}
		if err := c.limit(g, dir, g.limits, to); err != nil {
			return err
		}
	}
	g.limits = to
	return g.tree.cpusets.limit(g, to)
}

// create makes the group's directory in one of the tree's, unless it has done so.
func (g *Group) create(parent string) error {
	dir := filepath.Join(parent, g.name)
	if slices.Contains(g.dirs, dir) {
		return nil
	}
	if err := g.tree.restore(parent); err != nil {
		return err
	}
	err := os.Mkdir(dir, 0o755)
	if err != nil {
		return err
	}
	g.dirs = append(g.dirs, dir)
	var entry *os.File
	if g.tree.v2 {
		entry, err = os.Open(dir)
	} else {
		entry, err = os.OpenFile(filepath.Join(dir, "tasks"), os.O_WRONLY, 0)
		g.exitFiles = append(g.exitFiles, g.tree.homeTasks[parent])
	}
	if err != nil {
		return err
	}
	g.entryFiles = append(g.entryFiles, entry)
	return nil
}

// Dirs returns what Destroy needs to end the group, from any process.
func (g *Group) Dirs() []string { return g.dirs }

// Processes lists the live processes in the group.
func (g *Group) Processes() []int { return processes(g.dirs[0]) }

// Release kills what is left in the group, and returns once that is gone.
func (g *Group) Release() error {
	// The count of refused forks cannot be reset, and would be held against the next attempt.
	if !g.noReuse && g.empty() && !g.hasRefusals() && g.tree.keep(g) {
		return nil
	}
	return g.destroy()
}

// empty is false if in doubt.
func (g *Group) empty() bool {
	procs, err := tryRead(g.dirs[0], "cgroup.procs")
	return err == nil && len(parsePIDs(procs)) == 0 && len(children(g.dirs[0])) == 0
}

// gone reports whether something else has removed the group. systemd removes every
// empty group beneath a unit that stops.
func (g *Group) gone() bool {
	return slices.ContainsFunc(g.dirs, missing)
}

func (g *Group) destroy() error {
	g.ooms.close()
	g.closeEntryFiles()
	err := Destroy(g.dirs...)
	if g.limits.Cores != nil {
		err = errors.Join(err, g.tree.cpusets.release())
	}
	return err
}

func (g *Group) closeEntryFiles() {
	for _, file := range g.entryFiles {
		_ = file.Close()
	}
}
