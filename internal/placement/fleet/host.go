// Package fleet owns hosts and what they hold: the one record of capacity,
// devices and exclusive holds that every planner works from. It is pure.
package fleet

import (
	"maps"
	"math"
	"slices"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Host is one machine: its description, its condition and the claims on it.
type Host struct {
	// Lost, Paused and Draining hosts take no new work.
	Lost, Paused, Draining bool
	// ShortOf, unless empty, is what a paused host has run short of, such as disk space.
	ShortOf string
	// Quarantine, unless empty, is why the host is quarantined.
	Quarantine string
	// AvoidedBy lists the contexts that stay off the host, since their last tasks here all failed.
	AvoidedBy []Work
	// Measured is nil while memory use is unknown.
	Measured *MemoryUse
	// ReservedFor names the only task that may be placed here, and Reserved is what it asks for.
	ReservedFor string
	Reserved    Amounts
	// DisabledBy is set while the host's zone, pod or cluster is disabled, and says which.
	DisabledBy activity.Code

	spec       *api.Host
	capacity   Amounts
	overcommit api.Ratios
	used       Amounts
	devices    []api.Quantity // in use, by device index
	cores      Cores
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
	c.claims = maps.Clone(h.claims)
	c.devices = slices.Clone(h.devices)
	c.used.Other = slices.Clone(h.used.Other)
	return &c
}

// Emptied returns a copy without claims.
func (h *Host) Emptied() *Host {
	c := *h
	c.claims = map[string]Claim{}
	c.devices = make([]api.Quantity, len(h.devices))
	c.used = Amounts{}
	c.cores.Held = 0
	c.cores.Sharers = 0
	c.hold = Hold{}
	c.replicas = 0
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
	h.overcommit = ratios
	h.capacity = AmountsOf(h.spec.Capacity)
	h.capacity.CPU = times(h.capacity.CPU, ratios.CPU)
	h.capacity.Memory = times(h.capacity.Memory, ratios.Memory)
	h.describeCores()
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

// Full reports whether the host runs as many tasks as it may.
func (h *Host) Full() bool { return h.spec.MaxTasks > 0 && len(h.claims) >= h.spec.MaxTasks }
