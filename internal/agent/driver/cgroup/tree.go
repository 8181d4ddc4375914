package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	// prefix begins the name of every Tree.
	prefix = "billet."
	// maxIdle bounds the groups kept for use again.
	maxIdle = 64
)

// Tree is one supervisor's group, which holds a Group for each attempt. It is safe
// for concurrent use.
type Tree struct {
	v2 bool
	// dirs has a directory for each hierarchy. dirOf has one of those for each controller that the tree has.
	dirs  []string
	dirOf map[string]string
	// unmade is the v1 directory for devices, until a group needs it. While a cgroup has
	// children there, the kernel does not let systemd replace its rules.
	unmade string
	// given lists the controllers that a v2 tree passes on to its groups.
	given []string
	// slots is the tree's limit on processes and threads.
	slots atomic.Int64
	// homeTasks has, for each v1 directory, the tasks file of the process's own group, by which a thread returns.
	homeTasks map[string]*os.File
	// failure is why a hierarchy could not be used.
	failure error
	// ooms is set on v1 with the memory controller.
	ooms    atomic.Pointer[oomCounter]
	cpusets cpusets

	mu   sync.Mutex
	made int
	idle []*Group
	// unconfigured is set from making a directory again until configure succeeds.
	unconfigured bool
}

// Open makes a tree in h, and proves that a process can be started in it. The name
// must be this process's alone for as long as it lives.
func (h Home) Open(name string) (*Tree, error) {
	name = fmt.Sprintf("%s%s.%d", prefix, name, os.Getpid())
	t := newTree()
	t.addV1(h, memory, name)
	t.addV1(h, cpu, name)
	if len(t.dirs) > 0 {
		for _, c := range controllers {
			t.addV1(h, c.name, name)
		}
	} else if h.Unified != "" {
		t.noteFailure(t.addV2(h.Unified, name))
	}
	if IsShortage(t.failure) {
		// A tree without one of its hierarchies would outlast the shortage.
		return nil, errors.Join(t.failure, t.Close())
	}
	if len(t.dirs) == 0 {
		return nil, cmp.Or(t.failure, errors.New("this system has no cgroups"))
	}
	t.cpusets.own = newCpusetTree(t.v2, h.V1[cpuset], t.dirs[0])
	if err := t.try(); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func newTree() *Tree {
	return &Tree{dirOf: map[string]string{}, homeTasks: map[string]*os.File{}}
}

// has reports whether the tree has the controller.
func (t *Tree) has(controller string) bool { return t.dirOf[controller] != "" }

// noteFailure keeps the first reason why a hierarchy cannot be used, or else a shortage.
func (t *Tree) noteFailure(err error) {
	if t.failure == nil || IsShortage(err) {
		t.failure = err
	}
}

// IsShortage reports whether err means that the host lacks something for the moment.
func IsShortage(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{syscall.EAGAIN, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOSPC}, errno)
}

// StaleTrees returns the trees that other processes made under the name.
func (h Home) StaleTrees(name string) (dirs []string) {
	own := fmt.Sprintf("%s%s.%d", prefix, name, os.Getpid())
	for _, home := range append(slices.Collect(maps.Values(h.V1)), h.Unified) {
		for _, dir := range children(home) {
			if base := filepath.Base(dir); base != own && strings.HasPrefix(base, prefix+name+".") {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// mkdir makes a tree's directory. One that exists was left by a process with the same id.
func mkdir(dir string) error {
	if err := destroy(dir); err != nil {
		return err
	}
	return os.Mkdir(dir, 0o755)
}

// addV1 makes the tree's directory in the controller's hierarchy, which it may share with others.
func (t *Tree) addV1(h Home, controller, name string) {
	home := h.V1[controller]
	if home == "" {
		return
	}
	dir := filepath.Join(home, name)
	if !slices.Contains(t.dirs, dir) {
		tasks, err := os.OpenFile(filepath.Join(home, "tasks"), os.O_WRONLY, 0)
		if err != nil {
			t.noteFailure(err)
			return
		}
		if controller == devices {
			t.unmade = dir
		} else if err := mkdir(dir); err != nil {
			_ = tasks.Close()
			t.noteFailure(err)
			return
		}
		t.dirs = append(t.dirs, dir)
		t.homeTasks[dir] = tasks
	}
	t.dirOf[controller] = dir
}

func (t *Tree) addV2(home, name string) error {
	dir := filepath.Join(home, name)
	if err := mkdir(dir); err != nil {
		return err
	}
	t.v2 = true
	t.dirs = []string{dir}
	enabled, err := os.ReadFile(filepath.Join(home, "cgroup.subtree_control"))
	if err != nil {
		return err
	}
	t.given = known(string(enabled))
	for _, controller := range t.given {
		t.dirOf[controller] = dir
	}
	// A BPF program does this controller's work, in any group.
	t.dirOf[devices] = dir
	return nil
}

// configure sets up the tree's new directories.
func (t *Tree) configure() error {
	if t.v2 {
		if err := enable(t.dirs[0], t.given); err != nil {
			return err
		}
		// A move between two groups needs the right to write to this file, which an unprivileged agent's attempts would have.
		if err := os.Chmod(filepath.Join(t.dirs[0], "cgroup.procs"), 0o444); err != nil {
			return err
		}
	}
	for _, c := range controllers {
		if !t.has(c.name) || c.configure == nil {
			continue
		}
		if err := c.configure(t, t.dirOf[c.name]); err != nil {
			return err
		}
	}
	return nil
}

// try proves that a process can be started in the tree.
func (t *Tree) try() error {
	if err := t.configure(); err != nil {
		return err
	}
	g, err := t.Acquire(Limits{})
	if err != nil {
		return err
	}
	attr := &syscall.ProcAttr{Sys: &syscall.SysProcAttr{}}
	var failure error
	err = g.Enter(attr.Sys, func() { failure = TryFork(attr) })
	if err == nil && failure != nil {
		err = fmt.Errorf("start a process in cgroup %s: %w", g.dirs[0], failure)
	}
	return errors.Join(err, g.Release())
}

// TryFork reports whether a child with attr gets as far as exec, and runs nothing. The
// steps before exec fail with the same numbers as exec itself, such as ENOENT for a missing
// cgroup or directory, so the child is given a program whose name alone is too long.
func TryFork(attr *syscall.ProcAttr) error {
	_, err := syscall.ForkExec(strings.Repeat("x", 8192), []string{"x"}, attr)
	if errors.Is(err, syscall.ENAMETOOLONG) {
		return nil
	}
	return err
}

// restore makes the tree's directories again if something else has removed them. needed is about to be used.
func (t *Tree) restore(needed string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if needed == t.unmade {
		t.unmade = ""
	}
	for _, dir := range t.dirs {
		if dir == t.unmade || !missing(dir) {
			continue
		}
		t.unconfigured = true
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	if !t.unconfigured {
		return nil
	}
	err := t.configure()
	t.unconfigured = err != nil
	return err
}

// Dirs returns what Destroy needs to end the whole tree.
func (t *Tree) Dirs() []string { return slices.Concat(t.dirs, t.cpusets.dirs()) }

// Close destroys the tree.
func (t *Tree) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range t.idle {
		g.closeEntryFiles()
	}
	for _, file := range t.homeTasks {
		_ = file.Close()
	}
	t.ooms.Load().close()
	t.cpusets.close()
	return Destroy(t.Dirs()...)
}

// Acquire returns an empty group with the limits. One with a memory limit is always
// new, since files that an earlier attempt left in a tmpfs would count against it.
func (t *Tree) Acquire(limits Limits) (*Group, error) {
	for _, controller := range limits.required() {
		if !t.has(controller) {
			return nil, fmt.Errorf("the supervisor's cgroup lacks the %s controller", controller)
		}
	}
	if !t.has(memory) {
		limits.Memory = 0
	}
	g := t.take(limits)
	for g.gone() {
		_ = g.destroy()
		g = t.take(limits)
	}
	if err := g.limit(limits); err != nil {
		return nil, errors.Join(err, g.destroy())
	}
	return g, nil
}

// take returns an idle group, or one that is still to be created.
func (t *Tree) take(limits Limits) *Group {
	t.mu.Lock()
	defer t.mu.Unlock()
	if limits.Cores != nil {
		t.made++
		return &Group{tree: t, name: dedicatedPrefix + strconv.Itoa(t.made)}
	}
	for i, g := range slices.Backward(t.idle) {
		if limits.Memory <= 0 && slices.Equal(g.limits.HiddenDevices, limits.HiddenDevices) {
			t.idle = slices.Delete(t.idle, i, i+1)
			return g
		}
	}
	t.made++
	return &Group{tree: t, name: strconv.Itoa(t.made)}
}

// keep takes a group for use again, if there is room.
func (t *Tree) keep(g *Group) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.idle) == maxIdle {
		return false
	}
	t.idle = append(t.idle, g)
	return true
}
