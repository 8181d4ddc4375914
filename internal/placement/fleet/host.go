// Package fleet owns hosts and what they hold: the one account of capacity,
// devices and exclusive holds that every planner works from. It is pure.
package fleet

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Claim is what one task or replica holds on its host.
type Claim struct {
	Task        string
	Context     string
	Owner       string
	Exclusivity api.Exclusivity
	Need        Amounts
	// GPUs lists the devices that Need.GPU is taken from.
	GPUs    []int
	Replica bool
}

// ReplicaClaim returns the claim of a replica, which counts as a shared task. Its
// names have spaces, so no task or context has them. A host holds a partition once.
func ReplicaClaim(service string, partition int, need api.Resources, gpus []int) Claim {
	return Claim{
		Task: "replica " + service + "/" + strconv.Itoa(partition), Context: "service " + service,
		Exclusivity: api.Shared, Need: AmountsOf(need), GPUs: gpus, Replica: true,
	}
}

// Hold is who has a host to itself: a task, or one owner's context. It is empty on an open host.
type Hold struct {
	Task, Context string
	// Owner goes with Context. Two owners may give their contexts one name.
	Owner string
}

// severalOwners is the Owner of a held host where a ledger has put the tasks of more than one.
// No client has that name, so the host takes nothing until one owner is left.
const severalOwners = "several owners"

// Work names one owner's context.
type Work struct{ Owner, Context string }

// Work returns the context that the claim is part of.
func (c *Claim) Work() Work { return Work{c.Owner, c.Context} }

// MemoryUse is a measurement of a host's memory, in bytes.
type MemoryUse struct {
	Used  int64 `json:"used"`
	Total int64 `json:"total"`
}

// Host is one machine's account.
type Host struct {
	// Lost, Paused and Draining hosts take no new work.
	Lost, Paused, Draining bool
	// Short, unless empty, is what a paused host has run short of, such as disk space.
	Short string
	// Aside, unless empty, is why the host is quarantined.
	Aside string
	// Shunned lists the contexts that stay off the host, since their last tasks here all failed.
	Shunned []Work
	// Measured is nil while memory use is unknown.
	Measured *MemoryUse
	// ReservedFor names the only task that may be placed here, and Reserved is what it asks for.
	ReservedFor string
	Reserved    Amounts
	// Off is set while the host's zone, pod or cluster is disabled, and says which.
	Off activity.Code

	spec       *api.Host
	capacity   Amounts
	overcommit api.Ratios
	used       Amounts
	devices    []api.Quantity // in use, by device index
	claims     map[string]Claim
	hold       Hold
	replicas   int
}

// NewHost returns an empty, open host.
func NewHost(spec api.Host) *Host {
	h := &Host{claims: map[string]Claim{}, overcommit: api.Ratios{CPU: 1, Memory: 1}}
	h.Describe(spec)
	return h
}

// Clone returns a copy that can be changed on its own.
func (h *Host) Clone() *Host {
	c := *h
	c.claims, c.devices, c.used.Other = maps.Clone(h.claims), slices.Clone(h.devices), slices.Clone(h.used.Other)
	return &c
}

// Emptied returns a copy without claims.
func (h *Host) Emptied() *Host {
	c := *h
	c.claims, c.devices, c.used, c.hold, c.replicas = map[string]Claim{}, make([]api.Quantity, len(h.devices)), Amounts{}, Hold{}, 0
	return &c
}

// Describe replaces the host's description and keeps its claims, even those that
// no longer fit.
func (h *Host) Describe(spec api.Host) {
	h.spec = &spec
	h.Overcommit(h.overcommit)
	h.growDevices(h.Devices())
}

// Overcommit sets the factors by which the host's capacity exceeds what it describes.
func (h *Host) Overcommit(ratios api.Ratios) {
	h.overcommit, h.capacity = ratios, AmountsOf(h.spec.Capacity)
	h.capacity.CPU, h.capacity.Memory = times(h.capacity.CPU, ratios.CPU), times(h.capacity.Memory, ratios.Memory)
}

func times(q api.Quantity, ratio float64) api.Quantity {
	if ratio == 1 {
		return q
	}
	return api.Quantity(min(math.Round(float64(q)*ratio), 1<<60))
}

// Overcommitted reports whether the host offers other than it describes.
func (h *Host) Overcommitted() bool { return h.overcommit != api.Ratios{CPU: 1, Memory: 1} }

// Effective returns the capacity with overcommit. It must not be changed.
func (h *Host) Effective() api.Resources {
	if !h.Overcommitted() {
		return h.spec.Capacity
	}
	return h.capacity.Resources()
}

func (h *Host) growDevices(n int) {
	if n > len(h.devices) {
		h.devices = append(h.devices, make([]api.Quantity, n-len(h.devices))...)
	}
}

// Spec returns the description, which must not be changed. Each Describe gives a
// new pointer.
func (h *Host) Spec() *api.Host { return h.spec }

// ID returns the host's name.
func (h *Host) ID() string { return h.spec.ID }

// Capacity returns what the host offers when it is empty, overcommit included. It must not be changed.
func (h *Host) Capacity() Amounts { return h.capacity }

// Used returns the sum of the claims. It is valid until the next claim or release.
func (h *Host) Used() Amounts { return h.used }

// Free returns what is left of one resource.
func (h *Host) Free(resource string) api.Quantity {
	return max(0, h.capacity.Of(resource)-h.used.Of(resource))
}

// Tasks counts the claims, those of replicas too.
func (h *Host) Tasks() int { return len(h.claims) }

// Replicas counts the claims of replicas.
func (h *Host) Replicas() int { return h.replicas }

// Hold returns who has the host to itself.
func (h *Host) Hold() Hold { return h.hold }

// SetHold puts back a hold that was undone or stored. One without an owner gets that of the claims.
func (h *Host) SetHold(hold Hold) {
	h.hold = hold
	if hold.Context != "" && hold.Owner == "" {
		h.hold.Owner = h.soleOwner()
	}
}

func (h *Host) soleOwner() string {
	owner, first := "", true
	for _, c := range h.claims {
		if !first && c.Owner != owner {
			return severalOwners
		}
		owner, first = c.Owner, false
	}
	return owner
}

// Claim returns a task's claim, or the zero value.
func (h *Host) Claim(task string) Claim { return h.claims[task] }

// Claims yields the claims in order of task id.
func (h *Host) Claims() iter.Seq[Claim] {
	return slices.Values(slices.SortedFunc(maps.Values(h.claims), func(a, b Claim) int { return cmp.Compare(a.Task, b.Task) }))
}

// Full reports whether the host runs as many tasks as it may.
func (h *Host) Full() bool { return h.spec.MaxTasks > 0 && len(h.claims) >= h.spec.MaxTasks }

// MemoryThreshold returns the measured use, in percent, that overloads the host.
func (h *Host) MemoryThreshold() int {
	return cmp.Or(h.spec.MemoryThreshold, api.DefaultMemoryThreshold)
}

// Overloaded reports whether use is at or above threshold percent. An unknown
// measurement or total never is.
func (m *MemoryUse) Overloaded(threshold int) bool {
	return m != nil && m.Total > 0 && m.Used*100 >= int64(threshold)*m.Total
}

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
	case h.Aside != "":
		return api.HostQuarantined
	case h.Measured.Overloaded(h.MemoryThreshold()):
		return api.HostOverloaded
	case h.Paused:
		return api.HostPaused
	}
	return api.HostUp
}

// Take records a claim and any hold that it implies. It checks nothing: whether
// the claim fits is package placement's question. A task has one claim at most.
func (h *Host) Take(c Claim) {
	h.claims[c.Task] = c
	h.account(c, 1)
	switch {
	case c.Exclusivity == api.Exclusive:
		h.hold = Hold{Task: c.Task}
	case c.Exclusivity == api.ContextExclusive && h.hold.Context != c.Context:
		h.SetHold(Hold{Context: c.Context})
	case h.hold.Context != "" && h.hold.Owner != c.Owner:
		h.hold.Owner = severalOwners
	}
}

// Release drops a task's claim, if it has one. A hold ends only when the host is
// empty, so a shared task that joined its context's host prolongs it.
func (h *Host) Release(task string) {
	c, ok := h.claims[task]
	if !ok {
		return
	}
	delete(h.claims, task)
	h.account(c, -1)
	if len(h.claims) == 0 {
		h.hold = Hold{}
	} else if h.hold.Owner == severalOwners {
		h.hold.Owner = h.soleOwner()
	}
}

func (h *Host) account(c Claim, sign api.Quantity) {
	if c.Replica {
		h.replicas += int(sign)
	}
	for name, q := range c.Need.All() {
		h.used.add(name, sign*q)
	}
	for _, device := range c.GPUs {
		h.growDevices(device + 1)
		h.devices[device] += sign * min(c.Need.GPU, api.Device)
	}
}

// Devices counts the host's GPUs.
func (h *Host) Devices() int { return int(h.capacity.GPU / api.Device) }

// DeviceFree returns what is left of one GPU, and zero for one that does not exist.
func (h *Host) DeviceFree(device int) api.Quantity {
	if device < 0 || device >= h.Devices() {
		return 0
	}
	return max(0, api.Device-h.devices[device])
}

// LargestGPU returns the largest gpu request that fits: the unused devices
// together or, if there are none, the most that is left of any one. Leftovers on
// different devices never combine.
func (h *Host) LargestGPU() api.Quantity {
	var whole, share api.Quantity
	for device := range h.Devices() {
		free := h.DeviceFree(device)
		if share = max(share, free); free == api.Device {
			whole += free
		}
	}
	return max(whole, share)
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
			load = load.Plus(c.Need)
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
	case h.Off != "":
		return h.Off
	case h.Paused || h.Aside != "":
		return activity.HostPaused
	case h.hold.Task != "":
		return activity.HeldByTask
	case h.hold.Context != "":
		return activity.HeldByContext
	case h.ReservedFor != "":
		return activity.HostReserved
	case h.Measured.Overloaded(h.MemoryThreshold()):
		return activity.MemoryOverload
	}
	return ""
}

// Status describes the host for users.
func (h *Host) Status() api.HostStatus {
	used := h.used.Resources()
	for name := range h.spec.Capacity {
		used[name] += 0
	}
	status := api.HostStatus{
		Host: *h.spec, State: h.State(), Used: used, Tasks: len(h.claims) - h.replicas, Replicas: h.replicas,
		HeldByTask: h.hold.Task, HeldByContext: h.hold.Context, ReservedFor: h.ReservedFor,
	}
	if effective := h.Effective(); !maps.Equal(effective, h.spec.Capacity) {
		status.Effective = effective
	}
	if status.State == api.HostQuarantined {
		status.Reason = h.Aside
	}
	if status.State == api.HostPaused && h.Short != "" {
		status.Reason = "it is short of " + h.Short
	}
	if h.Off != "" && status.State == api.HostUp {
		status.State = api.HostDisabled
	}
	return status
}
