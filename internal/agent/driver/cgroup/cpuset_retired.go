package cgroup

import (
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/billet-sched/billet/internal/agent/machine/cores"
)

// followEvery is how often a supervisor looks at a retired one's cgroups, which tells it nothing of its own accord.
const followEvery = time.Second

// ShareCoresWith keeps the tree's attempts and those of a retired supervisor off each other's dedicated cores.
// group is the first of the Dirs of any Group of that supervisor's. Call it before Acquire, and then run
// follow, which returns once that supervisor has gone or done is closed.
func (t *Tree) ShareCoresWith(group string) (follow func(done <-chan struct{})) {
	c := &t.cpusets
	c.retired = new(newCpusetTree(t.v2, c.own.v1Home, filepath.Dir(group)))
	if c.own.usable() && len(cores.ParseSet(read(c.retired.dir, cpusFile))) > 0 {
		// It has given out dedicated cores, or this supervisor's predecessor has.
		c.all = cores.Affinity(os.DirFS("/"))
	}
	c.lookAtRetired()
	return func(done <-chan struct{}) {
		for present := true; present; present = c.lookAtRetired() {
			select {
			case <-done:
				return
			case <-time.After(followEvery):
			}
		}
	}
}

// lookAtRetired catches up with the retired supervisor, and reports whether that is still there.
func (c *cpusets) lookAtRetired() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.retired == nil {
		return false
	}
	if missing(c.retired.attempts) {
		c.dropRetired()
	}
	if err := c.update(); err != nil {
		log.Printf("keep attempts off dedicated cores: %v", err)
	}
	return c.retired != nil
}

// confineRetired keeps the retired supervisor's attempts to the shared CPUs.
func (c *cpusets) confineRetired(changed bool) error {
	switch {
	case c.retired == nil || missing(c.retired.attempts):
		return nil
	case !c.retired.usable():
		// The first release's tree has no controllers under systemd before 254.
		return setAffinity(c.retired.sharers(), c.shared, changed)
	}
	if err := c.retired.confine(c.shared); err != nil && !missing(c.retired.attempts) {
		return err
	}
	return nil
}

// dropRetired removes the v1 cpusets of a retired supervisor that needs none, since the first release's does not know of them.
func (c *cpusets) dropRetired() {
	if r := c.retired; r != nil && r.gathered && len(r.held()) == 0 {
		vacate(r.dir)
		_ = removeAll(r.dir)
	}
	c.retired = nil
}
