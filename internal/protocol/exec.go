package protocol

import (
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// ExecSpec is what a host needs to know to run a task. It travels whole from the
// document to the driver, so the scheduler and the reconciler need not know its fields.
//
// Older agents and supervisors would ignore a new field. So give it a feature below, and raise ExecRevision.
type ExecSpec struct {
	Command []string          `json:"command"`
	Env     map[string]string `json:"env,omitempty"`
	Timeout time.Duration     `json:"timeout,omitempty"`
	// Inputs each have a Manifest or a Task, and go in the directory To. A later one replaces an earlier one's files.
	Inputs  []api.Input `json:"inputs,omitempty"`
	Outputs []string    `json:"outputs,omitempty"`
	Workdir string      `json:"workdir,omitempty"`
	Stdin   *api.Stdin  `json:"stdin,omitempty"`
	// DedicatedCores counts in the attempt's cpu request.
	DedicatedCores bool `json:"dedicated_cores,omitempty"`
	// Image is as the document has it. The attempt's ImageDigest says which image that stands for.
	Image      string   `json:"image,omitempty"`
	Entrypoint []string `json:"entrypoint,omitempty"`
	Mounts     []string `json:"mounts,omitempty"`
}

// ExecSpecOf returns the part of a task that is for its host. It shares the task's slices and maps.
func ExecSpecOf(t *api.Task) ExecSpec {
	return ExecSpec{
		Command: t.Command, Env: t.Env, Timeout: time.Duration(t.Timeout),
		Inputs: t.Inputs, Outputs: t.Outputs, Workdir: t.Workdir, Stdin: t.Stdin,
		DedicatedCores: t.DedicatedCores, Image: t.Image, Entrypoint: t.Entrypoint, Mounts: t.Mounts,
	}
}

// ExecRevision rises with each release that adds to ExecSpec. A supervisor outlives the upgrade of its
// agent, and one that was built with a lower revision is given no new work.
const ExecRevision = 2

// The features that a task may need of an agent. features.go has the rules for all features.
const (
	// FeatureRunTime means that reports carry Report.RunTime.
	FeatureRunTime = "run-time"
	// FeatureFiles means that the agent acts on inputs, outputs and workdir, and on a replica's inputs.
	FeatureFiles = "files"
	// FeatureSessions means that the agent acts on stdin, and runs commands beside tasks and replicas.
	FeatureSessions = "sessions"
	// FeatureImages means that the host has a container runtime, for tasks and replicas.
	FeatureImages = fleet.FeatureImages
	// FeatureDedicatedCores means that the host can keep other work off a task's cores.
	FeatureDedicatedCores = fleet.FeatureDedicatedCores
)

// taskFeatures returns those of them that this release's agent has on every host.
func taskFeatures() []string { return []string{FeatureRunTime, FeatureFiles, FeatureSessions} }

// NeededFeatures returns what an agent must list to run a task.
func NeededFeatures(t *api.Task) (needs []string) {
	// A task that asks to be waited for needs its run time measured on the host,
	// since its result may reach the pool long after its end.
	if t.LostAfter != nil && *t.LostAfter > 0 {
		needs = append(needs, FeatureRunTime)
	}
	if len(t.Inputs) > 0 || len(t.Outputs) > 0 || t.Workdir != "" {
		needs = append(needs, FeatureFiles)
	}
	if t.Stdin != nil && !t.Stdin.Optional {
		needs = append(needs, FeatureSessions)
	}
	if t.Image != "" {
		needs = append(needs, FeatureImages)
	}
	if t.DedicatedCores {
		needs = append(needs, FeatureDedicatedCores)
	}
	if fleet.CountsDisk(t.Resources) {
		needs = append(needs, fleet.FeatureDeclaredDisk)
	}
	return needs
}
