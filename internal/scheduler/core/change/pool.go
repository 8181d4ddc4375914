package change

import (
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// Refused locates a message of one inbox stream, and a document in it. Its field names are a stored format.
type Refused struct {
	Message  protocol.Cursor `json:"message"`
	Document int             `json:"document,omitempty"`
}

// Rejected refuses a document or a request.
type Rejected struct {
	Refused
	Client, Trace, Reason string
	// Code is empty in what the first release stored.
	Code protocol.Code
}

func (c *Rejected) bind(b *binder) {
	link(b, &c.Refused, nested(b, &b.Refused))
	link(b, &c.Client, &b.Client)
	link(b, &c.Trace, &b.Trace)
	link(b, &c.Reason, &b.Reason)
	link(b, &c.Code, &b.Code)
}

// SettingsChanged replaces the pool's settings.
type SettingsChanged struct {
	Settings      *api.Settings
	Client, Trace string
}

func (c *SettingsChanged) bind(b *binder) {
	linkRequired(b, &c.Settings, &b.Settings)
	link(b, &c.Client, &b.Client)
	link(b, &c.Trace, &b.Trace)
}

// PoolRewound notes that Host has shown history which the store has lost.
type PoolRewound struct {
	Host, Reason string
	// EpochLift is added to the epochs of roles from now on, to put them above those of that history.
	EpochLift uint64
}

func (c *PoolRewound) bind(b *binder) {
	link(b, &c.Host, &b.Host)
	link(b, &c.Reason, &b.Reason)
	link(b, &c.EpochLift, &b.Lift)
}

// Rebalancing announces a plan that moves replicas. It changes nothing.
type Rebalancing struct{ Trace, Reason string }

func (c *Rebalancing) bind(b *binder) {
	link(b, &c.Trace, &b.Trace)
	link(b, &c.Reason, &b.Reason)
}
