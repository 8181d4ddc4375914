package worker

import (
	"context"
	"errors"
	"time"

	"github.com/billet-sched/billet/pkg/bus"
)

// leaseInterval is how often a worker renews the lease, or looks whether it is free.
const leaseInterval = bus.LeaseTTL / 12

var (
	errLeaseLost = errors.New("another worker holds the lease")
	errReconnect = errors.New("the connection to NATS was interrupted")
)

// keepLease contends for the lease once caughtUp is closed, closes held when it
// has it, and returns when another worker has taken it.
//
// It also ends the session after a reconnection: a restarted server has dropped
// the buckets, and may have lost its streams' tails.
func (s *session) keepLease(ctx context.Context, lease *bus.Lease, caughtUp <-chan struct{}, held chan<- struct{}) error {
	select {
	case <-caughtUp:
	case <-ctx.Done():
		return ctx.Err()
	}
	reached := time.Now()
	for holding, told := false, false; ; {
		ours, err := within(ctx, callLimit, lease.Hold)
		switch {
		case s.reconnected():
			return errReconnect
		case err != nil && time.Since(reached) > 5*bus.LeaseTTL:
			return err
		case err != nil:
		case ours && !holding:
			holding = true
			close(held)
		case !ours && holding:
			return errLeaseLost
		case !ours && !told:
			told = true
			s.Log.Info().Msg("following")
		}
		if err == nil {
			reached = time.Now()
		}
		if !pause(ctx, leaseInterval) {
			return ctx.Err()
		}
	}
}

func (s *session) release(ctx context.Context, lease *bus.Lease) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), retryPause)
	defer cancel()
	if err := lease.Release(ctx); err != nil {
		s.Log.Debug().Err(err).Msg("the lease is left to lapse")
	}
}
