package protocol

import "github.com/billet-sched/billet/pkg/api"

// A top role is leased, so that a host that is out of touch has stopped leading
// before a worker, which waits five heartbeat intervals, promotes another replica.
//
//   - The lease lasts LeaseBeats intervals from the sending of the last heartbeat that
//     JetStream acknowledged, counted in the interval that this heartbeat stated.
//   - A term is one unbroken lease, and has a random name that heartbeats carry. A host
//     begins a new term when it starts, and after a lapse before it next leads.
//   - A replica acts in a top role only while the lease lasts and the last order named
//     the current term. Otherwise it acts in its Fallback.
//   - A replica that still leads after FenceBeats intervals is killed, whether or not its agent is alive.
const (
	LeaseBeats = 3
	FenceBeats = LeaseBeats + 1
)

// Replica is how one replica should be. It has the whole desired state: the host
// starts a replica that it does not know, and changes a known one to match.
type Replica struct {
	// Key names the replica for good, with only digits, letters and '-'.
	Key        string `json:"key"`
	Service    string `json:"service"`
	Partition  int    `json:"partition"`
	Partitions int    `json:"partitions"`
	// Owner is the service's. An agent gives a partition's directory to no other owner than the one
	// that it was made for. Inherit gives it one that an agent made without noting the owner.
	Owner   string `json:"owner,omitempty"`
	Inherit bool   `json:"inherit,omitempty"`
	// Role and Epoch change together. A new epoch in the same role is a change too.
	Role  string `json:"role"`
	Epoch uint64 `json:"epoch"`
	// Fallback is set when Role is a top role.
	Fallback string `json:"fallback,omitempty"`
	// Known means that the pool counts on data which this replica has on this host. A host that has
	// no record of it declines it: it was dropped there, in history that the pool's store has lost.
	Known bool `json:"known,omitempty"`
	// Recheck asks for a report whose AsOf is at least this. To give one, an agent
	// runs the ready check again, and a program drops the replica and adds it again.
	Recheck   uint64        `json:"recheck,omitempty"`
	Resources api.Resources `json:"resources,omitempty"`
	GPUs      []int         `json:"gpus,omitempty"`
	// Version names the next eight fields. A new one restarts the process.
	Version      int               `json:"version"`
	Command      []string          `json:"command,omitempty"`
	Env          map[string]string `json:"env,omitempty"`
	Image        string            `json:"image,omitempty"`
	Entrypoint   []string          `json:"entrypoint,omitempty"`
	Mounts       []string          `json:"mounts,omitempty"`
	Inputs       []api.Input       `json:"inputs,omitempty"`
	Ready        []string          `json:"ready,omitempty"`
	OnRoleChange []string          `json:"on_role_change,omitempty"`
	// ImageDigest is as in an Attempt, and holds for the whole version.
	ImageDigest string `json:"image_digest,omitempty"`
	Traceparent string `json:"trace,omitempty"`
}

// The states that only reports have.
const (
	// ReplicaGone confirms a drop: nothing of the replica runs.
	ReplicaGone api.ReplicaState = "gone"
	// ReplicaDeclined means that the host's own check refused a new replica, which never ran.
	ReplicaDeclined api.ReplicaState = "declined"
)

// ReplicaReport is where a replica stands. A host sends one whenever that changes,
// again a little later, and for every listed replica after a full order.
type ReplicaReport struct {
	Key string `json:"key"`
	// State is starting, ready, failing, gone or declined.
	State api.ReplicaState `json:"state"`
	// Epoch is that of the last role that is in effect, and zero while a top role is
	// withheld. It is a promise that the replica acts in no role from before, and
	// never will again. A replica that is not running has taken any role.
	Epoch uint64 `json:"epoch,omitempty"`
	// Version is that of the process that State describes.
	Version int `json:"version,omitempty"`
	// AsOf comes with the state ready. It is the number of an order that the host had taken
	// before the passed check began or, in a program, before the replica was added.
	AsOf uint64 `json:"as_of,omitempty"`
	// CheckFailed comes with the state ready. The last check failed, but too few have for the state failing.
	CheckFailed bool `json:"check_failed,omitempty"`
	// ImageDigest is what the tag of version ImageVersion stands for, from a replica that waits for Replica.ImageDigest.
	ImageDigest  string `json:"image_digest,omitempty"`
	ImageVersion int    `json:"image_version,omitempty"`
	// Unsuitable comes with the state failing, and is as in Report.
	Unsuitable bool `json:"unsuitable,omitempty"`
	// Restarts counts the times that it ended unasked.
	Restarts int `json:"restarts,omitempty"`
	// Reason is published. It must not quote the service's environment.
	Reason string `json:"reason,omitempty"`
}
