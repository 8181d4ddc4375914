package cgroup

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup/systemd"
)

// Before version 254, systemd starts a service's process in the service's own cgroup. On
// v2 the kernel refuses that once the cgroup gives controllers to its children. So if
// tasks with limits outlived the agent beneath its service, no agent could start again
// until they had ended. They go into a scope beside the service instead.

// directService returns the service in whose own writable v2 cgroup this process runs, or nil.
func (h Home) directService() (*systemd.Service, error) {
	if h.Unified == "" || len(listed(h.Unified, "cgroup.controllers")) == 0 {
		return nil, nil
	}
	if unix.Access(h.Unified, unix.W_OK) != nil {
		// Nothing can be enforced, here or in a scope.
		return nil, nil
	}
	if !slices.Contains(parsePIDs(read(h.Unified, "cgroup.procs")), os.Getpid()) {
		return nil, nil
	}
	return systemd.ServiceOf(h.Unified)
}

// needsScope accepts a nil service.
func needsScope(service *systemd.Service) bool {
	return service != nil && service.Delegated && service.LeavesProcesses && os.Geteuid() == 0
}

// checkService says why the agent must not enable controllers in its cgroup, if that is a service's.
func (h Home) checkService(service *systemd.Service) error {
	switch {
	case !strings.HasSuffix(h.Unified, ".service"):
		return nil
	case service == nil || !service.Delegated:
		return fmt.Errorf("systemd has put the agent in %s itself; %s", h.Unified, serviceAdvice)
	case service.LeavesProcesses:
		return fmt.Errorf("%s has KillMode=process and does not run as root, "+
			"so it needs DelegateSubgroup=%s, from systemd 254", service.Name, leaf)
	}
	return nil
}

// ForSupervisor returns the home for a supervisor's tree. It first moves the calling process
// into a scope, if the tree could not outlive the agent where it is.
func ForSupervisor() (Home, error) {
	home, err := findOwn()
	if err != nil {
		return Home{}, err
	}
	service, err := home.directService()
	if err != nil && os.Geteuid() == 0 {
		return Home{}, err
	}
	if needsScope(service) {
		if err := service.MoveToScope(); err != nil {
			return Home{}, err
		}
		home, err = findOwn()
		if err != nil {
			return Home{}, err
		}
	}
	if systemd.IsOwnScope(home.Unified) {
		return home, home.delegate(nil)
	}
	return home, nil
}
