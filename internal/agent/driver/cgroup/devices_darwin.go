package cgroup

import (
	"errors"

	"github.com/billet-sched/billet/internal/agent/machine"
)

// attachDeviceFilter is never reached, since no Tree opens without cgroups.
func attachDeviceFilter(string, []machine.Device) error { return errors.ErrUnsupported }
