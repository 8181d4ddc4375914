package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/billet-sched/billet/internal/agent/machine/cores"
)

const (
	// dedicatedPrefix begins the name of a group that has cores of its own. The next release's supervisor goes by it.
	dedicatedPrefix = "dedicated-"
	// sharedGroup is the v1 cpuset of a supervisor and of all its other attempts.
	sharedGroup = "shared"
	cpusFile    = "cpuset.cpus"
	// maxSweeps bounds the search for processes that were forked while their parents were moved.
	maxSweeps = 10
)

var errNoCpuset = errors.New("the agent's cgroup lacks the cpuset controller; " + serviceAdvice)

// cpusetTree is the cpusets of one supervisor, which need not be this process.
type cpusetTree struct {
	v2     bool
	v1Home string
	// attempts is a directory of the supervisor's Tree. dir has the cpusets, and on v2 is the same.
	attempts, dir string
	// gathered means that the supervisor's processes are in the v1 sharedGroup.
	gathered bool
}

// newCpusetTree takes the home in the v1 hierarchy, which may be empty, and a directory of a Tree.
func newCpusetTree(v2 bool, v1Home, attempts string) cpusetTree {
	t := cpusetTree{v2: v2, v1Home: v1Home, attempts: attempts, dir: attempts}
	if !v2 {
		t.dir = filepath.Join(v1Home, filepath.Base(attempts))
	}
	return t
}

func isDedicated(dir string) bool { return strings.HasPrefix(filepath.Base(dir), dedicatedPrefix) }

func hasCpuset(dir string) bool {
	return slices.Contains(strings.Fields(read(dir, "cgroup.controllers")), cpuset)
}

// usable reports whether the tree can have cpusets. A v2 group that gives its children
// no controller yet may hold processes, and then must not begin to.
func (t *cpusetTree) usable() bool {
	if !t.v2 {
		return t.v1Home != ""
	}
	home := filepath.Dir(t.dir)
	return hasCpuset(home) && len(listed(home, "cgroup.subtree_control")) > 0
}

// available returns the CPUs that the tree's parent has now.
func (t *cpusetTree) available() cores.Set {
	file := cpusFile
	if t.v2 {
		file += ".effective"
	}
	return cores.ParseSet(read(filepath.Dir(t.dir), file))
}

// held returns the CPUs of the dedicated groups. It accepts a nil tree.
func (t *cpusetTree) held() (cpus cores.Set) {
	if t == nil {
		return nil
	}
	for _, dir := range children(t.dir) {
		if isDedicated(dir) {
			cpus = cpus.Plus(cores.ParseSet(read(dir, cpusFile)))
		}
	}
	return cpus
}

// prepare puts the tree's attempts in cpusets, unless they are.
func (t *cpusetTree) prepare() error {
	if t.gathered {
		// On v1, a CPU that has been offline returns only to the root.
		return write(t.dir, cpusFile, t.available().String())
	}
	if err := t.create(); err != nil || t.v2 {
		return err
	}
	err := t.gather()
	t.gathered = err == nil
	return err
}

func (t *cpusetTree) create() error {
	if !t.usable() {
		return errNoCpuset
	}
	if t.v2 {
		return errors.Join(enable(filepath.Dir(t.dir), []string{cpuset}), enable(t.dir, []string{cpuset}))
	}
	if err := makeV1Cpuset(t.dir, t.available()); err != nil {
		return err
	}
	return makeV1Cpuset(filepath.Join(t.dir, sharedGroup), t.available())
}

// makeV1Cpuset gives it all its parent's memory nodes.
func makeV1Cpuset(dir string, cpus cores.Set) error {
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := write(dir, "cpuset.mems", read(filepath.Dir(dir), "cpuset.mems")); err != nil {
		return err
	}
	return write(dir, cpusFile, cpus.String())
}

// sharers returns the supervisor, whose id ends the tree's name, and the processes without dedicated cores.
func (t *cpusetTree) sharers() []int {
	pids := parsePIDs(strings.TrimPrefix(filepath.Ext(t.attempts), "."))
	for _, dir := range children(t.attempts) {
		if !isDedicated(dir) {
			pids = append(pids, processes(dir)...)
		}
	}
	return pids
}

// gather moves the sharers into the v1 sharedGroup, in which all that they start is then born at no cost.
func (t *cpusetTree) gather() error {
	dir := filepath.Join(t.dir, sharedGroup)
	moved := map[int]bool{}
	for range maxSweeps {
		outside := t.sharers()
		for _, pid := range parsePIDs(read(dir, "cgroup.procs")) {
			moved[pid] = true
		}
		outside = slices.DeleteFunc(outside, func(pid int) bool { return moved[pid] })
		if len(outside) == 0 {
			break
		}
		for _, pid := range outside {
			moved[pid] = true
			if err := write(dir, "cgroup.procs", strconv.Itoa(pid)); err != nil && !errors.Is(err, syscall.ESRCH) {
				return err
			}
		}
	}
	return nil
}

// vacate undoes gather, if dir is a v1 cpuset tree. Its supervisor and warden must not be killed with it.
func vacate(dir string) {
	for _, pid := range parsePIDs(read(filepath.Join(dir, sharedGroup), "cgroup.procs")) {
		_ = write(filepath.Dir(dir), "cgroup.procs", strconv.Itoa(pid))
	}
}

// confine keeps the attempts without dedicated cores to some CPUs.
func (t *cpusetTree) confine(shared cores.Set) error {
	if err := t.prepare(); err != nil {
		return err
	}
	if t.v2 {
		// This covers the groups that a retired supervisor has yet to make.
		if err := write(t.dir, cpusFile, shared.Plus(t.held()).String()); err != nil {
			return err
		}
	}
	for _, dir := range children(t.dir) {
		if isDedicated(dir) {
			continue
		}
		// The kernel says ENODEV while a group is being removed.
		if err := write(dir, cpusFile, shared.String()); err != nil && !errors.Is(err, syscall.ENODEV) && !missing(dir) {
			return err
		}
	}
	return nil
}
