// Package activity owns Billet's explanations: the reasons for a decision, the
// records that carry them on the activity stream, and the tallies of a
// scheduling pass. It is pure.
package activity

import (
	"time"

	"github.com/billet-sched/billet/pkg/api"
)

// Code names a cause. Codes are stable, so group and alert on them; the numbers
// and names of one case go in the detail beside the code.
type Code string

// Why a host does not take a task now, though it may later.
const (
	HostLost        Code = "host-lost"
	HostPaused      Code = "host-paused"
	HostQuarantined Code = "host-quarantined"
	TaskLimit       Code = "task-limit"
	MemoryOverload  Code = "memory-overload"
	HeldByTask      Code = "held-by-task"
	HeldByContext   Code = "held-by-context"
	NotEmpty        Code = "not-empty"
	HostReserved    Code = "host-reserved"
	Busy            Code = "busy"
)

// Why a host does not take a task until the host or the task is changed.
const (
	HostDisabled Code = "host-disabled"
	HostDraining Code = "host-draining"
	// ServesOnly is for a host that is a Go program, and takes only what it serves.
	ServesOnly    Code = "serves-only"
	TooSmall      Code = "too-small"
	WrongZone     Code = "wrong-zone"
	WrongPod      Code = "wrong-pod"
	WrongCluster  Code = "wrong-cluster"
	MissingTag    Code = "missing-tag"
	LabelMismatch Code = "label-mismatch"
	// MissingFeature is for a host whose agent is too old, or lacks the means, for something that the task asks for.
	MissingFeature Code = "missing-feature"
)

// Why a zone, pod, cluster or host is out for a task. The first two pass.
const (
	OverThreshold Code = "over-threshold"
	// FailedHere is for a host where an earlier attempt failed, while there are others.
	FailedHere Code = "failed-here"
	// BeyondThreshold means that the task alone would take the cluster past its threshold.
	BeyondThreshold Code = "beyond-threshold"
	ZoneAvoided     Code = "zone-avoided"
	PodAvoided      Code = "pod-avoided"
	ClusterAvoided  Code = "cluster-avoided"
	HostAvoided     Code = "host-avoided"
	ZoneDisabled    Code = "zone-disabled"
	PodDisabled     Code = "pod-disabled"
	ClusterDisabled Code = "cluster-disabled"
)

// Further causes that only an Exclusion has.
const (
	UnknownZone    Code = "unknown-zone"
	UnknownPod     Code = "unknown-pod"
	UnknownCluster Code = "unknown-cluster"
	// NoRoom is for a cluster none of whose hosts can take the task, and NoCluster for
	// a pinned pod none of whose clusters can.
	NoRoom    Code = "no-room"
	NoCluster Code = "no-cluster"
	// ScarceHosts is for a cluster that was put last, to spare hosts with scarce tags.
	ScarceHosts Code = "scarce-hosts"
)

// Why a host does not take a replica, beside the causes that tasks have too.
const (
	SameHost     Code = "same-host"
	SameDomain   Code = "same-domain"
	ServiceLimit Code = "service-limit"
	Barred       Code = "barred"
	// NoCommand is for an agent's host, and a service that only Go programs can run.
	NoCommand Code = "no-command"
	// PoolShort is about no one host: together they have too little of a resource.
	PoolShort Code = "pool-short"
)

// Why a replica is added, moved, dropped or given a role.
const (
	Rebalanced Code = "rebalance"
	Failover   Code = "failover"
	RolledOut  Code = "rollout"
)

// Why a task waits, whatever any host offers.
const (
	NoHosts Code = "no-hosts"
	// Mustering is the wait of a new writer for its hosts to resync.
	Mustering  Code = "mustering"
	Dependency Code = "dependency"
	// QueueMax and OwnerLimit pass as tasks end. BeyondLimit means that the request alone is over one of them.
	QueueMax    Code = "queue-max"
	OwnerLimit  Code = "owner-limit"
	BeyondLimit Code = "beyond-limit"
	// QueueOrder is for a task behind one that waits for room under a maximum.
	QueueOrder Code = "queue-order"
	// Gang means that not all members can start yet or, of a placed member, that a search found room for them all.
	Gang Code = "gang"
	// Preemption is for a task that waits for its victims, and for a victim.
	Preemption Code = "preemption"
	// RetryDelay is for a task that pauses before its next attempt.
	RetryDelay Code = "retry-delay"
	// Unreachable is for a task whose host is out of touch, while its attempt there is waited for.
	Unreachable Code = "unreachable"
	// Transfer is for a task whose host is fetching its inputs or storing its outputs.
	Transfer Code = "transfer"
)

// Why a task got a host.
const (
	FewestTasks  Code = "fewest-tasks"
	LeastLoaded  Code = "least-loaded"
	Dispersed    Code = "dispersed"
	Concentrated Code = "concentrated"
	Packed       Code = "packed"
	Reservation  Code = "reservation"
	Backfilled   Code = "backfill"
	// Outranked is for a host that was reserved for a task of lower priority in the same queue.
	Outranked Code = "outranked"
	// Adopted is for an attempt that its host told of, after the store had gone back in time.
	Adopted Code = "adopted"
)

// Lasting reports whether the cause stays however many tasks end.
func (c Code) Lasting() bool {
	switch c { //nolint:exhaustive // Every other cause passes.
	case HostDisabled, HostDraining, ServesOnly, Barred, NoCommand, TooSmall,
		WrongZone, WrongPod, WrongCluster, MissingTag, LabelMismatch, NoHosts, BeyondLimit, BeyondThreshold,
		ZoneAvoided, PodAvoided, ClusterAvoided, HostAvoided, ZoneDisabled, PodDisabled, ClusterDisabled,
		UnknownZone, UnknownPod, UnknownCluster, MissingFeature:
		return true
	}
	return false
}

// MaxNamedHosts is how many hosts a Reason names.
const MaxNamedHosts = 10

// Reason is one cause, summed up over the hosts that it applies to.
type Reason struct {
	Code Code `json:"code"`
	// Subject is the resource, label or tag in question, if there is one.
	Subject string `json:"subject,omitempty"`
	// Count is how many hosts the cause applies to, and Hosts the first few by id.
	// A host with several causes counts under each.
	Count int      `json:"count"`
	Hosts []string `json:"hosts"`
	// Detail sets what was asked against what is on offer.
	Detail string `json:"detail"`
}

// Exclusion is a zone, pod or cluster that a topology planner ruled out or passed over.
type Exclusion struct {
	// Level is "zone", "pod" or "cluster", and Name a path such as "eu/p1/c2".
	Level  string `json:"level"`
	Name   string `json:"name"`
	Code   Code   `json:"code"`
	Detail string `json:"detail,omitempty"`
}

// NearHost is one of the hosts that come closest to taking a task.
type NearHost struct {
	Host string `json:"host"`
	// Blockers lists everything that keeps the task off this host.
	Blockers []Blocker `json:"blockers"`
	// Holders lists the first few tasks that occupy what the task needs here.
	Holders []Holder `json:"holders,omitempty"`
}

// Blocker is one cause on one host.
type Blocker struct {
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
}

// Holder is a task that is in another's way.
type Holder struct {
	Task      string        `json:"task"`
	Context   string        `json:"context"`
	Resources api.Resources `json:"resources"`
}

// Explanation says why a task waits, or why it went where it did. For a service it
// says what is missing or failing.
type Explanation struct {
	Task string `json:"task"`
	// Service is set, and Task empty, for a service. It is pending until it has all its replicas, and then running.
	Service string        `json:"service,omitempty"`
	State   api.TaskState `json:"state"`
	// Summary is the answer in words.
	Summary  string      `json:"summary"`
	Reasons  []Reason    `json:"reasons"`
	Nearest  []NearHost  `json:"nearest,omitempty"`
	Excluded []Exclusion `json:"excluded,omitempty"`
	// WaitingHelps is set for a pending task. It is false when no host that is in
	// touch could take the task even if it were empty.
	WaitingHelps *bool `json:"waiting_helps,omitempty"`
	// ExpectedStart is when timeouts will have made room for a waiting task, if they do.
	// With a reservation it is the latest; without, it holds if nothing goes ahead.
	ExpectedStart *time.Time `json:"expected_start,omitempty"`
	// Waited is what last kept a task waiting that has since been placed or cancelled.
	Waited []Reason `json:"waited,omitempty"`
}
