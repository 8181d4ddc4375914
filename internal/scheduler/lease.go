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
	// leaseCallLimit leaves time for a second try before the lease lapses.
	leaseCallLimit = streams.LeaseTTL / 3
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

// keepLease contends for the lease, closes held when it has it, and returns when
// another worker has taken it.
//
// It also ends the session after a reconnection: a restarted server has dropped
// the buckets, and may have lost its streams' tails.
func (s *session) keepLease(ctx context.Context, lease *streams.Lease, held chan<- struct{}) error {
	began, reached := time.Now(), time.Now()
	var freeSince time.Time
	for holding, told := false, false; ; {
		holder, err := within(ctx, leaseCallLimit, func(ctx context.Context) (streams.Holder, error) {
			if holding {
				return lease.Hold(ctx, s.load.pools())
			}
			if s.mustYield(freeSince) {
				return lease.Look(ctx)
			}
			return s.contend(ctx, lease, time.Since(began))
		})
		free := err == nil && holder.Worker == ""
		if free && freeSince.IsZero() {
			freeSince = time.Now()
		} else if !free {
			freeSince = time.Time{}
		}
		switch ours := holder.Worker == s.ID; {
		case s.reconnected():
			return errReconnect
		case errors.Is(err, context.DeadlineExceeded): // A new session would only add to a slow server's work.
		case err != nil && time.Since(reached) > openLimit: // The bucket may be gone.
			return fmt.Errorf("look at the lease: %w", err)
		case err != nil, free:
		case ours && !holding:
			holding = true
			s.holding.Store(true)
			s.load.add(1)
			defer s.load.add(-1)
			close(held)
		case !ours && holding:
			return errLeaseLost
		case !ours && !told:
			told = true
			s.Log.Info().Str("writer", holder.Worker).Msg("following")
		}
		if err == nil {
			reached = time.Now()
			s.leaseSeen.Store(new(reached))
		}
		if !wakeup.Sleep(ctx, leaseInterval) {
			return ctx.Err()
		}
	}
}

// mustYield reports whether the lease is left to the workers of an earlier release. They exit at
// the first record in a newer format, each with its embedded server, so during an upgrade they
// write for as long as one of them is there to take the lease.
func (s *session) mustYield(freeSince time.Time) bool {
	if !s.olderFormat.Load() || s.embedded && s.Conn.ConnectedClusterName() == "" {
		return false
	}
	return freeSince.IsZero() || time.Since(freeSince) < yieldFor
}

// contend takes a lease that is free, or that a much busier worker holds.
func (s *session) contend(ctx context.Context, lease *streams.Lease, followed time.Duration) (streams.Holder, error) {
	holder, err := lease.Hold(ctx, s.load.pools()+1)
	if err != nil || holder.Worker == s.ID || followed < settleFor || !s.load.mayRelieve(holder.Pools) {
		return holder, err
	}
	s.Log.Info().Str("writer", holder.Worker).Int("pools", holder.Pools).Msg("relieving a busier worker")
	return lease.Seize(ctx, s.load.pools()+1)
}

func (s *session) release(ctx context.Context, lease *streams.Lease) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), retryPause)
	defer cancel()
	if err := lease.Release(ctx); err != nil {
		s.Log.Debug().Err(err).Msg("the lease is left to lapse")
	}
}
