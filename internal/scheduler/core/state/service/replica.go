package service

import (
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/internal/scheduler/core/state/host"
	"github.com/billet-sched/billet/pkg/api"
)

// Replica is one partition on one host, from its addition until nothing of it runs.
type Replica struct {
	partition *Partition
	host      *host.Host
	key       string
	gpus      []int
	why       string
	added     time.Time

	role         string
	epoch        uint64
	top, mayLead bool

	spec               *api.Service
	version            int
	updating, stopping bool

	report            protocol.ReplicaReport
	since             time.Time
	proven, throttled bool

	// A move links the new replica with the old until either is gone.
	predecessor, successor *Replica

	data change.Data
	// instance names the agent's data directory that holds the data.
	instance             string
	ledLast, interrupted bool
	returned             uint64
}

// Partition is the partition that the replica serves.
func (r *Replica) Partition() *Partition { return r.partition }

// Service is that of the partition.
func (r *Replica) Service() *Service { return r.partition.service }

// Host is where the replica runs.
func (r *Replica) Host() *host.Host { return r.host }

// Key names the replica in orders and reports.
func (r *Replica) Key() string { return r.key }

// GPUs lists the replica's devices.
func (r *Replica) GPUs() []int { return r.gpus }

// Added is when the replica was placed.
func (r *Replica) Added() time.Time { return r.added }

// Role is the role that the replica was last ordered to take.
func (r *Replica) Role() string { return r.role }

// Epoch is the fencing token of that role.
func (r *Replica) Epoch() uint64 { return r.epoch }

// Top reports whether that role was given as the top one.
func (r *Replica) Top() bool { return r.top }

// Confirmed reports whether the host has confirmed that role.
func (r *Replica) Confirmed() bool { return r.report.Epoch == r.epoch }

// MayLead lasts from the order to lead until the host confirms another role, confirms the replica's end, or is lost.
func (r *Replica) MayLead() bool { return r.mayLead }

// Spec is the service's definition as of the replica's Version.
func (r *Replica) Spec() *api.Service { return r.spec }

// Version is the version of the service that the replica was ordered to run.
func (r *Replica) Version() int { return r.version }

// Outdated reports whether the replica must restart for the service's latest version.
func (r *Replica) Outdated() bool { return !r.stopping && r.version != r.Service().version }

// Updating reports whether the replica was restarted for a version, and has not been ready since.
func (r *Replica) Updating() bool { return r.updating }

// Stopping reports whether the replica was ordered to stop, or has been dropped.
func (r *Replica) Stopping() bool { return r.stopping }

// Report is the host's last word on the replica.
func (r *Replica) Report() protocol.ReplicaReport { return r.report }

// State is that of the Report.
func (r *Replica) State() api.ReplicaState { return r.report.State }

// Since is when the replica got into its State.
func (r *Replica) Since() time.Time { return r.since }

// Ready reports whether the replica is ready now.
func (r *Replica) Ready() bool { return !r.stopping && r.report.State == api.ReplicaReady }

// Starting reports whether the replica is starting.
func (r *Replica) Starting() bool { return r.report.State == api.ReplicaStarting }

// Failing reports whether the replica is failing.
func (r *Replica) Failing() bool { return r.report.State == api.ReplicaFailing }

// Proven reports whether the replica has ever been ready.
func (r *Replica) Proven() bool { return r.proven }

// Throttled reports whether the replica counts against the limits on moves until it has been ready.
func (r *Replica) Throttled() bool { return r.throttled }

// Predecessor is the replica that this one replaces, or nil.
func (r *Replica) Predecessor() *Replica { return r.predecessor }

// Replacing reports whether the replica has a Predecessor.
func (r *Replica) Replacing() bool { return r.predecessor != nil }

// Successor is the replica that replaces this one, or nil.
func (r *Replica) Successor() *Replica { return r.successor }

// Stays reports whether the replica is neither stopping nor being replaced.
func (r *Replica) Stays() bool { return !r.stopping && r.successor == nil }

// Replaced reports whether the replica's successor has been ready, and is in sync.
func (r *Replica) Replaced() bool { return r.successor != nil && r.successor.InSync() }

// Ref names the replica in a change that leaves its role and its data as they are.
func (r *Replica) Ref(trace, reason string) change.ReplicaRef {
	ref := change.ReplicaRef{
		PartitionRef: r.partition.Ref(trace, reason), Host: r.host.ID(), Key: r.key, Role: r.role, Epoch: r.epoch, Data: r.data,
	}
	if r.predecessor != nil {
		ref.From = r.predecessor.host.ID()
	}
	return ref
}

func (r *Replica) status() api.ReplicaStatus {
	v := r.Service()
	status := api.ReplicaStatus{
		Replica: api.Replica{Service: v.Name(), Partition: r.partition.number, Role: r.role, Host: r.host.ID()},
		ID:      r.key, State: r.report.State, Epoch: r.epoch, Confirmed: r.Confirmed(), Version: r.version, GPUs: r.gpus,
		Restarts: r.report.Restarts, Reason: r.why, Behind: r.data != change.DataLatest,
	}
	if r.InSync() && r.host.CanLead() && v.WaitsForCopy() && !r.Available() {
		status.Behind = true
	}
	if r.predecessor != nil {
		status.From = r.predecessor.host.ID()
	}
	if r.Failing() {
		status.Reason = r.report.Reason
	}
	return status
}
