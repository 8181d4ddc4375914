package cgroup

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/agent/machine"
)

// Hiding a device only adds to the rules of the cgroups above, such as a unit's DeviceAllow.

func hidesDevices(l Limits) bool { return len(l.HiddenDevices) > 0 }

// hideDevices acts on a new group. One that is used again hides the same devices already.
func (g *Group) hideDevices(dir string, from, to Limits) (err error) {
	switch {
	case slices.Equal(from.HiddenDevices, to.HiddenDevices):
		return nil
	case g.tree.v2:
		err = attachDeviceFilter(dir, to.HiddenDevices)
	default:
		err = denyDevices(dir, to.HiddenDevices)
	}
	if err != nil {
		return fmt.Errorf("hide devices: %w", err)
	}
	return nil
}

// denyDevices is for v1.
func denyDevices(dir string, hidden []machine.Device) error {
	for _, device := range hidden {
		if err := write(dir, "devices.deny", fmt.Sprintf("c %s rw", device)); err != nil {
			return err
		}
	}
	// In a group that lists what is allowed, the kernel accepts a denial and ignores
	// it, if the device is allowed by a rule with a wildcard.
	allowed, err := tryRead(dir, "devices.list")
	if err != nil {
		return err
	}
	for line := range strings.Lines(allowed) {
		rule := strings.Fields(line)
		if len(rule) != 3 || rule[0] != "c" || !strings.ContainsAny(rule[2], "rw") {
			continue
		}
		for _, device := range hidden {
			if slices.Contains([]string{"*:*", fmt.Sprintf("%d:*", device.Major), fmt.Sprintf("*:%d", device.Minor)}, rule[1]) {
				return fmt.Errorf("the agent's cgroup allows %s by the rule %q, from which cgroups v1 can make no exception",
					device, strings.TrimSpace(line))
			}
		}
	}
	return nil
}

// TryHiding returns nil if a tree in h can hide the devices from a group.
func (h Home) TryHiding(hidden []machine.Device) error {
	t, err := h.openForTrial()
	if err != nil {
		return err
	}
	g, err := t.Acquire(Limits{HiddenDevices: hidden})
	if err == nil {
		err = g.Release()
	}
	return errors.Join(err, t.Close())
}
