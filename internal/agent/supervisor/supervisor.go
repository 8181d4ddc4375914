// Package supervisor owns the life cycle of attempts on a host, and their recovery after a crash.
//
// The supervisor is a process of its own: the agent's binary, started again in a new session, so
// that attempts outlive the agent. It runs each attempt through a driver, keeps a record of it on
// disk, and serves one agent at a time over a Unix socket. A Client is the agent's end of that
// socket. A program that opens one must call Main first.
//
// An attempt goes from Client.Start over the socket (protocol.go) to server.start (server.go), and
// from there through prepare, start and wait (execute.go).
package supervisor

import (
	"time"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/taskuser"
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
	// Spec goes to the driver. A task leaves Dir empty, and gets a directory of its own. A replica's
	// process names a persistent one. It leaves nothing behind once forgotten, so its key must never
	// be used again.
	driver.Spec

	// OutputLimit is how many bytes of a task's stdout and stderr together stay on disk.
	OutputLimit int64 `json:"output_limit,omitempty"`
	// FollowerWait is how long after the start no output is dropped, so that a follower has time to arrive.
	FollowerWait time.Duration `json:"follower_wait,omitempty"`
	// Beside is set for a hook or a check, and is the key of its replica's process.
	Beside string `json:"beside,omitempty"`
	// DiskLimit, if set, is how many bytes a task, or a replica with its hooks, may keep in its own and its temporary directory.
	DiskLimit int64 `json:"disk_limit,omitempty"`
	// TempBase, if set, is the directory beneath which the supervisor makes the attempt's TempDir.
	// That is also its TMPDIR, unless Env has one.
	TempBase string `json:"temp_base,omitempty"`
	// Log names an open log that takes the output of a replica's process. Without
	// one, the output is thrown away.
	Log string `json:"log,omitempty"`
	Tag Tag    `json:"tag"`
}

func (s Spec) isTask() bool { return s.Dir == "" }

// Tag is what can be changed about an attempt while it runs.
type Tag struct {
	// Term, if set, has the attempt killed at that term's Deadline. Unless the attempt
	// has it already, a term other than the last Deadline's kills it at once.
	Term string `json:"term,omitempty"`
	// Note is the agent's description of a replica's process, and is empty for a task. It is
	// stored on disk, and comes back in each Status.
	Note []byte `json:"note,omitempty"`
}

// Deadline is when the supervisor fences, that is kills, the attempts that lead under a term of the
// host's lease, whatever has become of the agent. Attempts of other terms keep their own deadline,
// unless this one is sooner.
type Deadline struct {
	Term string `json:"term"`
	// At is a reading of uptime.Now, so a Deadline that arrives late gains nothing.
	At time.Duration `json:"at"`
}

// Outcome says how an attempt ended.
type Outcome string

// The ways for an attempt to end.
const (
	// Exited attempts ended without being asked to, or had a command that could
	// not be executed. They always have an exit code.
	Exited Outcome = "exited"
	// Stopped attempts were ended by Stop, Kill or a Deadline, perhaps before they had a process.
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
	// PID is the id of the main process, as the driver reported it. Like Started, it is
	// zero if there has been no process.
	PID     int       `json:"pid,omitempty"`
	Started time.Time `json:"started,omitempty"`
	// Outcome is empty until nothing of the attempt runs any more.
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
	// Silent means that an ended task is known to have no output.
	Silent bool `json:"silent,omitempty"`
	// Submitter is who it runs as, if that is its owner's own account.
	Submitter *taskuser.User `json:"submitter,omitempty"`
	// Note is that of the attempt's Tag.
	Note []byte `json:"note,omitempty"`
}

// OfReplica reports whether the attempt is a process of a replica rather than of a task. Only those have a Note.
func (s Status) OfReplica() bool { return len(s.Note) > 0 }

// Over reports whether the attempt has ended.
func (s Status) Over() bool { return s.Outcome != "" }
