package streams

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

// Nothing in a pool's two buckets needs to outlast a restart, so one that has a single replica
// is in memory, where a write costs no sync. A replicated bucket is on disk all the same. A server
// that restarts with an empty log casts no vote that counts, so replicas in memory would elect
// a leader only with every server present.

// deleteTimeout is how long to wait for the answer to a deletion, which is never sent blindly twice.
const deleteTimeout = 3 * time.Second

// bucketConfig spells a KV bucket out as a stream, because CreateKeyValue always allows
// roll-ups, with which one header on one heartbeat would wipe the bucket.
func bucketConfig(p bus.Pool, bucket string, ttl time.Duration) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:              "KV_" + naming.Stream(p, bucket),
		Subjects:          []string{naming.Key(p, bucket, ">")},
		MaxMsgsPerSubject: 1,
		MaxAge:            ttl,
		Duplicates:        time.Second,
		MaxMsgSize:        protocol.MaxControlBytes,
		Discard:           jetstream.DiscardNew,
		DenyDelete:        true,
		AllowDirect:       true,
	}
}

// heartbeatsConfig also takes the heartbeats that come through a leaf node, under the same keys.
func heartbeatsConfig(p bus.Pool) jetstream.StreamConfig {
	cfg := bucketConfig(p, naming.Heartbeats, heartbeatTTL)
	viaLeaf := p.Chunk("*", naming.LeafHeartbeat)
	cfg.Subjects = append(cfg.Subjects, viaLeaf)
	cfg.SubjectTransform = &jetstream.SubjectTransformConfig{Source: viaLeaf, Destination: p.Heartbeat("{{wildcard(1)}}")}
	return cfg
}

// openBuckets gives both buckets as many replicas as the ledger has.
func (s *Store) openBuckets(ctx context.Context) error {
	replicas := s.streams[bus.Ledger].CachedInfo().Config.Replicas
	for _, cfg := range []jetstream.StreamConfig{heartbeatsConfig(s.pool), bucketConfig(s.pool, leaseBucket, LeaseTTL)} {
		cfg.Replicas = replicas
		bucket, err := s.ensureBucket(ctx, cfg)
		if err != nil {
			return fmt.Errorf("open stream %s: %w", cfg.Name, explainLimit(err))
		}
		if bucket.Replicas < replicas && bucket.PersistMode != jetstream.AsyncPersistMode {
			s.degraded = true
		} else {
			s.opened = append(s.opened, bucket)
		}
	}
	return nil
}

// Degraded reports whether a bucket lacks a replica because a server was away. Open adds it
// once the server is back.
func (s *Store) Degraded() bool { return s.degraded }

// ensureBucket creates a bucket if it is missing, and replaces one that is replicated in memory.
func (s *Store) ensureBucket(ctx context.Context, want jetstream.StreamConfig) (jetstream.StreamConfig, error) {
	for {
		// Any replica may answer, since one in memory may never have a leader again.
		bucket, err := untilAnswered(ctx, func(ctx context.Context) (jetstream.Stream, error) { return s.js.Stream(ctx, want.Name) })
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			bucket, err = s.createBucket(ctx, want)
		}
		if err != nil {
			return want, err
		}
		found := bucket.CachedInfo().Config
		if found.Storage != jetstream.MemoryStorage || max(found.Replicas, want.Replicas) == 1 {
			return s.updateBucket(ctx, found, want)
		}
		// A stream cannot change its storage. Other workers may delete and create it meanwhile.
		deleting, cancel := context.WithTimeout(ctx, deleteTimeout)
		err = s.js.DeleteStream(deleting, want.Name)
		cancel()
		switch {
		case err == nil, errors.Is(err, jetstream.ErrStreamNotFound):
		case !Unanswered(err):
			return want, fmt.Errorf("delete it, to move it from memory to disk: %w", err)
		case !wakeup.Sleep(ctx, retryPause):
			return want, ctx.Err()
		}
	}
}

func (s *Store) createBucket(ctx context.Context, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	if cfg.Replicas > 1 {
		bucket, err := s.create(ctx, cfg, cfg.Replicas)
		if LacksServers(err) {
			// NATS places nothing on a server that it has not heard from since it started.
			return s.create(ctx, cfg, cfg.Replicas/2+1)
		}
		return bucket, err
	}
	cfg.Storage = jetstream.MemoryStorage
	bucket, err := s.create(ctx, cfg, 1)
	if transport.HasCode(err, codeNoMemory) || LacksServers(err) {
		cfg.Storage = jetstream.FileStorage
		cfg.PersistMode = jetstream.AsyncPersistMode
		return s.create(ctx, cfg, 1)
	}
	return bucket, err
}

// updateBucket adds the subject and the replicas that a bucket lacks.
func (s *Store) updateBucket(ctx context.Context, found, want jetstream.StreamConfig) (jetstream.StreamConfig, error) {
	if found.SubjectTransform == nil && want.SubjectTransform != nil {
		found.Subjects = want.Subjects
		found.SubjectTransform = want.SubjectTransform
		if _, err := s.reconfigure(ctx, found); err != nil {
			return found, err
		}
	}
	if found.Replicas >= want.Replicas || found.PersistMode == jetstream.AsyncPersistMode {
		return found, nil
	}
	raised := found
	raised.Replicas = want.Replicas
	_, err := s.reconfigure(ctx, raised)
	if LacksServers(err) {
		return found, nil
	}
	return raised, err
}
