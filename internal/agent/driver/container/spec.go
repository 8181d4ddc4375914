package container

import (
	"slices"

	oci "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/billet-sched/billet/internal/agent/driver"
)

// ociVersion is the oldest version of the runtime specification that has all that a spec uses.
const ociVersion = "1.0.2"

// capabilities are Docker's defaults, less those that mean nothing outside the host's own user namespace.
var capabilities = []string{
	"CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
	"CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
	// These have no effect either, but the kernel refuses to run a program whose file asks for one that is lacking.
	"CAP_AUDIT_WRITE", "CAP_NET_BIND_SERVICE", "CAP_NET_RAW",
}

// specOf describes an attempt's container, but for its namespaces, its mounts of host paths and its working directory.
func specOf(attempt driver.Attempt) (*oci.Spec, error) {
	args, err := commandOf(attempt)
	if err != nil {
		return nil, err
	}
	image := attempt.Root
	spec := &oci.Spec{
		Version: ociVersion,
		Root:    &oci.Root{Path: rootDir},
		Process: &oci.Process{
			Args:            args,
			User:            oci.User{UID: uint32(image.User.UID), GID: uint32(image.User.GID)},
			Capabilities:    &oci.LinuxCapabilities{Bounding: capabilities},
			NoNewPrivileges: true,
		},
		Mounts: kernelMounts(),
		Linux: &oci.Linux{
			UIDMappings: mappingsOf(image.UIDs),
			GIDMappings: mappingsOf(image.GIDs),
			MaskedPaths: []string{
				"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats",
				"/proc/sched_debug", "/proc/scsi", "/proc/timer_list", "/proc/timer_stats",
				"/sys/devices/virtual/powercap", "/sys/firmware",
			},
			ReadonlyPaths: []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"},
			Seccomp:       seccompProfile(),
		},
	}
	if image.User.UID == 0 {
		spec.Process.Capabilities.Effective = capabilities
		spec.Process.Capabilities.Permitted = capabilities
	}
	if keepsToItsUser(attempt) {
		spec.Process.Capabilities = &oci.LinuxCapabilities{}
	}
	if len(image.UIDs) == 1 {
		// The runtime needs a root in the user namespace, so the only user there has to be that.
		spec.Process.User = oci.User{}
		spec.Linux.UIDMappings[0].ContainerID = 0
		spec.Linux.GIDMappings[0].ContainerID = 0
	}
	if err := addDevices(spec, attempt.Container); err != nil {
		return nil, err
	}
	setGroups(spec, attempt)
	return spec, nil
}

func hasMounts(attempt driver.Attempt) bool { return attempt.Workdir != "" || len(attempt.Mounts) > 0 }

// keepsToItsUser reports whether a container must not act as its image's other users and groups. Under
// those ids it could reach the files that other accounts' containers have left in the host's directories.
func keepsToItsUser(attempt driver.Attempt) bool { return attempt.Root.SharedIDs && hasMounts(attempt) }

func kernelMounts() []oci.Mount {
	plain := []string{"nosuid", "noexec", "nodev"}
	return []oci.Mount{
		{Destination: "/proc", Type: "proc", Source: "proc", Options: plain},
		{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755", "size=64m"}},
		{Destination: "/dev/pts", Type: "devpts", Source: "devpts", Options: []string{"nosuid", "noexec", "newinstance", "ptmxmode=0666", "mode=0620"}},
		// It may take half the host's memory, as the host's own does, and counts towards the attempt's limit.
		{Destination: "/dev/shm", Type: "tmpfs", Source: "shm", Options: []string{"nosuid", "nodev", "mode=1777"}},
		{Destination: "/dev/mqueue", Type: "mqueue", Source: "mqueue", Options: plain},
		// Only a container with a network of its own could mount a sysfs. The bundle's namespace has the host's read-only.
		{Destination: "/sys", Type: "bind", Source: "/sys", Options: []string{"rbind"}},
		// The kernel refuses to mount cgroups v2 directly over the host's mount of it, and runc would then leave the directory empty.
		{Destination: "/sys/fs/cgroup", Type: "tmpfs", Source: "tmpfs", Options: append(plain, "ro")},
		// Java, Go and others find their limits here.
		{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: append(plain, "ro")},
	}
}

func mappingsOf(ranges []driver.IDRange) (mappings []oci.LinuxIDMapping) {
	for _, r := range ranges {
		mappings = append(mappings, oci.LinuxIDMapping{ContainerID: uint32(r.Inside), HostID: uint32(r.Host), Size: uint32(r.Size)})
	}
	return mappings
}

// hostID translates an id inside a container. It returns -1 for one that is not mapped.
func hostID(mappings []oci.LinuxIDMapping, inside uint32) int {
	for _, m := range mappings {
		if inside >= m.ContainerID && inside-m.ContainerID < m.Size {
			return int(m.HostID + inside - m.ContainerID)
		}
	}
	return -1
}

// isMapped reports whether a container can act as an id of the host.
func isMapped(mappings []oci.LinuxIDMapping, host uint32) bool {
	return slices.ContainsFunc(mappings, func(m oci.LinuxIDMapping) bool { return host >= m.HostID && host-m.HostID < m.Size })
}

// setGroups gives the process the groups of the image's user. If it uses the host's
// files or devices, it also gets those of the host's user, under ids above the image's.
func setGroups(spec *oci.Spec, attempt driver.Attempt) {
	linux := spec.Linux
	var groups []uint32
	for _, group := range attempt.Root.User.Groups {
		if uint32(group) != spec.Process.User.GID && hostID(linux.GIDMappings, uint32(group)) >= 0 && !keepsToItsUser(attempt) {
			groups = append(groups, uint32(group))
		}
	}
	usesHost := hasMounts(attempt) || len(attempt.Container.Devices) > 0
	if usesHost && attempt.User != nil {
		var next uint32
		for _, m := range linux.GIDMappings {
			next = max(next, m.ContainerID+m.Size)
		}
		// A device's spec names the groups that may open it by their ids on the host.
		onHost := slices.Concat(attempt.User.Credential().Groups, spec.Process.User.AdditionalGids)
		for _, group := range onHost {
			if !isMapped(linux.GIDMappings, group) && len(linux.GIDMappings) < maxMappings {
				linux.GIDMappings = append(linux.GIDMappings, oci.LinuxIDMapping{ContainerID: next, HostID: group, Size: 1})
				groups = append(groups, next)
				next++
			}
		}
	}
	spec.Process.User.AdditionalGids = groups
}

// maxMappings is as many as always fit in the one page that the kernel reads.
const maxMappings = 150
