package change

import (
	"time"

	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
)

// OfHost is a change that the table of hosts applies.
type OfHost interface {
	Change
	HostID() string
}

// HostRef names the host that a change is about.
type HostRef struct{ Host, Trace string }

// HostID returns the host's id.
func (c *HostRef) HostID() string { return c.Host }

func (c *HostRef) bind(b *binder) {
	link(b, &c.Host, &b.Host)
	link(b, &c.Trace, &b.Trace)
}

// HostDescribed adds a host, which counts as lost until it is up, or changes its description.
type HostDescribed struct {
	HostRef
	Spec *api.Host
	// Instance names the agent's data directory.
	Instance string
}

func (c *HostDescribed) bind(b *binder) {
	c.HostRef.bind(b)
	agent := nested(b, &b.Agent)
	linkRequired(b, &c.Spec, &agent.Spec)
	link(b, &c.Instance, &agent.Instance)
}

// HostCondition is what a heartbeat told of a host's ability to take work.
type HostCondition struct {
	HostRef
	Memory *fleet.MemoryUse
	Paused bool
	// Short names what the host is short of.
	Short string
	// Left means that the agent has shut down.
	Left bool
	// Interval is the time between the agent's heartbeats.
	Interval time.Duration
}

func (c *HostCondition) bind(b *binder) {
	c.HostRef.bind(b)
	agent := nested(b, &b.Agent)
	link(b, &c.Memory, &agent.Memory)
	link(b, &c.Paused, &agent.Paused)
	link(b, &c.Short, &agent.Short)
	link(b, &c.Left, &agent.Left)
	link(b, &c.Interval, &agent.Interval)
}

// HostTerm notes an agent's new lease on its top roles.
type HostTerm struct {
	HostRef
	Term string
}

func (c *HostTerm) bind(b *binder) {
	c.HostRef.bind(b)
	link(b, &c.Term, &nested(b, &b.Agent).Term)
}

// HostUp has a lost host take work again.
type HostUp struct{ HostRef }

// HostLost notes that a host is out of touch.
type HostLost struct {
	HostRef
	Reason string
	// Blameless means that the loss does not count towards quarantine.
	Blameless bool
	// BrakeUntil is how long the brake keeps the host's work, or zero.
	BrakeUntil time.Time
}

func (c *HostLost) bind(b *binder) {
	c.HostRef.bind(b)
	link(b, &c.Reason, &b.Reason)
	link(b, &c.Blameless, &b.Free)
	linkTime(b, &c.BrakeUntil, &b.Deadline)
}

// HostAbandoned ends the brake for one lost host.
type HostAbandoned struct{ HostRef }

// HostForgotten drops a lost host that nothing refers to.
type HostForgotten struct{ HostRef }

// HostDraining begins a drain, or gives it a new deadline.
type HostDraining struct {
	HostRef
	Client, Reason string
	// Deadline is when the remaining work is evicted, or zero for never.
	Deadline time.Time
}

func (c *HostDraining) bind(b *binder) {
	c.HostRef.bind(b)
	link(b, &c.Client, &b.Client)
	link(b, &c.Reason, &b.Reason)
	linkTime(b, &c.Deadline, &b.Deadline)
}

// HostDrained announces that a draining host is empty.
type HostDrained struct{ HostRef }

// HostUndrained puts a drained host back in service.
type HostUndrained struct {
	HostRef
	Client string
}

func (c *HostUndrained) bind(b *binder) {
	c.HostRef.bind(b)
	link(b, &c.Client, &b.Client)
}

// Suspension keeps new work off a host until a time. With a zero Until, the host takes work.
type Suspension struct {
	Until  time.Time
	Reason string
	// Strikes counts the host's quarantines for failures.
	Strikes int
}

func (c *Suspension) bind(b *binder) {
	linkTime(b, &c.Until, &b.Deadline)
	link(b, &c.Reason, &b.Reason)
	link(b, &c.Strikes, &b.Count)
}

// HostHeld begins or ends a suspension without an event, while the evidence is still open.
type HostHeld struct {
	HostRef
	Suspension
}

func (c *HostHeld) bind(b *binder) {
	c.HostRef.bind(b)
	c.Suspension.bind(b)
}

// HostQuarantined suspends a host for its failures or its losses.
type HostQuarantined struct {
	HostRef
	Suspension
}

func (c *HostQuarantined) bind(b *binder) {
	c.HostRef.bind(b)
	c.Suspension.bind(b)
}

// HostReleased ends a quarantine and clears the host's strikes.
type HostReleased struct {
	HostRef
	// Client is set if an operator asked for it, which also clears the host's losses.
	Client string
}

func (c *HostReleased) bind(b *binder) {
	c.HostRef.bind(b)
	link(b, &c.Client, &b.Client)
}
