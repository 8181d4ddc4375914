package fleet

import (
	"cmp"
	"maps"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// State says whether the host takes work.
func (h *Host) State() api.HostState {
	switch {
	case h.Lost:
		return api.HostLost
	case h.Draining && len(h.claims) > 0:
		return api.HostDraining
	case h.Draining:
		return api.HostDrained
	case h.spec.Disabled:
		return api.HostDisabled
	case h.Quarantine != "":
		return api.HostQuarantined
	case h.Measured.Overloaded(h.MemoryThreshold()):
		return api.HostOverloaded
	case h.Paused:
		return api.HostPaused
	}
	return api.HostUp
}

// TakesWork reports whether any task without a reservation could go to the host.
func (h *Host) TakesWork() bool {
	return h.State() == api.HostUp && !h.Full() && !h.cores.Exhausted() &&
		h.hold.Task == "" && h.ReservedFor == "" && len(h.spec.Serves) == 0
}

// MemoryUse is a measurement of a host's memory, in bytes.
type MemoryUse struct {
	Used  int64 `json:"used"`
	Total int64 `json:"total"`
}

// MemoryThreshold returns the measured use, in percent, that overloads the host.
func (h *Host) MemoryThreshold() int {
	return cmp.Or(h.spec.MemoryThreshold, api.DefaultMemoryThreshold)
}

// Overloaded reports whether use is at or above threshold percent. An unknown
// measurement or total never is.
func (m *MemoryUse) Overloaded(threshold int) bool {
	return m != nil && m.Total > 0 && m.Used*100 >= int64(threshold)*m.Total
}

// TaskLoad returns what the host's tasks keep from replicas. Those take whole devices, so
// one that a task has a share of counts in full.
func (h *Host) TaskLoad() api.Resources {
	if len(h.claims) == h.replicas {
		return nil
	}
	var load Amounts
	devices := map[int]bool{}
	for _, c := range h.claims {
		if !c.Replica {
			load = load.Plus(h.Booked(c))
			for _, device := range c.GPUs {
				devices[device] = true
			}
		}
	}
	load.GPU = api.Quantity(len(devices)) * api.Device
	return load.Resources()
}

// Closed returns why a host that is in service takes no further replica, or "".
func (h *Host) Closed() activity.Code {
	switch {
	case h.DisabledBy != "":
		return h.DisabledBy
	case h.Paused || h.Quarantine != "":
		return activity.HostPaused
	case h.hold.Task != "":
		return activity.HeldByTask
	case h.hold.Context != "":
		return activity.HeldByContext
	case h.ReservedFor != "":
		return activity.HostReserved
	case h.Measured.Overloaded(h.MemoryThreshold()):
		return activity.MemoryOverload
	case h.cores.Exhausted():
		return activity.Busy
	}
	return ""
}

// Status describes the host for users.
func (h *Host) Status() api.HostStatus {
	used := h.used.Resources()
	for name := range h.spec.Capacity {
		used[name] += 0 // Lists a resource of which nothing is used.
	}
	status := api.HostStatus{
		Host: *h.spec, State: h.State(), Used: used, Tasks: len(h.claims) - h.replicas, Replicas: h.replicas,
		HeldByTask: h.hold.Task, HeldByContext: h.hold.Context, ReservedFor: h.ReservedFor,
	}
	if effective := h.Effective(); !maps.Equal(effective, h.spec.Capacity) {
		status.Effective = effective
	}
	if status.State == api.HostQuarantined {
		status.Reason = h.Quarantine
	}
	if status.State == api.HostPaused && h.ShortOf != "" {
		status.Reason = "it is short of " + h.ShortOf
	}
	if h.DisabledBy != "" && status.State == api.HostUp {
		status.State = api.HostDisabled
	}
	return status
}
