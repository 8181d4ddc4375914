package sandbox

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/machine"
)

// protectCgroups keeps an unprivileged agent's attempts in their cgroups, and their limits as they are,
// though the files belong to their user. tree is the directory that holds the attempts' groups, or "".
func protectCgroups(p *plan, tree string) error {
	for _, point := range p.cgroups {
		var stat unix.Statfs_t
		_ = unix.Statfs(point, &stat)
		if stat.Type != unix.CGROUP_SUPER_MAGIC && stat.Type != unix.CGROUP2_SUPER_MAGIC {
			continue // Another mount covers it.
		}
		if err := makeReadOnly(point); err != nil {
			return err
		}
		if stat.Type == unix.CGROUP2_SUPER_MAGIC && p.mayChangeCgroup {
			if err := showOnlyTree(point, tree); err != nil {
				return err
			}
		}
	}
	return nil
}

// showOnlyTree hides the v2 groups that a process could start a child in, since CLONE_INTO_CGROUP
// ignores that a mount is read-only. Within the tree, a file's mode refuses that. Programs can still read their limits.
func showOnlyTree(point, tree string) error {
	hierarchy, err := mountMirror(point)
	if err != nil {
		return err
	}
	defer hierarchy.close()
	// Programs know version 2 by this file.
	if err := hierarchy.show(listing{entries: map[string]uint64{"cgroup.controllers": 0}}); err != nil {
		return err
	}
	name, ok := beneath(point, tree)
	if !ok {
		return nil
	}
	if err := hierarchy.makeDirs(filepath.Dir(name)); err != nil {
		return err
	}
	return hierarchy.add(name)
}

// mayChangeCgroup reports whether the process's user may move processes out of its v2 cgroup, or make groups beneath that.
func mayChangeCgroup() bool {
	dirs, err := machine.CgroupDirs("")
	if err != nil {
		return true
	}
	// A move needs the right to write to this file in a group that is above both ends.
	for dir := dirs[""]; dir != "" && dir != "/"; dir = filepath.Dir(dir) {
		if unix.Access(filepath.Join(dir, "cgroup.procs"), unix.W_OK) == nil {
			return true
		}
	}
	return false
}
