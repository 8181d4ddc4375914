package api

import "time"

// TaskState is a step in a task's life.
type TaskState string

// The states of a task. The last four are final.
const (
	Pending   TaskState = "pending"
	Assigned  TaskState = "assigned"
	Running   TaskState = "running"
	Succeeded TaskState = "succeeded"
	Failed    TaskState = "failed"
	Cancelled TaskState = "cancelled"
	Lost      TaskState = "lost"
)

// Final reports whether a task in this state never changes again.
func (s TaskState) Final() bool {
	return s == Succeeded || s == Failed || s == Cancelled || s == Lost
}

// TaskStatus is where a task stands. It never holds the task's environment.
type TaskStatus struct {
	ID          string      `json:"id"`
	State       TaskState   `json:"state"`
	Context     string      `json:"context"`
	Owner       string      `json:"owner"`
	Command     []string    `json:"command,omitempty"`
	Exclusivity Exclusivity `json:"exclusivity"`
	Resources   Resources   `json:"resources"`
	Priority    int         `json:"priority,omitempty"`
	Queue       string      `json:"queue"`
	// Image is the task's image, and ImageDigest what that stands for, once a host has asked its registry.
	Image       string `json:"image,omitempty"`
	ImageDigest string `json:"image_digest,omitempty"`
	// Outputs are the paths and patterns that the task names as its outputs.
	Outputs []string `json:"outputs,omitempty"`
	// Array is the id of the array that the task is in, and Gang the name of its gang.
	Array string `json:"array,omitempty"`
	Gang  string `json:"gang,omitempty"`
	// Counts is set in the status of an array as a whole. Its state is final once every
	// task's is, and is then that of the first that did not succeed, if any.
	Counts map[TaskState]int `json:"counts,omitempty"`
	// Reserved is the host that is kept for a waiting task, and ExpectedStart when
	// timeouts will have made room there, if they do, or when the pause before a retry ends.
	Reserved      string     `json:"reserved,omitempty"`
	ExpectedStart *time.Time `json:"expected_start,omitempty"`
	// Host, Attempt and GPUs describe the latest attempt. Attempts count from 1.
	Host    string `json:"host,omitempty"`
	Attempt int    `json:"attempt,omitempty"`
	GPUs    []int  `json:"gpus,omitempty"`
	// Unreachable means that the attempt's host is lost, and is being waited for.
	Unreachable bool `json:"unreachable,omitempty"`
	// ExitCode is nil unless a process ended with one. A signal gives 128 plus its number.
	ExitCode  *int       `json:"exit_code,omitempty"`
	Reason    string     `json:"reason,omitempty"`
	Submitted time.Time  `json:"submitted"`
	Started   *time.Time `json:"started,omitempty"`
	Ended     *time.Time `json:"ended,omitempty"`
	TraceID   string     `json:"trace_id,omitempty"`
	// Retried lists the attempts that ended without ending the task, among its latest 20.
	Retried []Attempt `json:"retried,omitempty"`
}

// Attempt is how one try of a task went.
type Attempt struct {
	Number int    `json:"number"`
	Host   string `json:"host"`
	// Started is nil for one that was never reported started.
	Started  *time.Time `json:"started,omitempty"`
	Ended    time.Time  `json:"ended"`
	ExitCode *int       `json:"exit_code,omitempty"`
	Reason   string     `json:"reason,omitempty"`
}

// HostState says whether a host takes work.
type HostState string

// The states of a host.
const (
	// HostUp hosts take work, as far as their capacity and holds allow.
	HostUp HostState = "up"
	// HostOverloaded hosts measure memory use at or above their threshold.
	HostOverloaded HostState = "overloaded"
	// HostPaused hosts have just declined a task, or their agent has been shut down.
	HostPaused HostState = "paused"
	// HostQuarantined hosts keep dropping out, or fail tasks that run well elsewhere.
	HostQuarantined HostState = "quarantined"
	// HostDraining hosts are being emptied, and HostDrained ones have been.
	HostDraining HostState = "draining"
	HostDrained  HostState = "drained"
	// HostDisabled hosts were taken out of service, alone or with their cluster, pod or zone.
	HostDisabled HostState = "disabled"
	// HostLost hosts have stopped sending heartbeats.
	HostLost HostState = "lost"
)

// HostStatus is where a host stands.
type HostStatus struct {
	Host
	State HostState `json:"state"`
	// Reason says why a host is quarantined, or why a lost one keeps its work.
	Reason string `json:"reason,omitempty"`
	// Effective is set where overcommit makes the host offer other than its capacity.
	Effective Resources `json:"effective,omitempty"`
	// Used is the sum of what the host's tasks and replicas asked for.
	Used     Resources `json:"used"`
	Tasks    int       `json:"tasks"`
	Replicas int       `json:"replicas"`
	// HeldByTask or HeldByContext is set while an exclusive hold lasts.
	HeldByTask    string `json:"held_by_task,omitempty"`
	HeldByContext string `json:"held_by_context,omitempty"`
	// ReservedFor names the task that the host is emptying for.
	ReservedFor string `json:"reserved_for,omitempty"`
}
