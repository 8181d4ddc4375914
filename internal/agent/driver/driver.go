// Package driver defines how the supervisor runs an attempt: prepare, start, wait, signal and
// recover. The supervisor decides when, and keeps the records; a driver knows how.
// Package process is the driver, for plain processes and for those in containers.
package driver

import (
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/stdio"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/agent/overlay"
	"github.com/billet-sched/billet/internal/agent/taskuser"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/protocol"
)

// Spec says what to run, and under what conditions. It crosses the supervisor's socket.
type Spec struct {
	// Env is the whole environment, as NAME=value. It shadows ExecSpec.Env, which the agent has
	// merged into it. It must stay above ExecSpec, or the codec would send that Env instead.
	Env []string `json:"env,omitempty"`
	// ExecSpec comes whole from the task's document. A first word of Command without a slash is
	// looked up in the PATH of Env. Timeout counts from the start, and zero means no limit.
	protocol.ExecSpec `json:",inline"`
	// KillGrace is the time from SIGTERM to SIGKILL.
	KillGrace time.Duration `json:"kill_grace,omitempty"`
	// Limits, if set, are enforced where the host has the means.
	Limits *cgroup.Limits `json:"limits,omitempty"`
	// OOMScoreAdj ranks the attempt for the host's out-of-memory killer. Zero stands for
	// an attempt with no memory request, which is killed first.
	OOMScoreAdj int `json:"oom_score_adj,omitempty"`
	// Owner is who submitted it. It is empty for a replica that the first release's worker has ordered.
	Owner string `json:"owner,omitempty"`
	// Root, if set, is the image to run in. A hook or a check has none, and runs where its replica does.
	Root *Image `json:"root,omitempty"`
	// Container comes with Root.
	Container *ContainerConfig `json:"container,omitempty"`
	// TempDir, if set, is the attempt's own temporary directory on the host. It exists from before Prepare until after Close.
	TempDir string `json:"temp_dir,omitempty"`
	// User, if set, is who it runs as. That user must be able to search the data directory.
	User *taskuser.User `json:"user,omitempty"`
	// Dir is the working directory.
	Dir string `json:"dir,omitempty"`
}

// Attempt is what the supervisor asks a driver to run.
type Attempt struct {
	Spec
	// Home is the attempt's own directory, which is also Dir unless it has a Workdir.
	Home string
	// Layers and Scratch come with Root. Layers make up Home, and are not mounted. Scratch is
	// where the driver may make a directory for the container, which it must remove again.
	Layers  overlay.Layers
	Scratch string
	// Beside is set for a hook or a check, and is its replica's process. That may end at any time.
	Beside Instance
	// Input is its standard input, or nil for none. The driver opens it, and the supervisor closes it.
	Input *stdio.Input
	// Output takes what it prints. It may be nil unless Task is set.
	Output *output.Log
	// Task means that background processes get time to finish after the main one has exited.
	// A replica's are killed at once, since its successor must not run beside them.
	Task bool
}

// Driver runs attempts. It is safe for concurrent use.
type Driver interface {
	// Prepare sets up what an attempt needs, such as its cgroup, and runs nothing. The attempt has no
	// record yet, so after a crash the driver must find by itself what Prepare left.
	//
	// Prepare and Start must be quick: they take one of a few launch slots, and no signal interrupts them.
	Prepare(Attempt) (Instance, error)
	// Recover kills what remains of an attempt whose supervisor has died since the machine
	// started, and returns once that is gone. pid is the one from Start, or zero.
	// It is not called for an attempt from before a reboot.
	Recover(pid int, h Handle)
	// Close frees what the driver has set up. No instance may be open.
	Close()
}

// Instance is one prepared attempt. One goroutine calls Start, then Wait if that
// succeeded, and Close in any case. Others may call Signal at any time, even after
// Close, and Writes, Observe and Exec once Start has succeeded.
type Instance interface {
	// Handle returns what Recover would need now. It changes with Start and Wait.
	Handle() Handle
	// Start begins the attempt, and returns the id on the host of its main process, for users
	// and hooks. A *CommandError is the attempt's own fault, and any other error is the host's.
	Start() (pid int, err error)
	// Signal asks the attempt to end. It must not block, and one that comes before Wait must be kept for it.
	Signal(Signal)
	// Writes describes what the attempt is writing to. It is empty once Wait has returned.
	Writes() workdir.Writes
	// Observe returns a function that reports whether a task has since written anything, or done heavy work.
	Observe() (worked func() bool)
	// Exec starts a command beside the attempt, as that runs. It is no part of the attempt's
	// result, and is killed when the attempt's own command ends. Its errors are as Start's.
	Exec(Exec) (Process, error)
	// Wait returns once nothing of the attempt runs. It enforces the timeout.
	Wait() Result
	// Close stores the last of the output, and frees what Prepare set up.
	Close()
}

// Exec is a command to run beside an attempt.
type Exec struct {
	// Name tells it from the attempt's others.
	Name    string
	Command []string
	Input   *stdio.Input
	Output  *stdio.Output
}

// Process is a command that runs beside an attempt.
type Process interface {
	// Signal signals its process group, unless it has ended.
	Signal(syscall.Signal)
	// Wait returns once nothing of it runs, and what it printed to pipes is in its Output.
	Wait() ExecResult
}

// ExecResult is how a Process ended.
type ExecResult struct {
	// ExitCode is as a shell would give it. Reason is set if it was killed other than through Signal.
	ExitCode int
	Reason   string
}

// Handle is what a driver needs to find an attempt again from another process. The supervisor
// stores it as part of the attempt's record, and never looks inside. Each driver has its own fields.
type Handle struct {
	// Session and Birth tell the process driver's processes from others that were later given the same ids.
	Session int    `json:"session,omitempty"`
	Birth   uint64 `json:"birth,omitempty"`
	// Cgroups are the directories of its cgroup, for as long as that may have processes.
	Cgroups []string `json:"cgroups,omitempty"`
}

// Signal is a request to end an attempt.
type Signal int

// The signals.
const (
	// Stop sends SIGTERM, and SIGKILL after the grace.
	Stop Signal = iota
	// Kill sends SIGKILL, even during a grace.
	Kill
)

// Cause says what ended an attempt.
type Cause int

// The causes.
const (
	// Exited attempts were sent no signal. What one does after SIGTERM is no result, whatever its exit code.
	Exited Cause = iota
	Stopped
	// Killed attempts got Kill before their grace, if any, had begun.
	Killed
	TimedOut
)

// Result is how an attempt ended.
type Result struct {
	Cause Cause
	// ExitCode is the main process's, as a shell would give it. Reason explains it unless it is 0.
	ExitCode int
	Reason   string
	// Background, unless empty, says what became of the processes that outlived the main one.
	Background string
	// Incomplete means that those were stopped while still at work.
	Incomplete bool
	// OutOfMemory, unless empty, says why the kernel killed one of the processes.
	OutOfMemory string
	// Warning is for the attempt's owner, and does not make it fail.
	Warning string
}

// CommandError is a failure to start that is the command's fault, not the host's.
type CommandError struct {
	// Code is the exit code that a shell would give.
	Code   int
	Reason string
}

func (e *CommandError) Error() string { return e.Reason }

// JoinReasons makes one reason of several, leaving out those that are empty.
func JoinReasons(reasons ...string) string {
	given := slices.DeleteFunc(slices.Clone(reasons), func(reason string) bool { return reason == "" })
	return strings.Join(given, "; ")
}
