package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/wire"
)

// Stream is one of a pool's JetStream streams.
type Stream string

// The streams of a pool.
const (
	// Submissions and Control are the inbox. They are apart so that a backlog of
	// submissions never delays a report that frees capacity.
	Submissions Stream = "submissions"
	Control     Stream = "control"
	Ledger      Stream = "ledger"
	Events      Stream = "events"
	Activity    Stream = "activity"
)

const (
	heartbeatBucket = "heartbeats"
	leaseBucket     = "lease"
)

// StreamName is the name that JetStream knows one of the pool's streams by.
func (p Pool) StreamName(s Stream) string { return p.name(string(s)) }

func (p Pool) name(of string) string { return "billet_" + string(p) + "_" + of }

// Store is a worker's handle on a pool's streams and buckets.
type Store struct {
	nc      *nats.Conn
	js      jetstream.JetStream
	pool    Pool
	streams map[Stream]jetstream.Stream
	beats   jetstream.Stream
	lease   jetstream.KeyValue
}

// Open creates whichever of the pool's streams and buckets are missing. It leaves
// those that exist as they are, so an operator's limits and replicas stand.
func Open(ctx context.Context, nc *nats.Conn, pool Pool) (*Store, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	if _, err := js.AccountInfo(ctx); errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
		return nil, fmt.Errorf("%w: start nats-server with -js, or run scheduler with --embedded", err)
	}
	s := &Store{nc: nc, js: js, pool: pool, streams: map[Stream]jetstream.Stream{}}
	// The inbox comes last, so that nothing is acknowledged by half a pool.
	for _, name := range []Stream{Ledger, Events, Activity, Control, Submissions} {
		if s.streams[name], err = s.ensure(ctx, pool.streamConfig(name)); err != nil {
			return nil, err
		}
	}
	if s.beats, err = s.ensure(ctx, pool.bucketConfig(heartbeatBucket, heartbeatTTL)); err != nil {
		return nil, err
	}
	if _, err = s.ensure(ctx, pool.bucketConfig(leaseBucket, LeaseTTL)); err != nil {
		return nil, err
	}
	if s.lease, err = js.KeyValue(ctx, pool.name(leaseBucket)); err != nil {
		return nil, fmt.Errorf("open the lease bucket: %w", err)
	}
	return s, nil
}

func (s *Store) ensure(ctx context.Context, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	stream, err := s.js.Stream(ctx, cfg.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = s.js.CreateStream(ctx, cfg)
	}
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", cfg.Name, err)
	}
	return stream, nil
}

// The activity stream's bounds. The oldest records go first.
const (
	activityBytes = 256 << 20
	activityAge   = 24 * time.Hour
)

func (p Pool) streamConfig(s Stream) jetstream.StreamConfig {
	cfg := jetstream.StreamConfig{Name: p.StreamName(s), Storage: jetstream.FileStorage, DenyDelete: true}
	switch s {
	case Submissions:
		cfg.Subjects = []string{p.Submit("*")}
	case Control:
		cfg.Subjects, cfg.MaxMsgSize = []string{p.Report("*"), p.Control("*")}, wire.MaxControlBytes+headerRoom
	case Ledger:
		// Without direct gets, a read-back is answered by the stream's leader.
		cfg.Subjects = []string{p.ledger()}
	case Events:
		// Derived streams need no sync per message: the ledger refills a lost tail.
		cfg.Subjects, cfg.AllowDirect, cfg.PersistMode = []string{p.subject("events.>")}, true, jetstream.AsyncPersistMode
	case Activity:
		cfg.Subjects, cfg.AllowDirect, cfg.PersistMode = []string{p.subject("activity.>")}, true, jetstream.AsyncPersistMode
		cfg.MaxBytes, cfg.MaxAge = activityBytes, activityAge
	}
	return cfg
}

// bucketConfig is a KV bucket in memory. It is spelled out as a stream because
// CreateKeyValue always allows roll-ups, with which one header on one heartbeat
// would wipe the bucket.
func (p Pool) bucketConfig(bucket string, ttl time.Duration) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: "KV_" + p.name(bucket), Subjects: []string{"$KV." + p.name(bucket) + ".>"},
		Storage: jetstream.MemoryStorage, MaxMsgsPerSubject: 1, MaxAge: ttl, Duplicates: time.Second,
		MaxMsgSize: wire.MaxControlBytes, Discard: jetstream.DiscardNew, DenyDelete: true, AllowDirect: true,
	}
}

// Last returns the sequence of a stream's newest message.
func (s *Store) Last(ctx context.Context, stream Stream) (uint64, error) {
	// A fresh handle, since Info on a shared one is not safe for concurrent use.
	handle, err := s.js.Stream(ctx, s.pool.StreamName(stream))
	if err != nil {
		return 0, fmt.Errorf("look at the %s stream: %w", stream, err)
	}
	return handle.CachedInfo().State.LastSeq, nil
}
