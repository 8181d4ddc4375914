// Package cgroup owns the control groups that attempts run in: making them beneath
// the process's own, setting their limits, emptying them and removing them.
package cgroup

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup/systemd"
	"github.com/billet-sched/billet/internal/agent/machine"
)

// leaf is the group that an agent moves itself into on v2, where a group that holds
// processes can give no controller to its children.
const leaf = "billet-agent"

const serviceAdvice = "run it as a system service with Delegate=yes, as the packages do"

// Home is where groups can be made. A directory is empty if there is none.
type Home struct {
	// V1 has a directory for each controller. Several may have the same.
	V1 map[string]string
	// Unified is in the v2 hierarchy. It is used only if neither cpu nor memory can be in v1.
	Unified string
}

// Own returns the process's own cgroups.
func Own() Home {
	h, _ := findOwn()
	return h
}

// findOwn fails only for a shortage, which says nothing about whether there are cgroups.
func findOwn() (Home, error) {
	dirs, err := machine.CgroupDirs(append(controllerNames(), cpuset, "")...)
	if IsShortage(err) {
		return Home{}, err
	}
	h := Home{V1: dirs, Unified: dirs[""]}
	delete(h.V1, "")
	if filepath.Base(h.Unified) == leaf {
		h.Unified = filepath.Dir(h.Unified)
	}
	return h, nil
}

// Prepare readies h for Open, in this process or one that it starts later, and tries it out. It returns
// those of the controllers cpu, memory and pids that a tree will have. The error says what cannot be enforced, and why.
func (h Home) Prepare() (controllers []string, err error) {
	service, delegation := h.directService()
	inScope := needsScope(service)
	if delegation == nil && !inScope {
		delegation = h.delegate(service)
	}
	t, err := h.openForTrial()
	if err != nil {
		return nil, fmt.Errorf("cannot enforce CPU and memory requests, or kill children that leave a task's process group: %w", err)
	}
	defer t.Close()
	has := t.has
	if inScope {
		// The supervisor makes its own home, in ForSupervisor. That is beside the service, and is given the same controllers.
		has = func(name string) bool { return slices.Contains(listed(h.Unified, "cgroup.controllers"), name) }
	}
	var missing []string
	for _, c := range []struct{ name, enforces string }{
		{cpu, "CPU requests"}, {memory, "memory requests"}, {pids, "a limit on processes"},
	} {
		if has(c.name) {
			controllers = append(controllers, c.name)
		} else {
			missing = append(missing, c.enforces)
		}
	}
	if len(missing) == 0 {
		return controllers, nil
	}
	return controllers, fmt.Errorf("cannot enforce %s: %w", strings.Join(missing, " or "),
		cmp.Or(t.failure, delegation, errors.New("the agent's cgroup lacks the controller")))
}

// openForTrial opens a tree under a name that no supervisor has.
func (h Home) openForTrial() (*Tree, error) { return h.Open(rand.Text()) }

// delegate lets the children of the v2 group have the controllers that it has itself.
// service is the result of directService.
func (h Home) delegate(service *systemd.Service) error {
	if h.Unified == "" {
		return nil
	}
	wanted := slices.DeleteFunc(listed(h.Unified, "cgroup.controllers"), func(c string) bool {
		return slices.Contains(listed(h.Unified, "cgroup.subtree_control"), c)
	})
	if len(wanted) == 0 {
		return nil
	}
	// The hierarchy's root, which has no type, may hold processes all the same.
	if _, err := os.Stat(filepath.Join(h.Unified, "cgroup.type")); err == nil {
		if err := h.moveToLeaf(service); err != nil {
			return err
		}
	}
	return enable(h.Unified, wanted)
}

// moveToLeaf leaves the v2 group without processes, if that takes moving only this one.
func (h Home) moveToLeaf(service *systemd.Service) error {
	inside := parsePIDs(read(h.Unified, "cgroup.procs"))
	switch {
	case len(inside) == 0:
		return nil
	case !slices.Equal(inside, []int{os.Getpid()}):
		return fmt.Errorf("the agent shares cgroup %s with other processes; %s", h.Unified, serviceAdvice)
	}
	if err := h.checkService(service); err != nil {
		return err
	}
	dir := filepath.Join(h.Unified, leaf)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return write(dir, "cgroup.procs", strconv.Itoa(os.Getpid()))
}

// listed returns those of the controllers that a v2 file names.
func listed(dir, file string) []string { return known(read(dir, file)) }

// known returns those of the controllers that are among the words of text.
func known(text string) []string {
	names := controllerNames()
	return slices.DeleteFunc(strings.Fields(text), func(c string) bool { return !slices.Contains(names, c) })
}

func enable(dir string, names []string) error {
	if len(names) == 0 {
		return nil
	}
	return write(dir, "cgroup.subtree_control", "+"+strings.Join(names, " +"))
}
