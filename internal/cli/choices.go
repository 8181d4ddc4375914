package cli

import (
	"github.com/billet-sched/billet/pkg/api"
)

// The fixed words that flags take. States are in the order in which they are passed through.
var (
	taskStates = []api.TaskState{api.Pending, api.Assigned, api.Running, api.Succeeded, api.Failed, api.Cancelled, api.Lost}
	hostStates = []api.HostState{
		api.HostUp,
		api.HostOverloaded,
		api.HostPaused,
		api.HostQuarantined,
		api.HostDraining,
		api.HostDrained,
		api.HostDisabled,
		api.HostLost,
	}
	exclusivities = []api.Exclusivity{api.Shared, api.ContextExclusive, api.Exclusive}
	eventKinds    = []api.EventKind{
		api.EventRejected,
		api.EventQueued,
		api.EventReserved,
		api.EventUnreserved,
		api.EventPreempting,
		api.EventAssigned,
		api.EventStarted,
		api.EventRetrying,
		api.EventReclaimed,
		api.EventExited,
		api.EventSucceeded,
		api.EventFailed,
		api.EventCancelled,
		api.EventLost,
		api.EventHostUp,
		api.EventHostLost,
		api.EventHostDraining,
		api.EventHostDrained,
		api.EventHostUndrained,
		api.EventHostQuarantined,
		api.EventHostReleased,
		api.EventSettings,
		api.EventPoolRewound,
		api.EventServiceUpdated,
		api.EventServiceDeleted,
		api.EventRebalance,
		api.EventReplicaAdded,
		api.EventReplicaReady,
		api.EventReplicaFailing,
		api.EventReplicaUpdated,
		api.EventRoleChanged,
		api.EventRoleTaken,
		api.EventReplicaStopping,
		api.EventReplicaDropped,
		api.EventPartitionWaiting,
		api.EventPartitionResumed,
	}
)
