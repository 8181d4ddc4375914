package process

import (
	"fmt"
	"log"
	"sync"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
)

// cgroups gives each attempt its cgroup, in a tree that is made for the first attempt with limits.
type cgroups struct {
	reaper *reaper
	name   string
	// retired is the cgroup of an attempt of a retired supervisor, or empty.
	retired string

	// opening is held while the tree is made, and guards opened and tree.
	opening sync.Mutex
	opened  bool
	// tree is nil if the host gives none.
	tree *cgroup.Tree
	// closing ends the warden. background waits for that, and for the removal of stale trees.
	closing    chan struct{}
	background sync.WaitGroup
}

func newCgroups(name string, reaper *reaper) *cgroups {
	c := &cgroups{reaper: reaper, name: name, closing: make(chan struct{})}
	c.background.Go(func() { logFailure(cgroup.Destroy(cgroup.Own().StaleTrees(name)...)) })
	return c
}

// ShareCoresWith names the cgroup of any attempt of a retired supervisor, so that the attempts
// of both stay off each other's dedicated cores. It must come before any Prepare.
func (d *Driver) ShareCoresWith(retired string) { d.cgroups.retired = retired }

// acquire returns nil for an attempt that runs in no cgroup of its own.
func (c *cgroups) acquire(limits *cgroup.Limits) (*cgroup.Group, error) {
	if limits == nil {
		return nil, nil
	}
	tree, err := c.open(limits.NeedCgroup())
	if tree == nil {
		return nil, err
	}
	return tree.Acquire(*limits)
}

// open makes the tree once. A failure that may pass is returned, and the next attempt
// tries again, since going on without a tree would leave every later attempt unlimited.
// If the tree is required, every failure is returned.
func (c *cgroups) open(required bool) (*cgroup.Tree, error) {
	c.opening.Lock()
	defer c.opening.Unlock()
	if c.tree != nil || c.opened && !required {
		return c.tree, nil
	}
	home, err := cgroup.ForSupervisor()
	if err != nil {
		return nil, err
	}
	c.tree, err = home.Open(c.name)
	if err != nil && (required || cgroup.IsShortage(err)) {
		return nil, fmt.Errorf("make a cgroup: %w", err)
	}
	c.opened = true
	if err != nil {
		log.Printf("attempts run without cgroups: %v", err)
		return nil, nil
	}
	if c.retired != "" {
		follow := c.tree.ShareCoresWith(c.retired)
		c.background.Go(func() { follow(c.closing) })
	}
	tried := make(chan struct{}, 1)
	c.background.Go(func() { c.maintainWarden(tried) })
	<-tried
	return c.tree, nil
}

// close is for when no attempt runs any more.
func (c *cgroups) close() {
	if c.tree != nil {
		logFailure(c.tree.Close())
	}
	close(c.closing)
	c.background.Wait()
}
