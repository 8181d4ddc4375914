package scheduler

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/scheduler/ledger"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

// repairInterval is how often a worker tries to add a replica that a bucket lacks.
const repairInterval = 2 * time.Second

// session is one reading of the pool's ledger, and all that rests on it. It ends when
// the state may no longer match the store, and the next one starts from a snapshot.
type session struct {
	Config
	pool  bus.Pool
	store *streams.Store
	// reconnects is the connection's count of them when the session began.
	reconnects uint64

	// These are set when the session begins to follow. head is the last record read or written.
	state     *core.State
	head      ledger.Head
	compactor *compactor
	// olderFormat is true while the ledger's last record is an earlier release's.
	olderFormat atomic.Bool

	// These are set at the takeover. term names this session's time as the writer, firstEvent
	// is its first event, and found is where the other streams stood.
	term       string
	firstEvent uint64
	found      core.Streams

	sessionHealth
}

// runSession follows the pool and then writes it, and returns why that ended.
func runSession(ctx context.Context, cfg Config, ready func(*streams.Store)) error {
	if err := awaitServer(ctx, cfg.Conn); err != nil {
		return err
	}
	s := &session{Config: cfg, pool: bus.Pool(cfg.Pool), reconnects: cfg.Conn.Stats().Reconnects}
	var err error
	s.store, err = s.openStore(ctx)
	if err != nil {
		return err
	}
	lease := s.store.Lease(cfg.ID)
	defer s.releaseLease(ctx, lease)

	caughtUp := make(chan struct{})
	leaseHeld := make(chan struct{})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := s.awaitLedger(ctx, caughtUp); err != nil {
			return err
		}
		s.status.session.Store(s)
		ready(s.store)
		return s.keepLease(ctx, lease, leaseHeld)
	})
	group.Go(func() error {
		if err := s.follow(ctx, caughtUp, leaseHeld); err != nil {
			return err
		}
		s.Log.Info().Uint64("ledger", s.head.Seq).Msg("writing")
		return s.write(ctx)
	})
	group.Go(func() error {
		s.repairBuckets(ctx)
		return nil
	})
	return group.Wait()
}

// awaitServer gives a connection that is being made a moment before complaining.
func awaitServer(ctx context.Context, nc *nats.Conn) error {
	for range 5 {
		if nc.IsConnected() {
			return nil
		}
		wakeup.Sleep(ctx, retryPause)
	}
	return fmt.Errorf("no NATS server answers at %s: start one with JetStream, or run scheduler with --embedded",
		transport.Redacted(nc.Servers()[0]))
}

// openStore creates whatever is missing of the pool.
func (s *session) openStore(ctx context.Context) (*streams.Store, error) {
	ctx, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	return streams.Open(ctx, s.Conn, s.pool, streams.Options{Replicas: s.Replicas})
}

// repairBuckets gives the buckets their missing replicas, once the servers for those are back.
func (s *session) repairBuckets(ctx context.Context) {
	degraded := s.store.Degraded()
	for degraded && wakeup.Sleep(ctx, repairInterval) {
		store, err := s.openStore(ctx)
		degraded = err != nil || store.Degraded()
	}
}

// reconnected reports whether the store may have changed under this session.
func (s *session) reconnected() bool { return s.Conn.Stats().Reconnects != s.reconnects }

// lastSeq returns the sequence of a stream's newest message. known is one that the stream has
// reached, or zero. A lower answer has been confirmed, which takes seconds on a replicated stream.
func (s *session) lastSeq(ctx context.Context, stream bus.Stream, known uint64) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	return s.store.LastFrom(ctx, stream, known)
}

func (s *session) extent(ctx context.Context, stream bus.Stream, timeout time.Duration) (streams.Extent, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return s.store.Extent(ctx, stream)
}

// ledgerRecord returns nil if the ledger does not hold that sequence.
func (s *session) ledgerRecord(ctx context.Context, seq uint64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, electionTimeout)
	defer cancel()
	return s.store.LedgerRecord(ctx, seq)
}

// sampled returns a logger for a warning that may repeat. It writes at most so many a minute.
func (s *session) sampled(perMinute uint32) zerolog.Logger {
	return s.Log.Sample(&zerolog.BurstSampler{Burst: perMinute, Period: time.Minute})
}
