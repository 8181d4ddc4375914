package client

import (
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
)

// Hosts yields the pool's hosts in order of id, as Tasks does tasks.
func (c *Client) Hosts(ctx context.Context) iter.Seq2[api.HostStatus, error] {
	return pages(ctx, c, protocol.OpHosts, listRequest,
		func(r *protocol.HostsReply) ([]api.HostStatus, string) { return r.Hosts, r.Page })
}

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
	return c.tracedControl(ctx, name, protocol.ControlRequest{Drain: &drain})
}

// DrainStatus returns what is left on a host, or ErrNotFound.
func (c *Client) DrainStatus(ctx context.Context, host string) (api.DrainStatus, error) {
	return c.drainStatus(ctx, host, untilTimeout)
}

func (c *Client) drainStatus(ctx context.Context, host string, policy retryPolicy) (api.DrainStatus, error) {
	reply, err := call(ctx, c, protocol.OpDrain, &protocol.DrainRequest{Host: host}, policy)
	if err != nil {
		return api.DrainStatus{}, err
	}
	return required(protocol.OpDrain, reply.Drain)
}

// WaitDrain returns once a host is empty, or is not Draining. Progress, if not nil,
// is told each status on the way.
func (c *Client) WaitDrain(ctx context.Context, host string, progress func(api.DrainStatus)) (api.DrainStatus, error) {
	get := func() (api.DrainStatus, error) { return c.drainStatus(ctx, host, untilCancelled) }
	done := func(s api.DrainStatus) bool { return !s.Draining || s.Tasks+s.Replicas == 0 }
	return poll(ctx, get, done, progress)
}

// Rebalance asks for a new plan, and returns once a worker has recorded that.
func (c *Client) Rebalance(ctx context.Context) error {
	return c.tracedControl(ctx, "rebalance", protocol.ControlRequest{Rebalance: true})
}

// RebalanceStatus returns the pool's latest plan, and how far it has come.
func (c *Client) RebalanceStatus(ctx context.Context) (activity.Rebalance, error) {
	return c.rebalanceStatus(ctx, untilTimeout)
}

func (c *Client) rebalanceStatus(ctx context.Context, policy retryPolicy) (activity.Rebalance, error) {
	reply, err := call(ctx, c, protocol.OpRebalance, &protocol.RebalanceRequest{}, policy)
	if err != nil {
		return activity.Rebalance{}, err
	}
	return required(protocol.OpRebalance, reply.Rebalance)
}

// WaitRebalance returns once no plan is being worked out or carried out. Progress,
// if not nil, is told each status on the way.
func (c *Client) WaitRebalance(ctx context.Context, progress func(activity.Rebalance)) (activity.Rebalance, error) {
	get := func() (activity.Rebalance, error) { return c.rebalanceStatus(ctx, untilCancelled) }
	done := func(r activity.Rebalance) bool { return !r.Solving && r.Pending+r.InFlight == 0 }
	return poll(ctx, get, done, progress)
}

// PreviewRebalance returns the plan that Rebalance would lead to now. It changes nothing.
func (c *Client) PreviewRebalance(ctx context.Context) (activity.Rebalance, error) {
	request := &protocol.RebalanceRequest{Preview: rand.Text()}
	get := func() (*protocol.RebalanceReply, error) {
		return call(ctx, c, protocol.OpRebalance, request, untilTimeout)
	}
	done := func(r *protocol.RebalanceReply) bool { return r.Rebalance != nil }
	reply, err := poll(ctx, get, done, nil)
	if err != nil {
		return activity.Rebalance{}, err
	}
	return *reply.Rebalance, nil
}

// Settings returns the pool's settings as they were applied. WithDefaults fills in the rest.
func (c *Client) Settings(ctx context.Context) (api.Settings, error) {
	reply, err := call(ctx, c, protocol.OpSettings, &protocol.EmptyRequest{}, untilTimeout)
	if err != nil {
		return api.Settings{}, err
	}
	return required(protocol.OpSettings, reply.Settings)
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
	return c.tracedControl(ctx, "settings", protocol.ControlRequest{Settings: &s})
}
