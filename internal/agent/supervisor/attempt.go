// Package supervisor owns processes, their limits and their output. It knows no NATS.
//
// Attempts are children of a supervisor: the program's own binary, started
// again in a session of its own, so that they outlive the program. A Runner is
// the program's end of the connection to it. A program that opens a Runner must
// call Main first.
package supervisor

import (
	"fmt"
	"strings"
	"time"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
)

// Defaults for the zero values of a Spec.
const (
	DefaultKillGrace   = 10 * time.Second
	DefaultOutputLimit = 1 << 30
)

// Spec describes one attempt.
type Spec struct {
	// Key names the attempt and its directory. A key runs at most once for as
	// long as that directory exists.
	Key string `json:"key"`
	// Command is an argument vector. A first word without a slash is looked up
	// in the PATH of Env.
	Command []string `json:"command"`
	// Env is the whole environment, as NAME=value.
	Env []string `json:"env,omitempty"`
	// Timeout counts from the start of the process. Zero means no limit.
	Timeout time.Duration `json:"timeout,omitempty"`
	// KillGrace is the time from SIGTERM to SIGKILL.
	KillGrace time.Duration `json:"kill_grace,omitempty"`
	// OutputLimit is how many bytes of stdout and stderr together stay on disk.
	OutputLimit int64 `json:"output_limit,omitempty"`
	// FollowerWait is how long after the start no output is dropped, so that a follower can make its Hold.
	FollowerWait time.Duration `json:"follower_wait,omitempty"`
	// Limits, if set, puts the attempt in a cgroup of its own, where the host has them.
	Limits *cgroup.Limits `json:"limits,omitempty"`
	// OOMScoreAdj ranks the attempt for the host's out-of-memory killer. Zero stands for
	// an attempt with no memory request, which goes first.
	OOMScoreAdj int `json:"oom_score_adj,omitempty"`
	// User, if set, is who it runs as. That user must be able to search the data directory.
	User *User `json:"user,omitempty"`

	// Dir, if set, is a lasting directory to run in. The attempt then has none of its
	// own and leaves nothing behind once forgotten, so its key must never be used again.
	Dir string `json:"dir,omitempty"`
	// Log names an open log that takes the output of an attempt with a Dir. Without
	// one, the output is thrown away.
	Log string `json:"log,omitempty"`
	Tag Tag    `json:"tag"`
}

// Tag is what can be changed about an attempt while it runs.
type Tag struct {
	// Term, if set, has the attempt killed at that term's Fence. Unless the attempt
	// has it already, a term other than the last Fence's kills it at once.
	Term string `json:"term,omitempty"`
	// Note comes back in each Status. It is stored on disk.
	Note []byte `json:"note,omitempty"`
}

// Fence is when the supervisor kills the attempts of a term, whatever has become of
// the program. Attempts of other terms keep their time, unless this one is sooner.
type Fence struct {
	Term string `json:"term"`
	// At is a reading of uptime.Now, so a Fence that arrives late gains nothing.
	At time.Duration `json:"at"`
}

// Outcome says how an attempt ended.
type Outcome string

// The ways for an attempt to end.
const (
	// Exited attempts ended without being asked to, or had a command that could
	// not be executed. They always have an exit code.
	Exited Outcome = "exited"
	// Stopped attempts were ended by Stop, Kill or a Fence, perhaps before they had a process.
	Stopped Outcome = "stopped"
	// TimedOut attempts were ended for running too long, whatever their exit code.
	TimedOut Outcome = "timed-out"
	// HostFault attempts never ran, because the host lacked something such as
	// disk space or process slots.
	HostFault Outcome = "host-fault"
	// Lost attempts may have run, but their supervisor died. They have no exit code.
	Lost Outcome = "lost"
)

// Status is all that is known about an attempt. A later one replaces an earlier.
type Status struct {
	Key string `json:"key"`
	// PID is the id of the main process and of its group. Like Started, it is
	// zero if there has been no process.
	PID     int       `json:"pid,omitempty"`
	Started time.Time `json:"started,omitempty"`
	// Outcome is empty until the whole process group, and the cgroup if any, is empty.
	Outcome Outcome   `json:"outcome,omitempty"`
	Ended   time.Time `json:"ended,omitempty"`
	// RunTime is how long an ended attempt's processes ran, on the supervisor's monotonic clock.
	RunTime time.Duration `json:"run_time,omitempty"`
	// ExitCode follows the shell: 126 for a command that cannot be executed, 127
	// for one that is not found, and 128 plus the number of a fatal signal. It is never
	// 0 if the kernel killed one of the attempt's processes for memory.
	ExitCode *int `json:"exit_code,omitempty"`
	// Reason explains any end but exit code 0, and that too if a task left idle processes to be stopped.
	Reason string `json:"reason,omitempty"`
	// OutputError is the first failure to store output. The attempt carried on.
	OutputError string `json:"output_error,omitempty"`
	// Note is that of the attempt's Tag.
	Note []byte `json:"note,omitempty"`
}

// Over reports whether the attempt has ended.
func (s Status) Over() bool { return s.Outcome != "" }

// maxKey is the longest file name on the file systems of Linux and macOS.
const maxKey = 255

// CheckName refuses a key or a service's name that would not stay one part of a path.
func CheckName(key string) error {
	if key == "" || key == "." || key == ".." || strings.HasPrefix(key, trashPrefix) || len(key) > maxKey || strings.ContainsAny(key, "/\x00") {
		return fmt.Errorf("%q cannot name a directory", key)
	}
	return nil
}
