package scheduler

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

const (
	// leaseInterval is how often a worker renews the lease, or looks whether it is free.
	leaseInterval = streams.LeaseTTL / 12
	// leaseRequestTimeout leaves time for a second try before the lease lapses.
	leaseRequestTimeout = streams.LeaseTTL / 3
	// yieldFor is how long a worker leaves a free lease to the workers of an earlier release.
	yieldFor = 5 * time.Second
)

var (
	errLeaseLost = errors.New("another worker holds the lease")
	errReconnect = errors.New("the connection to NATS was interrupted")
)

// awaitLedger waits until caughtUp is closed.
func (s *session) awaitLedger(ctx context.Context, caughtUp <-chan struct{}) error {
	for !s.reconnected() {
		select {
		case <-caughtUp:
			return nil
		case <-time.After(leaseInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errReconnect
}

// keepLease contends for the lease, closes leaseHeld when it has it, and returns when
// another worker has taken it.
//
// It also ends the session after a reconnection: a restarted server has dropped
// the buckets, and may have lost its streams' tails.
func (s *session) keepLease(ctx context.Context, lease *streams.Lease, leaseHeld chan<- struct{}) error {
	c := &contender{session: s, lease: lease, began: time.Now(), lastAnswer: time.Now()}
	if err := c.acquire(ctx); err != nil {
		return err
	}
	s.holdsLease.Store(true)
	s.load.add(1)
	defer s.load.add(-1)
	close(leaseHeld)
	return c.renew(ctx)
}

// contender is a session's dealings with the lease.
type contender struct {
	*session
	lease      *streams.Lease
	began      time.Time
	lastAnswer time.Time
	// freeSince is when the lease was first seen free, or zero if the last look did not find it so.
	freeSince time.Time
}

// acquire returns nil once this worker holds the lease.
func (c *contender) acquire(ctx context.Context) error {
	logged := false
	for {
		holder, err := c.try(ctx, c.contend)
		if err != nil || holder == c.ID {
			return err
		}
		if holder != "" && !logged {
			logged = true
			c.Log.Info().Str("writer", holder).Msg("following")
		}
		if !wakeup.Sleep(ctx, leaseInterval) {
			return ctx.Err()
		}
	}
}

// renew keeps the lease until another worker has it.
func (c *contender) renew(ctx context.Context) error {
	hold := func(ctx context.Context) (streams.Holder, error) { return c.lease.Hold(ctx, c.load.pools()) }
	for wakeup.Sleep(ctx, leaseInterval) {
		holder, err := c.try(ctx, hold)
		if err != nil {
			return err
		}
		if holder != "" && holder != c.ID {
			return errLeaseLost
		}
	}
	return ctx.Err()
}

// try makes one request. It returns the lease's holder, or "" if the lease is free or
// NATS did not say. An error ends the session.
func (c *contender) try(ctx context.Context, request func(context.Context) (streams.Holder, error)) (string, error) {
	holder, err := withTimeout(ctx, leaseRequestTimeout, request)
	if err != nil || holder.Worker != "" {
		c.freeSince = time.Time{}
	} else if c.freeSince.IsZero() {
		c.freeSince = time.Now()
	}
	switch {
	case c.reconnected():
		return "", errReconnect
	case err == nil:
		c.lastAnswer = time.Now()
		c.leaseSeen.Store(new(c.lastAnswer))
		return holder.Worker, nil
	case errors.Is(err, context.DeadlineExceeded): // A new session would only add to a slow server's work.
	case time.Since(c.lastAnswer) > electionTimeout: // The bucket may be gone.
		return "", fmt.Errorf("look at the lease: %w", err)
	}
	return "", nil
}

// contend takes a lease that is free, or that a much busier worker holds.
func (c *contender) contend(ctx context.Context) (streams.Holder, error) {
	if c.mustYield() {
		return c.lease.Look(ctx)
	}
	settled := time.Since(c.began) >= stealAfter
	holder, err := c.lease.Hold(ctx, c.load.pools()+1)
	if err != nil || holder.Worker == c.ID || !settled || !c.load.maySteal(holder.Pools) {
		return holder, err
	}
	c.Log.Info().Str("writer", holder.Worker).Int("pools", holder.Pools).Msg("relieving a busier worker")
	return c.lease.Seize(ctx, c.load.pools()+1)
}

// mustYield reports whether the lease is left to the workers of an earlier release. They exit at
// the first record in a newer format, each with its embedded server, so during an upgrade they
// write for as long as one of them is there to take the lease.
func (c *contender) mustYield() bool {
	alone := c.embedded && c.Conn.ConnectedClusterName() == ""
	if !c.olderFormat.Load() || alone {
		return false
	}
	return c.freeSince.IsZero() || time.Since(c.freeSince) < yieldFor
}

func (s *session) releaseLease(ctx context.Context, lease *streams.Lease) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), retryPause)
	defer cancel()
	if err := lease.Release(ctx); err != nil {
		s.Log.Debug().Err(err).Msg("the lease is left to lapse")
	}
}
