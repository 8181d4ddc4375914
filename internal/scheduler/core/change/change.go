// Package change owns the ledger's stored format: commits, and the changes in them.
//
// Each kind of change has a type, which the rules decide and the state applies, and a row in
// the table of kinds, which gives its stored name and its events. All kinds are stored as one
// flat Record, and a type's bind method says which of its fields goes where.
package change

import (
	"time"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Change is one decision. Replay applies it and never decides it again.
type Change interface {
	// bind links each field of the change to its place in a Record.
	bind(*binder)
}

// Kind is the stored name of a kind of change. One that yields an event has that event's name.
type Kind string

// kinds has every kind of change that a ledger can hold. It is never written to.
var kinds = newTable(
	row[Accepted]("accepted", noEvent),
	row[Created]("created", noEvent),
	row[Queued](api.EventQueued, oneEvent),
	row[Reserved](api.EventReserved, oneEvent),
	row[Unreserved](api.EventUnreserved, oneEvent),
	row[Preempting](api.EventPreempting, oneEvent),
	row[Assigned](api.EventAssigned, oneEvent),
	row[ImagePinned]("image-pinned", noEvent),
	row[Started](api.EventStarted, oneEvent),
	row[Stopping]("stopping", noEvent),
	row[Retrying](api.EventRetrying, oneEvent),
	row[RetryDue]("retry-due", noEvent),
	row[Forgiven]("forgiven", noEvent),
	row[Reclaimed](api.EventReclaimed, oneEvent),
	row[MemberDone](api.EventExited, oneEvent),
	row[Ended](api.EventSucceeded, oneEvent),
	row[Ended](api.EventFailed, oneEvent),
	row[Ended](api.EventCancelled, oneEvent),
	row[Ended](api.EventLost, oneEvent),
	row[RemainderCancelled]("rest-cancelled", noEvent),
	row[RemainderAnnounced]("rest-announced", eventPerMember),
	row[CancellationBegun]("cancellation-begun", noEvent),
	row[CancellationEnded]("cancellation-ended", noEvent),
	row[Forgotten]("forgotten", noEvent),
	row[ForgottenEarly]("forgotten-early", noEvent),
	row[OutputsExpired]("outputs-expired", noEvent),
	row[ContextForgotten]("context-forgotten", noEvent),

	row[HostDescribed]("host-described", noEvent),
	row[HostCondition]("host-condition", noEvent),
	row[HostTerm]("host-term", noEvent),
	row[HostUp](api.EventHostUp, oneEvent),
	row[HostLost](api.EventHostLost, oneEvent),
	row[HostAbandoned]("host-abandoned", noEvent),
	row[HostForgotten]("host-forgotten", noEvent),
	row[HostDraining](api.EventHostDraining, oneEvent),
	row[HostDrained](api.EventHostDrained, oneEvent),
	row[HostUndrained](api.EventHostUndrained, oneEvent),
	row[HostHeld]("host-held", noEvent),
	row[HostQuarantined](api.EventHostQuarantined, oneEvent),
	row[HostReleased](api.EventHostReleased, oneEvent),

	row[ServiceUpdated](api.EventServiceUpdated, oneEvent),
	row[ServiceDeleted](api.EventServiceDeleted, oneEvent),
	row[ServiceImagePinned]("service-image-pinned", noEvent),
	row[PartitionWaiting](api.EventPartitionWaiting, oneEvent),
	row[PartitionResumed](api.EventPartitionResumed, oneEvent),
	row[ReplicaAdded](api.EventReplicaAdded, oneEvent),
	row[ReplicaReady](api.EventReplicaReady, oneEvent),
	row[ReplicaFailing](api.EventReplicaFailing, oneEvent),
	row[ReplicaNoted]("replica-noted", noEvent),
	row[ReplicaUpdated](api.EventReplicaUpdated, oneEvent),
	row[RoleChanged](api.EventRoleChanged, oneEvent),
	row[RoleTaken](api.EventRoleTaken, oneEvent),
	row[ReplicaStopping](api.EventReplicaStopping, oneEvent),
	row[ReplicaDropped](api.EventReplicaDropped, oneEvent),

	row[Rejected](api.EventRejected, oneEvent),
	row[SettingsChanged](api.EventSettings, oneEvent),
	row[PoolRewound](api.EventPoolRewound, oneEvent),
	row[Rebalancing](api.EventRebalance, oneEvent),
)

// Record is the stored form of every kind of change. Its fields' names and order are a stored
// format: add to them, and never change their meaning. The types say what each means for a kind.
type Record struct {
	Kind         Kind            `json:"k"`
	Task         string          `json:"t,omitempty"`
	Context      string          `json:"c,omitempty"`
	Host         string          `json:"h,omitempty"`
	Attempt      int             `json:"a,omitempty"`
	GPUs         []int           `json:"gpus,omitempty"`
	ExitCode     *int            `json:"exit,omitempty"`
	Reason       string          `json:"reason,omitempty"`
	Trace        string          `json:"trace,omitempty"`
	Client       string          `json:"client,omitempty"`
	Spec         *api.Task       `json:"spec,omitempty"`
	Fingerprint  uint64          `json:"print,omitempty"`
	Key          string          `json:"key,omitempty"`
	Lift         uint64          `json:"lift,omitempty"`
	Queue        string          `json:"queue,omitempty"`
	Gang         string          `json:"gang,omitempty"`
	Preempts     bool            `json:"preempts,omitempty"`
	For          string          `json:"for,omitempty"`
	Free         bool            `json:"free,omitempty"`
	Why          *placement.Why  `json:"why,omitempty"`
	Declined     bool            `json:"declined,omitempty"`
	GivenUp      bool            `json:"given_up,omitempty"`
	RunTime      time.Duration   `json:"run_time,omitempty"`
	Avoid        []string        `json:"avoid,omitempty"`
	Evicted      bool            `json:"evicted,omitempty"`
	Refused      *Refused        `json:"refused,omitempty"`
	Code         protocol.Code   `json:"code,omitempty"`
	Agent        *agentRecord    `json:"agent,omitempty"`
	Count        int             `json:"count,omitempty"`
	Index        int             `json:"index,omitempty"`
	Tasks        []string        `json:"tasks,omitempty"`
	Lazy         bool            `json:"lazy,omitempty"`
	Counted      bool            `json:"counted,omitempty"`
	Afresh       bool            `json:"afresh,omitempty"`
	Cancellation *Cancellation   `json:"cancellation,omitempty"`
	Service      string          `json:"service,omitempty"`
	Definition   *api.Service    `json:"definition,omitempty"`
	Version      int             `json:"version,omitempty"`
	Replica      *replicaRecord  `json:"replica,omitempty"`
	Deadline     *time.Time      `json:"deadline,omitempty"`
	Settings     *api.Settings   `json:"settings,omitempty"`
	Outputs      protocol.Digest `json:"outputs,omitempty"`
	OwnerAfresh  bool            `json:"owner_afresh,omitempty"`
	SameImageAs  string          `json:"same_image_as,omitempty"`
	ImageDigest  string          `json:"image_digest,omitempty"`
}

type agentRecord struct {
	Spec     *api.Host        `json:"spec,omitempty"`
	Instance string           `json:"instance,omitempty"`
	Memory   *fleet.MemoryUse `json:"memory,omitempty"`
	Paused   bool             `json:"paused,omitempty"`
	Short    string           `json:"short,omitempty"`
	Left     bool             `json:"left,omitempty"`
	Interval time.Duration    `json:"interval,omitempty"`
	Term     string           `json:"term,omitempty"`
}

type replicaRecord struct {
	Key       string                  `json:"key"`
	Partition int                     `json:"p"`
	Role      string                  `json:"role"`
	Epoch     uint64                  `json:"epoch"`
	Top       bool                    `json:"top,omitempty"`
	Copy      bool                    `json:"copy,omitempty"`
	Data      Data                    `json:"data,omitempty"`
	Ping      bool                    `json:"ping,omitempty"`
	From      string                  `json:"from,omitempty"`
	Report    *protocol.ReplicaReport `json:"report,omitempty"`
}
