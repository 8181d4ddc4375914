package scheduler

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	// retryPause separates tries at anything that NATS did not answer.
	retryPause = 200 * time.Millisecond
	// callLimit is how long one request to NATS may take.
	callLimit = 2 * time.Second
	// openLimit allows for an election among the servers, and for creating replicated streams.
	openLimit = 15 * time.Second
	// mendBucketsInterval is how often a worker tries to add a replica that a bucket lacks.
	mendBucketsInterval = 2 * time.Second
)

// Run serves a pool until ctx ends: as a follower, and as the writer whenever it
// can become that. It rides out NATS being away, and returns an error only for
// what trying again cannot mend.
func Run(ctx context.Context, cfg Config) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	return run(ctx, cfg.withDefaults(), func(*streams.Store) {})
}

// run calls ready whenever it has read the pool's ledger to the end.
func run(ctx context.Context, cfg Config, ready func(*streams.Store)) (err error) {
	cfg.Log = cfg.Log.With().Str("pool", cfg.Pool).Str("worker", cfg.ID).Logger()
	cfg.standing = cfg.Health.of(cfg.Pool, cfg.Conn)
	if cfg.meters, err = newMeters(ctx, cfg.Meter, cfg.Pool); err != nil {
		return err
	}
	gauges, err := observe(cfg.Meter, cfg.Pool, cfg.standing)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, gauges.Unregister()) }()
	var reaching sync.WaitGroup
	defer reaching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reaching.Go(func() { keepInReach(ctx, cfg) })
	for said, served := "", false; ; {
		err := serve(ctx, cfg, func(store *streams.Store) {
			served = true
			ready(store)
		})
		cfg.standing.session.Store(nil)
		cfg.standing.ended.Store(&err)
		// A server also turns JetStream off as it shuts down, and one of a cluster may lack it.
		disabled := errors.Is(err, jetstream.ErrJetStreamNotEnabled) && cfg.Conn.ConnectedClusterName() == "" ||
			errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount)
		switch {
		case ctx.Err() != nil:
			return nil
		case cfg.Conn.IsClosed():
			return errors.Join(errors.New("the connection to NATS is closed"), cfg.Conn.LastError())
		case errors.Is(err, ledger.ErrUnreadable), errors.Is(err, streams.ErrLoneServer):
			return err
		case !served && (disabled || errors.Is(err, streams.ErrServerLimit)):
			return err
		case errors.Is(err, errLeaseLost):
			cfg.Log.Info().Msg("handed over to another worker")
		case err.Error() != said:
			said = err.Error()
			cfg.Log.Warn().Err(err).Msg("not serving the pool; trying again")
		}
		wakeup.Sleep(ctx, retryPause)
	}
}

// session is a worker's life from reading the ledger to losing faith in what it read.
type session struct {
	Config
	pool  bus.Pool
	store *streams.Store
	state *core.State
	head  ledger.Head
	// keeper is made when the session begins to follow.
	keeper *keeper
	// reconnects is the connection's count of them when the session began.
	reconnects uint64
	// term names this session's time as the writer, and firstEvent is its first event.
	term       string
	firstEvent uint64
	found      core.Streams
	// olderFormat holds while the ledger's last record is an earlier release's.
	olderFormat atomic.Bool
	progress
}

// serve runs one session, and returns why it ended.
func serve(ctx context.Context, cfg Config, ready func(*streams.Store)) error {
	if err := awaitServer(ctx, cfg); err != nil {
		return err
	}
	s := &session{Config: cfg, pool: bus.Pool(cfg.Pool), state: core.New(cfg.core(ctx))}
	s.reconnects = cfg.Conn.Stats().Reconnects
	var err error
	if s.store, err = s.open(ctx); err != nil {
		return err
	}
	lease := s.store.Lease(cfg.ID)
	defer s.release(ctx, lease)
	group, ctx := errgroup.WithContext(ctx)
	caughtUp, held := make(chan struct{}), make(chan struct{})
	group.Go(func() error {
		if err := s.awaitLedger(ctx, caughtUp); err != nil {
			return err
		}
		s.standing.session.Store(s)
		ready(s.store)
		return s.keepLease(ctx, lease, held)
	})
	group.Go(func() error {
		if err := s.follow(ctx, caughtUp, held); err != nil {
			return err
		}
		s.Log.Info().Uint64("ledger", s.head.Seq).Msg("writing")
		return s.write(ctx)
	})
	group.Go(func() error { return s.mendBuckets(ctx) })
	return group.Wait()
}

// mendBuckets gives the buckets their missing replicas, once the servers for those are back.
func (s *session) mendBuckets(ctx context.Context) error {
	for degraded := s.store.Degraded(); degraded && wakeup.Sleep(ctx, mendBucketsInterval); {
		store, err := s.open(ctx)
		degraded = err != nil || store.Degraded()
	}
	return nil
}

// open creates whatever is missing of the pool.
func (s *session) open(ctx context.Context) (*streams.Store, error) {
	ctx, cancel := context.WithTimeout(ctx, openLimit)
	defer cancel()
	return streams.Open(ctx, s.Conn, s.pool, s.storeOptions())
}

// awaitServer gives a connection that is being made a moment before complaining.
func awaitServer(ctx context.Context, cfg Config) error {
	for range 5 {
		if cfg.Conn.IsConnected() {
			return nil
		}
		wakeup.Sleep(ctx, retryPause)
	}
	return fmt.Errorf("no NATS server answers at %s: start one with JetStream, or run scheduler with --embedded",
		transport.Redacted(cfg.Conn.Servers()[0]))
}

func within[T any](ctx context.Context, limit time.Duration, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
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

// reconnected reports whether the store may have changed under this session.
func (s *session) reconnected() bool { return s.Conn.Stats().Reconnects != s.reconnects }

func (s *session) last(ctx context.Context, stream bus.Stream) (uint64, error) {
	return s.lastFrom(ctx, stream, 0)
}

// lastFrom is last for a stream that has reached a known sequence. A lower answer
// has been confirmed, which takes seconds on a replicated stream.
func (s *session) lastFrom(ctx context.Context, stream bus.Stream, known uint64) (uint64, error) {
	return within(ctx, openLimit, func(ctx context.Context) (uint64, error) { return s.store.LastFrom(ctx, stream, known) })
}
