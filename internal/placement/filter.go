package placement

import (
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/placement/topology"
	"github.com/billet-sched/billet/internal/platform/boolcmp"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// refusal is one cause on one host, without words.
type refusal struct {
	code    activity.Code
	subject string
}

// clearsByWaiting reports whether the host could take the task later, as far as this cause goes.
func (r refusal) clearsByWaiting() bool { return !r.code.Lasting() && r.code != activity.FailedHere }

// runFilters passes refuse each cause that keeps d off h, and returns false as soon as refuse does.
// So one set of rules serves both the quick yes or no and the full explanation.
func runFilters(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	return runHostFilters(h, d, refuse) && filterThreshold(h, d, refuse)
}

// runHostFilters runs the filters that look at the host alone, and not at its cluster.
func runHostFilters(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	return filterAvailable(h, d, refuse) &&
		filterLoad(h, refuse) &&
		filterExclusivity(h, d, refuse) &&
		filterResources(h, d, refuse) &&
		filterConstraint(h, d, refuse) &&
		filterAvoided(h, d, refuse)
}

// stop ends the filters at the first refusal.
func stop(refusal) bool { return false }

// Fits reports whether h can take d now.
func Fits(h *fleet.Host, d *Demand) bool { return runFilters(h, d, stop) }

// Refusals lists everything that keeps d off h, lasting causes first. It is empty if d fits.
func Refusals(h *fleet.Host, d *Demand) []activity.Blocker {
	var blockers []activity.Blocker
	runFilters(h, d, func(r refusal) bool {
		blockers = append(blockers, activity.Blocker{Code: r.code, Detail: detailOnHost(r, h, d)})
		return true
	})
	slices.SortStableFunc(blockers, func(a, b activity.Blocker) int { return boolcmp.TrueFirst(a.Code.Lasting(), b.Code.Lasting()) })
	return blockers
}

// check refuses with code if failed, and reports whether to go on.
func check(failed bool, code activity.Code, subject string, refuse func(refusal) bool) bool {
	return !failed || refuse(refusal{code, subject})
}

func filterAvailable(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	return check(h.Lost, activity.HostLost, "", refuse) &&
		check(h.Spec().Disabled, activity.HostDisabled, "", refuse) &&
		check(h.DisabledBy != "" && !d.entersDisabled, h.DisabledBy, "", refuse) &&
		check(h.Draining, activity.HostDraining, "", refuse) &&
		check(len(h.Spec().Serves) > 0 && !d.Replica, activity.ServesOnly, "", refuse) &&
		check(h.Paused && !h.Lost, activity.HostPaused, "", refuse) &&
		check(h.Quarantine != "" && !h.Lost, activity.HostQuarantined, "", refuse) &&
		check(h.ReservedFor != "" && h.ReservedFor != d.Task && !d.entersReserved, activity.HostReserved, "", refuse)
}

func filterLoad(h *fleet.Host, refuse func(refusal) bool) bool {
	return check(h.Full(), activity.TaskLimit, "", refuse) &&
		check(h.Measured.Overloaded(h.MemoryThreshold()), activity.MemoryOverload, "", refuse)
}

func filterExclusivity(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	switch hold := h.Hold(); {
	case d.Exclusivity != api.Shared && d.Exclusivity != api.ContextExclusive && d.Exclusivity != api.Exclusive:
		return refuse(refusal{code: activity.NotEmpty})
	case hold.Task != "":
		return refuse(refusal{code: activity.HeldByTask})
	case hold.Context == "":
		return check(d.needsEmpty() && h.Tasks() > 0, activity.NotEmpty, "", refuse)
	case hold.Context != d.Context || hold.Owner != d.Owner:
		return refuse(refusal{code: activity.HeldByContext})
	}
	// Exclusive means alone, even among the tasks of its own context.
	return check(d.Exclusivity == api.Exclusive, activity.NotEmpty, "", refuse)
}

func filterResources(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	// Work that asks for no cpu still needs one to run on.
	if !check(d.Need.CPU == 0 && h.Cores().Exhausted(), activity.Busy, api.CPU, refuse) {
		return false
	}
	for name, need := range d.Need.All() {
		if need <= available(h, d, name) {
			continue
		}
		code := activity.Busy
		if need > capacityFor(h, d, name) {
			code = activity.TooSmall
		}
		if !refuse(refusal{code, name}) {
			return false
		}
	}
	return true
}

// capacityFor returns the most of a resource that h can give d when it is empty.
func capacityFor(h *fleet.Host, d *Demand, resource string) api.Quantity {
	if d.Dedicated && resource == api.CPU {
		return h.DedicatedCapacity()
	}
	return h.Capacity().Of(resource)
}

// available returns the most of a resource that h can give d now.
func available(h *fleet.Host, d *Demand, resource string) api.Quantity {
	switch {
	case d.Dedicated && resource == api.CPU:
		return h.LargestDedicated()
	case resource == api.CPU && h.Cores().Exhausted():
		return 0
	case resource != api.GPU:
		return h.Free(resource)
	case d.GPUs == nil:
		return h.LargestGPU()
	}
	var free api.Quantity
	for _, device := range d.GPUs {
		free += h.DeviceFree(device)
	}
	return free
}

func filterConstraint(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	return d.where == nil || d.where.Check(h.Spec(), func(code activity.Code, subject string) bool {
		return refuse(refusal{code, subject})
	})
}

func filterAvoided(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	_, avoided := slices.BinarySearch(d.avoided, h.ID())
	failed := slices.Contains(d.failed, h.ID()) || slices.Contains(h.AvoidedBy, d.Work())
	return check(avoided, activity.HostAvoided, "", refuse) && check(failed, activity.FailedHere, "", refuse)
}

// filterThreshold accepts a host that is reserved for the task, since its cluster's load includes the task already.
func filterThreshold(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	if !d.thresholds || h.ReservedFor != "" && h.ReservedFor == d.Task {
		return true
	}
	code, resource := d.index.clusterOf(h).CheckThreshold(topology.CPUMemoryOf(d.Need), d.where)
	return check(code != "", code, resource, refuse)
}
