package client

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// DrainOptions says how a host is emptied.
type DrainOptions struct {
	// Within is the time until the deadline, at which whatever is left is stopped.
	// Nil means no deadline, and zero now.
	Within *time.Duration
}

// Drain begins to empty a host, and returns once a worker has recorded that. The
// host takes no work until Undrain. Draining it again changes only a deadline that is given.
func (c *Client) Drain(ctx context.Context, host string, opts DrainOptions) error {
	if opts.Within != nil && *opts.Within < 0 {
		return fmt.Errorf("a deadline in %s is in the past: use 0 for now", *opts.Within)
	}
	return c.drain(ctx, "drain", protocol.Drain{Host: host, Within: opts.Within})
}

// Undrain puts a host back in service.
func (c *Client) Undrain(ctx context.Context, host string) error {
	return c.drain(ctx, "undrain", protocol.Drain{Host: host, Undo: true})
}

func (c *Client) drain(ctx context.Context, name string, drain protocol.Drain) error {
	if err := api.CheckHostID(drain.Host); err != nil {
		return errorOf(err.Error(), ErrNotFound)
	}
	return c.orNotFound(ctx, c.change(ctx, name, protocol.Request{Drain: &drain}), protocol.OpDrain, protocol.Query{Host: drain.Host})
}

// DrainStatus returns what is left on a host, or ErrNotFound.
func (c *Client) DrainStatus(ctx context.Context, host string) (api.DrainStatus, error) {
	return c.drainStatus(ctx, host, giveUp)
}

func (c *Client) drainStatus(ctx context.Context, host string, p persistence) (api.DrainStatus, error) {
	return one(ctx, c, protocol.OpDrain, protocol.Query{Host: host}, p, func(a *protocol.Answer) *api.DrainStatus { return a.Drain })
}

// WaitDrain returns once a host is empty, or is not Draining. Progress, if not nil,
// is told each status on the way.
func (c *Client) WaitDrain(ctx context.Context, host string, progress func(api.DrainStatus)) (api.DrainStatus, error) {
	return until(ctx, func() (api.DrainStatus, error) { return c.drainStatus(ctx, host, outlast) },
		func(s api.DrainStatus) bool { return !s.Draining || s.Tasks+s.Replicas == 0 }, progress)
}

// Rebalance asks for a new plan, and returns once a worker has recorded that.
func (c *Client) Rebalance(ctx context.Context) error {
	return c.change(ctx, "rebalance", protocol.Request{Rebalance: true})
}

// RebalanceStatus returns the pool's latest plan, and how far it has come.
func (c *Client) RebalanceStatus(ctx context.Context) (activity.Rebalance, error) {
	return c.rebalanceStatus(ctx, giveUp)
}

func (c *Client) rebalanceStatus(ctx context.Context, p persistence) (activity.Rebalance, error) {
	return one(ctx, c, protocol.OpRebalance, protocol.Query{}, p, func(a *protocol.Answer) *activity.Rebalance { return a.Rebalance })
}

// WaitRebalance returns once no plan is being worked out or carried out. Progress,
// if not nil, is told each status on the way.
func (c *Client) WaitRebalance(ctx context.Context, progress func(activity.Rebalance)) (activity.Rebalance, error) {
	return until(ctx, func() (activity.Rebalance, error) { return c.rebalanceStatus(ctx, outlast) },
		func(r activity.Rebalance) bool { return !r.Solving && r.Pending+r.InFlight == 0 }, progress)
}

// PreviewRebalance returns the plan that Rebalance would lead to now. It changes nothing.
func (c *Client) PreviewRebalance(ctx context.Context) (activity.Rebalance, error) {
	q := protocol.Query{Preview: rand.Text()}
	answer, err := until(ctx, func() (*protocol.Answer, error) { return c.ask(ctx, protocol.OpRebalance, q, giveUp) },
		func(a *protocol.Answer) bool { return a.Rebalance != nil }, nil)
	if err != nil {
		return activity.Rebalance{}, err
	}
	return *answer.Rebalance, nil
}

// Settings returns the pool's settings as they were applied. WithDefaults fills in the rest.
func (c *Client) Settings(ctx context.Context) (api.Settings, error) {
	return one(ctx, c, protocol.OpSettings, protocol.Query{}, giveUp, func(a *protocol.Answer) *api.Settings { return a.Settings })
}

// ApplySettings replaces all the pool's settings, so what s leaves out goes back to
// its default. Invalid settings give an api.Faults.
func (c *Client) ApplySettings(ctx context.Context, s api.Settings) error {
	if err := s.Validate(); err != nil {
		return err
	}
	if tags := s.Topology.ScarceTags; tags != nil && *tags == nil {
		s.Topology.ScarceTags = &[]string{} // A nil list would be encoded as absent.
	}
	return c.change(ctx, "settings", protocol.Request{Settings: &s})
}
