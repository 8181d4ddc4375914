package protocol

import (
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// ExecSpec is what a host needs to know to run a task. It travels whole from the
// document to the driver, so the scheduler and the reconciler need not know its fields.
type ExecSpec struct {
	Command []string          `json:"command"`
	Env     map[string]string `json:"env,omitempty"`
	Timeout time.Duration     `json:"timeout,omitempty"`
}

// ExecSpecOf returns the part of a task that is for its host. It shares the task's slices and maps.
func ExecSpecOf(t *api.Task) ExecSpec {
	return ExecSpec{Command: t.Command, Env: t.Env, Timeout: time.Duration(t.Timeout)}
}
