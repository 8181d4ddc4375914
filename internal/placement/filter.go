package placement

import (
	"slices"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// refusal is one cause on one host, without words.
type refusal struct {
	code    activity.Code
	subject string
}

// refusals runs the filters. Each passes its refusals to refuse, and returns false as
// soon as refuse does. So one set of rules serves both the quick yes or no and the full
// explanation.
func refusals(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	return available(h, d, refuse) && notOverloaded(h, refuse) && exclusivity(h, d, refuse) && resources(h, d, refuse) &&
		d.where.test(h.Spec(), refuse) && notAvoided(h, d, refuse) && withinThreshold(h, d, refuse)
}

func stop(refusal) bool { return false }

// Fits reports whether h can take d now.
func Fits(h *fleet.Host, d *Demand) bool { return refusals(h, d, stop) }

// Refusals lists everything that keeps d off h, lasting causes first. It is empty if d fits.
func Refusals(h *fleet.Host, d *Demand) []activity.Blocker {
	var blockers []activity.Blocker
	refusals(h, d, func(r refusal) bool {
		blockers = append(blockers, activity.Blocker{Code: r.code, Detail: onHost(r, h, d)})
		return true
	})
	slices.SortStableFunc(blockers, func(a, b activity.Blocker) int { return lastingFirst(a.Code, b.Code) })
	return blockers
}

func lastingFirst(a, b activity.Code) int {
	switch {
	case a.Lasting() == b.Lasting():
		return 0
	case a.Lasting():
		return -1
	}
	return 1
}

// check refuses with code if failed, and reports whether to go on.
func check(failed bool, code activity.Code, subject string, refuse func(refusal) bool) bool {
	return !failed || refuse(refusal{code, subject})
}

func available(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	return check(h.Lost, activity.HostLost, "", refuse) &&
		check(h.Spec().Disabled, activity.HostDisabled, "", refuse) &&
		check(h.Off != "" && !d.bypass, h.Off, "", refuse) &&
		check(h.Draining, activity.HostDraining, "", refuse) &&
		check(len(h.Spec().Serves) > 0 && !d.Replica, activity.ServesOnly, "", refuse) &&
		check(h.Paused && !h.Lost, activity.HostPaused, "", refuse) &&
		check(h.Aside != "" && !h.Lost, activity.HostQuarantined, "", refuse) &&
		check(h.ReservedFor != "" && h.ReservedFor != d.Task && !d.backfills, activity.HostReserved, "", refuse)
}

func notOverloaded(h *fleet.Host, refuse func(refusal) bool) bool {
	return check(h.Full(), activity.TaskLimit, "", refuse) &&
		check(h.Measured.Overloaded(h.MemoryThreshold()), activity.MemoryOverload, "", refuse)
}

func exclusivity(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	switch hold := h.Hold(); {
	case !slices.Contains(knownExclusivity, d.Exclusivity):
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

var knownExclusivity = []api.Exclusivity{api.Shared, api.ContextExclusive, api.Exclusive}

func resources(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	for name, need := range d.Need.All() {
		if need <= offer(h, d, name) {
			continue
		}
		code := activity.Busy
		if need > h.Capacity().Of(name) {
			code = activity.TooSmall
		}
		if !refuse(refusal{code, name}) {
			return false
		}
	}
	return true
}

// offer returns the most of a resource that h can give d now.
func offer(h *fleet.Host, d *Demand, resource string) api.Quantity {
	switch {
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

func notAvoided(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	_, avoided := slices.BinarySearch(d.avoided, h.ID())
	failed := slices.Contains(d.failed, h.ID()) || slices.Contains(h.Shunned, d.Work())
	return check(avoided, activity.HostAvoided, "", refuse) && check(failed, activity.FailedHere, "", refuse)
}

// withinThreshold leaves alone hosts outside the task's pins, which are no candidates,
// and its reserved host, whose cluster has counted it in already.
func withinThreshold(h *fleet.Host, d *Demand, refuse func(refusal) bool) bool {
	if !d.bound || h.ReservedFor != "" && h.ReservedFor == d.Task {
		return true
	}
	c := d.clusterOf(h)
	i := c.over(d)
	return i < 0 || !d.where.pins.admits(c.place, clusterLevel) || c.capacity == (measures{}) || refuse(refusal{c.overCode(d, i), measured[i]})
}

func (d *Demand) clusterOf(h *fleet.Host) *group {
	d.index.needTopology()
	return d.index.entries[h].cluster
}

func (c *constraint) test(spec *api.Host, refuse func(refusal) bool) bool {
	if c == anywhere {
		return true
	}
	for l, name := range placeOf(spec) {
		if !check(c.pins[l] != "" && c.pins[l] != name, wrongCodes[l], "", refuse) ||
			!check(slices.Contains(c.avoid[l], name), avoidedCodes[l], "", refuse) {
			return false
		}
	}
	for _, tag := range c.tags {
		if !check(!slices.Contains(spec.Tags, tag), activity.MissingTag, tag, refuse) {
			return false
		}
	}
	for _, need := range c.needs {
		if !check(!slices.Contains(spec.Features, need), activity.MissingFeature, need, refuse) {
			return false
		}
	}
	for _, label := range c.labels {
		value, present := spec.Labels[label.name]
		if !check(!label.Matches(value, present), activity.LabelMismatch, label.name, refuse) {
			return false
		}
	}
	return true
}

func (c *constraint) allows(spec *api.Host) bool { return c.test(spec, stop) }
