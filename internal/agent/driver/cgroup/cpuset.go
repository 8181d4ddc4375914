package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/billet-sched/billet/internal/agent/machine/cores"
)

// cpuset is not in the table of controllers, since it is used only once an attempt has had dedicated cores.
// Entering a cpuset takes time, and before Linux 6.2 it undoes the affinity that the agent was started with.
const cpuset = "cpuset"

// CheckCpusets says why a tree in h could not give attempts dedicated cores. Call Prepare first.
func (h Home) CheckCpusets() error {
	t, err := h.openForTrial()
	if err != nil {
		return err
	}
	defer t.Close()
	own := &t.cpusets.own
	if !t.v2 {
		return own.create()
	}
	// The supervisor's scope is given the same controllers as the service.
	service, _ := h.directService()
	if own.usable() || needsScope(service) && hasCpuset(h.Unified) {
		return nil
	}
	return errNoCpuset
}

// cpusets keeps a tree's attempts off each other's dedicated cores. The kernel's files
// are the only record of who has which, so a group that is removed gives its cores back.
//
// Memory is not bound to a node. The kernel takes it from the node of the CPU that first
// touches it, and from another once that is full, where a binding would kill the task.
type cpusets struct {
	mu  sync.Mutex
	own cpusetTree
	// retired is nil unless a retired supervisor runs attempts.
	retired *cpusetTree
	// all is the CPUs that attempts may use. It is nil until the first has dedicated cores.
	all cores.Set
	// shared is the CPUs of the attempts that have none of their own.
	shared cores.Set
	// sharedTasks is the v1 file by which a thread returns from a dedicated group.
	sharedTasks *os.File
}

// limit keeps a group that holds no process yet to its own cores, or to the shared ones.
func (c *cpusets) limit(g *Group, to Limits) error {
	if to.Cores == nil && !c.own.v2 {
		// It is born in the shared group, which the supervisor is in.
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if to.Cores != nil {
		if err := c.dedicate(g, to); err != nil {
			return fmt.Errorf("dedicate cores: %w", err)
		}
		return nil
	}
	if c.all == nil || write(g.dirs[0], cpusFile, c.shared.String()) == nil {
		return nil
	}
	// systemd has removed the tree, and the new one lacks the controller.
	return c.update()
}

// dedicate gives a new group cores, and moves all other attempts off them.
func (c *cpusets) dedicate(g *Group, to Limits) error {
	g.noReuse = true
	if err := c.own.prepare(); err != nil {
		return err
	}
	c.all = to.Cores.All
	free := c.free()
	chosen := to.Cores.Choose(int(to.MilliCPU/core), free)
	if chosen == nil {
		return fmt.Errorf("too few whole cores are among the free CPUs [%s]", free)
	}
	var err error
	if c.own.v2 {
		err = write(g.dirs[0], cpusFile, chosen.String())
	} else {
		err = c.addV1(g, chosen)
	}
	if err != nil {
		return err
	}
	return c.update()
}

// addV1 gives a group a directory in the cpuset hierarchy.
func (c *cpusets) addV1(g *Group, cpus cores.Set) (err error) {
	if c.sharedTasks == nil {
		c.sharedTasks, err = os.OpenFile(filepath.Join(c.own.dir, sharedGroup, "tasks"), os.O_WRONLY, 0)
		if err != nil {
			return err
		}
	}
	dir := filepath.Join(c.own.dir, g.name)
	g.dirs = append(g.dirs, dir)
	if err := makeV1Cpuset(dir, cpus); err != nil {
		return err
	}
	entry, err := os.OpenFile(filepath.Join(dir, "tasks"), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	g.entryFiles = append(g.entryFiles, entry)
	g.exitFiles = append(g.exitFiles, c.sharedTasks)
	return nil
}

// free returns the CPUs that are online and nobody's own.
func (c *cpusets) free() cores.Set {
	return c.all.Within(c.own.available()).Minus(c.own.held()).Minus(c.retired.held())
}

// update gives the free CPUs to all attempts without cores of their own. The caller holds mu.
func (c *cpusets) update() error {
	if c.all == nil {
		return nil
	}
	before := c.shared
	// A cpuset cannot be empty. The scheduler gives the last core away only when there are no such attempts.
	if free := c.free(); len(free) > 0 {
		c.shared = free
	} else if c.shared == nil {
		c.shared = c.all.Within(c.own.available())
	}
	return errors.Join(c.own.confine(c.shared), c.confineRetired(!slices.Equal(before, c.shared)))
}

// release gives back the cores of a group that has been removed.
func (c *cpusets) release() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.update()
}

// dirs returns the directory of the tree's v1 cpusets, which may not exist yet.
func (c *cpusets) dirs() []string {
	if c.own.v2 || !c.own.usable() {
		return nil
	}
	return []string{c.own.dir}
}

func (c *cpusets) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.sharedTasks.Close()
	c.dropRetired()
}
