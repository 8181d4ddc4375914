package container

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"

	"github.com/billet-sched/billet/internal/agent/driver"
)

// addDevices adds the device files, libraries, variables and hooks that the host's CDI specs give for a container's devices.
func addDevices(spec *oci.Spec, config *driver.ContainerConfig) error {
	if len(config.Devices) == 0 {
		return nil
	}
	dirs := config.CDIDirs
	if len(dirs) == 0 {
		dirs = cdi.DefaultSpecDirs
	}
	specs, err := cdi.NewCache(cdi.WithAutoRefresh(false), cdi.WithSpecDirs(dirs...))
	if err != nil {
		return err
	}
	var names []string
	for _, aliases := range config.Devices {
		name := findDevice(specs, aliases)
		if name == "" {
			return undescribed(aliases, dirs, specs)
		}
		names = append(names, name)
	}
	if _, err := specs.InjectDevices(spec, names...); err != nil {
		return fmt.Errorf("apply the CDI spec of its GPUs: %w", err)
	}
	// The attempt's cgroup is the supervisor's to set up.
	spec.Linux.Resources = nil
	// Devices in a user namespace are bind mounts, and runc would look for each on the host by its path inside.
	for _, name := range names {
		device := specs.GetDevice(name)
		for _, node := range slices.Concat(device.ContainerEdits.DeviceNodes, device.GetSpec().ContainerEdits.DeviceNodes) {
			if node.HostPath != "" && node.HostPath != node.Path {
				spec.Linux.Devices = slices.DeleteFunc(spec.Linux.Devices, func(d oci.LinuxDevice) bool { return d.Path == node.Path })
				spec.Mounts = append(spec.Mounts, oci.Mount{Destination: node.Path, Source: node.HostPath, Options: []string{"bind"}})
			}
		}
	}
	return nil
}

// findDevice returns the name of the device that the first known alias stands for, or "".
func findDevice(specs *cdi.Cache, aliases []string) string {
	for _, alias := range aliases {
		for _, name := range specs.ListDevices() {
			device := specs.GetDevice(name)
			// The vendors' tools add a device that has every card.
			if name == alias || device.Name != "all" && hasFile(device, alias) {
				return name
			}
		}
	}
	return ""
}

func hasFile(device *cdi.Device, path string) bool {
	for _, node := range device.ContainerEdits.DeviceNodes {
		if node.Path == path {
			return true
		}
	}
	return false
}

// undescribed is the failure of an attempt that has a GPU for which the host has no CDI spec.
func undescribed(aliases, dirs []string, specs *cdi.Cache) error {
	reason := fmt.Sprintf("its GPU cannot be given to a container, since no CDI spec in %s on its host describes %s; "+
		"generate one with the vendor's tool, such as nvidia-ctk cdi generate", strings.Join(dirs, " or "), strings.Join(aliases, " or "))
	faults := specs.GetErrors()
	for _, file := range slices.Sorted(maps.Keys(faults)) {
		reason += fmt.Sprintf("; %s cannot be used: %v", file, errors.Join(faults[file]...))
	}
	return refusal("%s", reason)
}
