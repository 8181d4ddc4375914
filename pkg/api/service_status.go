package api

import "time"

// ServiceStatus is where a service stands. It never holds the service's environment.
type ServiceStatus struct {
	Name       string   `json:"name"`
	Owner      string   `json:"owner"`
	Partitions int      `json:"partitions"`
	Roles      []Role   `json:"roles"`
	Command    []string `json:"command,omitempty"`
	// Image is this version's image, and ImageDigest what that stands for, once a host has asked its registry.
	Image       string `json:"image,omitempty"`
	ImageDigest string `json:"image_digest,omitempty"`
	// Version rises when the command, its image, inputs or environment, or a hook changes.
	Version int `json:"version"`
	// Wanted counts the replicas asked for, Placed those that have a host, and Ready
	// those that are ready. A replica that moves counts once.
	Wanted int `json:"wanted"`
	Placed int `json:"placed"`
	Ready  int `json:"ready"`
	// Leaderless counts the partitions in which no ready replica has the top role.
	Leaderless int `json:"leaderless"`
	// Waiting counts the partitions that wait for a copy of their data to come back.
	Waiting int `json:"waiting,omitempty"`
	// Moving counts the moves in flight, and Outdated the replicas that do not yet
	// run this version.
	Moving   int `json:"moving"`
	Outdated int `json:"outdated"`
	// Settled means that all replicas are ready, in sync, in their roles and at this version,
	// and that none is moving, about to, or left where it breaks a rule.
	Settled bool `json:"settled"`
	// Deleting is set from a service's deletion until its last replica has stopped.
	Deleting bool `json:"deleting,omitempty"`
}

// ReplicaState is a step in a replica's life.
type ReplicaState string

// The states of a replica.
const (
	// ReplicaStarting replicas have been started or restarted on purpose, and are not ready yet.
	ReplicaStarting ReplicaState = "starting"
	ReplicaReady    ReplicaState = "ready"
	// ReplicaFailing replicas have ended unasked or have failed a check, and have not been ready since.
	ReplicaFailing ReplicaState = "failing"
	// ReplicaOffline replicas are on a lost host, within their service's delay or as
	// one of their partition's last copies.
	ReplicaOffline  ReplicaState = "offline"
	ReplicaStopping ReplicaState = "stopping"
)

// ReplicaStatus is where a replica stands.
type ReplicaStatus struct {
	Replica
	// ID names this replica on this host for good.
	ID    string       `json:"id"`
	State ReplicaState `json:"state"`
	// Epoch rises with each role that is given out in the pool.
	Epoch uint64 `json:"epoch"`
	// Confirmed means that the replica has taken Role.
	Confirmed bool  `json:"confirmed"`
	Version   int   `json:"version"`
	GPUs      []int `json:"gpus,omitempty"`
	// Behind marks a replica that has been ready, and may not lead because it is not
	// known to have its partition's latest data.
	Behind bool `json:"behind,omitempty"`
	// From is the host of the replica that this one is to replace.
	From     string `json:"from,omitempty"`
	Restarts int    `json:"restarts,omitempty"`
	// Reason says why it is failing, or else why it was put here.
	Reason string `json:"reason,omitempty"`
}

// Scale changes a service's size. What it leaves at zero stays as it is.
type Scale struct {
	Service    string `json:"service"`
	Partitions int    `json:"partitions,omitempty"`
	// Replicas is the total in each partition. The last role makes up the difference.
	Replicas int `json:"replicas,omitempty"`
}

// DrainStatus is how far a host has emptied.
type DrainStatus struct {
	Host string `json:"host"`
	// Draining is false for a host that is in service.
	Draining bool `json:"draining"`
	// Deadline is when whatever is left is stopped. Nil means never.
	Deadline *time.Time `json:"deadline,omitempty"`
	// Tasks and Replicas count what is left.
	Tasks    int `json:"tasks"`
	Replicas int `json:"replicas"`
	// Left names the first of those, the blocked ones first.
	Left []Leftover `json:"left"`
}

// Leftover is a task or a replica that is still on a draining host.
type Leftover struct {
	// Name is a task's id, or a service and a partition as in "db/3".
	Name    string `json:"name"`
	Replica bool   `json:"replica,omitempty"`
	// Blocked means that it has nowhere to go.
	Blocked bool   `json:"blocked,omitempty"`
	Detail  string `json:"detail"`
}
