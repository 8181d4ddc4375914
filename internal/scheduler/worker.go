package scheduler

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/streams"
)

const (
	// retryPause separates tries at anything that NATS did not answer.
	retryPause = 200 * time.Millisecond
	// requestTimeout is how long one request to NATS may take.
	requestTimeout = 2 * time.Second
	// electionTimeout is for a request that may have to wait for an election among the
	// NATS servers, or for replicated streams to be created.
	electionTimeout = 15 * time.Second
)

// Run serves a pool until ctx ends: as a follower, and as the writer whenever it
// can become that. It waits for NATS while that is away, and returns an error only for
// what trying again cannot fix.
func Run(ctx context.Context, cfg Config) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	return run(ctx, cfg.withDefaults(), func(*streams.Store) {})
}

// run calls ready whenever it has read the pool's ledger to the end.
func run(ctx context.Context, cfg Config, ready func(*streams.Store)) (err error) {
	cfg.Log = cfg.Log.With().Str("pool", cfg.Pool).Str("worker", cfg.ID).Logger()
	cfg.status = cfg.Health.of(cfg.Pool, cfg.Conn)
	cfg.meters, err = newMeters(ctx, cfg.Meter, cfg.Pool)
	if err != nil {
		return err
	}
	gauges, err := registerGauges(cfg.Meter, cfg.Pool, cfg.status)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, gauges.Unregister()) }()

	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	background.Go(func() { failOverFromIsolatedServer(ctx, cfg) })
	return runSessions(ctx, cfg, ready)
}

func runSessions(ctx context.Context, cfg Config, ready func(*streams.Store)) error {
	served := false
	lastWarning := ""
	for {
		err := runSession(ctx, cfg, func(store *streams.Store) {
			served = true
			ready(store)
		})
		cfg.status.session.Store(nil)
		cfg.status.lastErr.Store(&err)
		switch {
		case ctx.Err() != nil:
			return nil
		case cfg.Conn.IsClosed():
			return errors.Join(errors.New("the connection to NATS is closed"), cfg.Conn.LastError())
		case errors.Is(err, ledger.ErrUnreadable), errors.Is(err, streams.ErrLoneServer):
			return err
		case !served && misconfigured(cfg.Conn, err):
			return err
		case errors.Is(err, errLeaseLost):
			cfg.Log.Info().Msg("handed over to another worker")
		case err.Error() != lastWarning:
			lastWarning = err.Error()
			cfg.Log.Warn().Err(err).Msg("not serving the pool; trying again")
		}
		wakeup.Sleep(ctx, retryPause)
	}
}

// misconfigured reports whether a setting of NATS rules the pool out. That is certain only until
// the pool has been served, since a server also turns JetStream off as it shuts down.
func misconfigured(nc *nats.Conn, err error) bool {
	if errors.Is(err, jetstream.ErrJetStreamNotEnabled) && nc.ConnectedClusterName() == "" {
		return true // In a cluster, another server may have JetStream.
	}
	return errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) || errors.Is(err, streams.ErrServerLimit)
}

func withTimeout[T any](ctx context.Context, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return call(ctx)
}

// send reports false if ctx ended before v could be sent.
func send[T any](ctx context.Context, to chan<- T, v T) bool {
	select {
	case to <- v:
		return true
	case <-ctx.Done():
		return false
	}
}
