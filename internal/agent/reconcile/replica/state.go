// Package replica owns a host's decisions about its replicas: the lease on top
// roles, what to start, tell and stop, and what to report. It is pure, and serves
// both the agent and the programs that join a pool.
//
// The caller feeds a Reconciler orders, acknowledgements and the state of what it started,
// calls Step, and carries out what Effects returns.
package replica

import (
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Time is a reading of a clock that never steps.
type Time = time.Duration

// Record is what must outlast a Reconciler. It has no command and no environment: a
// replica is started only from an order.
type Record struct {
	Key       string        `json:"key"`
	Service   string        `json:"service,omitempty"`
	Partition int           `json:"partition,omitempty"`
	Resources api.Resources `json:"resources,omitempty"`
	GPUs      []int         `json:"gpus,omitempty"`
	Restarts  int           `json:"restarts,omitempty"`
	// Failure is set while the replica is failing.
	Failure string `json:"failure,omitempty"`
	// Declined is why it was refused. The record keeps it from starting later.
	Declined string `json:"declined,omitempty"`
}

// claim includes the key, since an orphan may hold the same partition.
func (r *Record) claim() fleet.Claim {
	c := fleet.ReplicaClaim(r.Service, r.Partition, r.Resources, r.GPUs)
	c.Task += "/" + r.Key
	return c
}

// Role is a role as a replica is told it.
type Role struct {
	Name string `json:"name"`
	// Epoch is zero in a fallback.
	Epoch uint64 `json:"epoch,omitempty"`
	// Term is set for a top role, and names the lease that it is held under.
	Term string `json:"term,omitempty"`
}

// Top reports whether the role is leased.
func (r Role) Top() bool { return r.Term != "" }

// Kind is what a run does for its replica.
type Kind string

// The kinds of run.
const (
	// Main is the service's command, or the call that adds the replica.
	Main Kind = "main"
	// Change tells a running replica its new role.
	Change Kind = "change"
	// Check asks whether a command is ready.
	Check Kind = "check"
	// Drop is the call that drops a replica.
	Drop Kind = "drop"
)

// Run is one process or call. Whoever runs a process keeps its latest Run, and
// hands it to the next Reconciler's Adopt.
type Run struct {
	// ID is never used again, and has only digits, letters and '-' if the seed does.
	ID   string `json:"id"`
	Key  string `json:"key"`
	Kind Kind   `json:"kind"`
	// Role is the one in effect for Main and Check, and the new one for Change.
	Role    Role  `json:"role"`
	Version int   `json:"version,omitempty"`
	GPUs    []int `json:"gpus,omitempty"`
	// Fence, while the run may act in a top role, is the term at whose fencing deadline it is killed.
	Fence string `json:"fence,omitempty"`
	// Up means that it has been ready, and so is able to hear of a new role.
	Up       bool `json:"up,omitempty"`
	Stopping bool `json:"stopping,omitempty"`
}

// Op is something to do with a run.
type Op string

// The operations. Every Start must lead to one call of Ended.
const (
	Start Op = "start"
	// Update replaces the Run that is kept for a process, and so its Fence.
	Update Op = "amend"
	// Stop asks a run to end, and insists after a grace if it can.
	Stop Op = "stop"
	// Kill ends a process at once.
	Kill Op = "kill"
	// Release says that an ended run need not be kept for Adopt.
	Release Op = "release"
	// Claim says that a replica which was found running has its directory for Replica.Owner.
	Claim Op = "claim"
	// Fetch brings Replica's inputs and image to the host, in place of any earlier Fetch for it.
	// It has no run, and leads to Fetched or Resolved.
	Fetch Op = "fetch"
	// Revoke withdraws the top role that a call gave to Run.Key.
	Revoke Op = "revoke"
)

// Action is one operation on one run.
type Action struct {
	Op  Op
	Run Run
	// The rest is set for Start, and Replica for Claim too. Main and PID name the replica's Main, if it has one.
	Replica protocol.Replica
	Main    string
	PID     int
	Timeout time.Duration
}

// End is how a run ended.
type End struct {
	// OK is for exit code 0, or a call without an error.
	OK bool
	// Stopped means that it was ended on purpose, by an action or by fencing.
	Stopped bool
	// HostFault means that the host could not start it, through no fault of the command.
	HostFault bool
	// Unsuitable is as in protocol.Report.
	Unsuitable bool
	Reason     string
}

// Effects is the work that a Reconciler asks for, in the order in which to do it.
type Effects struct {
	// Put and Drop must be durable, with the token of the last order, before the rest is done.
	Put  []Record
	Drop []string
	// Actions must reach the runs after the current Lease, and in order.
	Actions []Action
	// Heartbeat asks for a heartbeat now.
	Heartbeat bool
	Reports   []protocol.ReplicaReport
}
