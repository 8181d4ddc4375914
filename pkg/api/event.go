package api

import "time"

// EventKind says what happened. Readers should skip kinds that they do not know.
type EventKind string

// The kinds of event.
const (
	// EventRejected refuses a document or a message.
	EventRejected EventKind = "rejected"
	// EventQueued marks a task that has to wait. One placed at once has none.
	EventQueued   EventKind = "queued"
	EventReserved EventKind = "reserved"
	// EventUnreserved gives up a reservation for a task that goes on waiting.
	EventUnreserved EventKind = "unreserved"
	// EventPreempting warns a task that it will be stopped, unless the need passes first.
	EventPreempting EventKind = "preempting"
	EventAssigned   EventKind = "assigned"
	EventStarted    EventKind = "started"
	// EventRetrying ends an attempt that another will follow.
	EventRetrying EventKind = "retrying"
	// EventReclaimed takes back the EventRetrying of an attempt on a lost host, which has come back
	// before the task got another.
	EventReclaimed EventKind = "reclaimed"
	// EventExited ends the attempt of a gang's member that has exited with 0, and frees its resources,
	// while the gang may still start again. EventSucceeded or EventRetrying follows.
	EventExited    EventKind = "exited"
	EventSucceeded EventKind = "succeeded"
	EventFailed    EventKind = "failed"
	EventCancelled EventKind = "cancelled"
	EventLost      EventKind = "lost"
	EventHostUp    EventKind = "host-up"
	EventHostLost  EventKind = "host-lost"
	// EventHostDraining begins a drain, EventHostDrained says that the host is empty,
	// and EventHostUndrained puts it back in service.
	EventHostDraining  EventKind = "host-draining"
	EventHostDrained   EventKind = "host-drained"
	EventHostUndrained EventKind = "host-undrained"
	EventSettings      EventKind = "settings-changed"
	// EventHostQuarantined keeps new work off a host, until EventHostReleased.
	EventHostQuarantined EventKind = "host-quarantined"
	EventHostReleased    EventKind = "host-released"
	// EventPoolRewound says that the store has lost its latest writes. The events that
	// follow may repeat what those writes had reported.
	EventPoolRewound EventKind = "pool-rewound"
)

// The kinds of event about services.
const (
	// EventServiceUpdated also marks a new service.
	EventServiceUpdated EventKind = "service-updated"
	EventServiceDeleted EventKind = "service-deleted"
	// EventRebalance announces a plan that has steps.
	EventRebalance EventKind = "rebalance"
	// EventReplicaAdded has From if it begins a move.
	EventReplicaAdded   EventKind = "replica-added"
	EventReplicaReady   EventKind = "replica-ready"
	EventReplicaFailing EventKind = "replica-failing"
	// EventReplicaUpdated restarts a replica with its service's latest command.
	EventReplicaUpdated EventKind = "replica-updated"
	// EventRoleChanged gives a replica a role, and EventRoleTaken confirms that it acts in it.
	EventRoleChanged EventKind = "role-changed"
	EventRoleTaken   EventKind = "role-taken"
	// EventReplicaStopping asks for a replica's end. EventReplicaDropped follows once
	// it has stopped, or comes alone for one that was lost or declined.
	EventReplicaStopping EventKind = "replica-stopping"
	EventReplicaDropped  EventKind = "replica-dropped"
	// EventPartitionWaiting says that no replica with a partition's latest data can
	// lead, and that no other will. EventPartitionResumed ends that wait.
	EventPartitionWaiting EventKind = "partition-waiting"
	EventPartitionResumed EventKind = "partition-resumed"
)

// Event is one entry of a pool's events stream.
type Event struct {
	// Seq counts the pool's events from 1, and is the event's stream sequence.
	Seq      uint64    `json:"seq"`
	Time     time.Time `json:"time"`
	Kind     EventKind `json:"kind"`
	Task     string    `json:"task,omitempty"`
	Context  string    `json:"context,omitempty"`
	Host     string    `json:"host,omitempty"`
	Attempt  int       `json:"attempt,omitempty"`
	GPUs     []int     `json:"gpus,omitempty"`
	ExitCode *int      `json:"exit_code,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	// These describe a service or one of its replicas. From is the host that it moves from.
	Service   string `json:"service,omitempty"`
	Partition *int   `json:"partition,omitempty"`
	Role      string `json:"role,omitempty"`
	Epoch     uint64 `json:"epoch,omitempty"`
	From      string `json:"from,omitempty"`
	// Submission is the sequence that JetStream acknowledged for a rejected
	// submission, and Document the refused document's place in it, from 0.
	Submission uint64 `json:"submission,omitempty"`
	Document   int    `json:"document,omitempty"`
	// Request is that sequence for a rejected report or operator's request.
	Request uint64 `json:"request,omitempty"`
	// Client is who sent what was rejected, or changed a service, a drain or the settings.
	Client string `json:"client,omitempty"`
	// Traceparent travels as the message's header rather than in its body.
	Traceparent string `json:"-"`
}
