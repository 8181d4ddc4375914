package protocol

// An agent skips the fields of an order that it does not know. So its heartbeats list its
// features in api.Host.Features, and a task is placed only on a host that lists all it needs.
// The first release's agents list none. A name is never given another meaning.
//
// These are the features for replicas. Those for tasks are in exec.go.
const (
	// FeatureRecheck means that the host acts on Replica.Recheck, and sets ReplicaReport.AsOf.
	FeatureRecheck = "recheck"
	// FeatureDirectoryOwner means that the agent acts on Replica.Owner.
	FeatureDirectoryOwner = "directory-owner"
)

// AgentFeatures returns the features of this release's agent.
func AgentFeatures() []string { return append(taskFeatures(), FeatureRecheck, FeatureDirectoryOwner) }
