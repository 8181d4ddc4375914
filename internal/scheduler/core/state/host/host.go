// Package host owns the replicated facts about a pool's hosts: their descriptions, contact, drains
// and quarantines, the numbers of their orders, and the placement index that mirrors them.
package host

import (
	"cmp"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/internal/scheduler/core/change"
	"github.com/billet-sched/billet/pkg/api"
)

// FlapLosses is how many of its latest losses a host remembers.
const FlapLosses = 4

// Host is a machine, or a Go program that has joined to serve. The embedded account is what
// placement reads, and only this package and its Store's callers write to it.
type Host struct {
	*fleet.Host
	instance, term string
	interval       time.Duration
	left           bool
	ownersSince    uint64

	lostAt, brakeUntil, declinedAt time.Time

	// orderNumber counts the commits that have told the host something, and orderedIn is the last.
	orderNumber, orderedIn uint64

	drainDeadline time.Time
	drained       bool

	losses         []time.Time
	suspendedUntil time.Time
	quarantined    bool
	strikes        int

	// attempts counts those here of tasks that are not forgotten.
	attempts int
	// counted is what the host adds to the pool's total capacity.
	counted fleet.Amounts
}

// Placeholder returns a host that is in no table, for the attempts of a forgotten task to name.
func Placeholder(id string) *Host { return &Host{Host: fleet.NewHost(api.Host{ID: id})} }

// ByID orders hosts by their ids.
func ByID(a, b *Host) int { return cmp.Compare(a.ID(), b.ID()) }

// Ref names the host in a change.
func (h *Host) Ref(trace string) change.HostRef { return change.HostRef{Host: h.ID(), Trace: trace} }

// Instance names the agent's data directory.
func (h *Host) Instance() string { return h.instance }

// Term names the agent's lease on its top roles.
func (h *Host) Term() string { return h.term }

// Interval is the time between heartbeats that the agent last said it keeps.
func (h *Host) Interval() time.Duration { return h.interval }

// Left reports whether the agent has shut down.
func (h *Host) Left() bool { return h.left }

// CanLead reports whether the host is in touch and its agent is running.
func (h *Host) CanLead() bool { return !h.Lost && !h.left }

// IsProgram reports whether the host is a Go program that serves replicas, rather than an agent.
func (h *Host) IsProgram() bool { return len(h.Spec().Serves) > 0 }

// Has reports whether the host's agent lists a feature.
func (h *Host) Has(feature string) bool { return slices.Contains(h.Spec().Features, feature) }

// FirstRelease reports whether the host's agent is of the first release, which lists no features and ignores what it does not know.
func (h *Host) FirstRelease() bool { return len(h.Spec().Features) == 0 }

// OwnersSince is the commit since which the agent has noted the owners of partitions' directories.
func (h *Host) OwnersSince() uint64 { return h.ownersSince }

// LostAt is when the host was last lost.
func (h *Host) LostAt() time.Time { return h.lostAt }

// Braked reports whether the brake keeps a lost host's work.
func (h *Host) Braked() bool { return !h.brakeUntil.IsZero() }

// BrakeUntil is when that ends, or zero.
func (h *Host) BrakeUntil() time.Time { return h.brakeUntil }

// DeclinedAt is when the host last refused to start something.
func (h *Host) DeclinedAt() time.Time { return h.declinedAt }

// OrderNumber is the number of the host's latest order.
func (h *Host) OrderNumber() uint64 { return h.orderNumber }

// OrderedIn is the commit that gave the host that number.
func (h *Host) OrderedIn() uint64 { return h.orderedIn }

// DrainDeadline is when a draining host's work is evicted, or zero for never.
func (h *Host) DrainDeadline() time.Time { return h.drainDeadline }

// DrainOverdue reports whether that time has come.
func (h *Host) DrainOverdue(now time.Time) bool {
	return !h.drainDeadline.IsZero() && !now.Before(h.drainDeadline)
}

// Drained reports whether the end of the drain has been announced.
func (h *Host) Drained() bool { return h.drained }

// Losses returns the times of the latest losses that were the host's own fault, oldest first.
func (h *Host) Losses() []time.Time { return h.losses }

// Suspended reports whether new work is kept off the host, in quarantine or while evidence is gathered.
func (h *Host) Suspended() bool { return h.Quarantine != "" }

// SuspendedUntil is when that ends.
func (h *Host) SuspendedUntil() time.Time { return h.suspendedUntil }

// Quarantined reports whether an event has announced a quarantine, and none yet its end.
func (h *Host) Quarantined() bool { return h.quarantined }

// Strikes counts quarantines for failures. While there are any, the host takes one task at a time.
func (h *Host) Strikes() int { return h.strikes }

// Forgettable reports whether the host is lost, and no task or replica refers to it.
func (h *Host) Forgettable() bool { return h.Lost && h.attempts == 0 && h.Tasks() == 0 }

func (h *Host) inService() bool {
	return !h.Lost && !h.Draining && h.DisabledBy == "" && !h.Spec().Disabled && !h.IsProgram()
}
