package driver

import "github.com/billet-sched/billet/internal/agent/driver/sandbox"

// ContainerConfig is what the host contributes to an attempt's container.
type ContainerConfig struct {
	// Runtime is the path of the OCI runtime.
	Runtime     string         `json:"runtime"`
	AllowMounts []AllowedMount `json:"allow_mounts,omitempty"`
	// Policy holds for mounts as it does for sandboxes, whatever its mode.
	Policy sandbox.Policy `json:"policy"`
	// Devices has the CDI names by which each of the attempt's GPUs may be known, best first.
	// A path stands for the name of the device that has that file.
	Devices [][]string `json:"devices,omitempty"`
	// CDIDirs, if set, replace the usual directories of CDI specs.
	CDIDirs []string `json:"cdi_dirs,omitempty"`
}

// AllowedMount is a path of the host that containers may mount, with all that is beneath it.
type AllowedMount struct {
	Path string `json:"path"`
	// Resolved is Path without links, as it was when the agent started.
	Resolved string `json:"resolved"`
	ReadOnly bool   `json:"read_only,omitempty"`
}
