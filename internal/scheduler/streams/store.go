// Package streams owns a pool's place in JetStream: its streams, buckets and snapshots, their
// limits and replicas, and requests to them that outlast an election.
package streams

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/pkg/bus"
)

// Store is a worker's handle on a pool's streams and buckets.
type Store struct {
	nc      *nats.Conn
	js      jetstream.JetStream
	pool    bus.Pool
	options Options
	// opened has every stream and bucket, as Open found it.
	opened   []jetstream.StreamConfig
	streams  map[bus.Stream]jetstream.Stream
	lease    jetstream.KeyValue
	degraded bool
	// consuming has a key for each stream that Tail has a consumer of.
	consuming sync.Map
}

// Options say how a pool is stored. Zero values are defaults.
type Options struct {
	// Replicas is how many servers hold each stream: by default ClusterReplicas on a
	// cluster, and one on a lone server. If set, streams that have fewer are raised.
	Replicas int
}

// Open creates whichever of the pool's streams and buckets are missing. It leaves
// streams that exist as they are, so an operator's limits stand.
func Open(ctx context.Context, nc *nats.Conn, pool bus.Pool, options Options) (*Store, error) {
	s, err := newStore(nc, pool, options)
	if err != nil {
		return nil, err
	}
	_, err = untilAnswered(ctx, s.js.AccountInfo)
	if errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
		return nil, fmt.Errorf("%w: start nats-server with -js, or run scheduler with --embedded. "+
			"A leaf node does not pass JetStream's requests on, so connect a scheduler to the servers that store the pool", err)
	}

	if err := s.openLedger(ctx); err != nil {
		return nil, err
	}
	for _, name := range durable()[1:] {
		s.streams[name], err = s.ensure(ctx, streamConfig(pool, name))
		if err != nil {
			return nil, err
		}
	}
	if err := s.openBuckets(ctx); err != nil {
		return nil, err
	}
	s.lease, err = untilAnswered(ctx, func(ctx context.Context) (jetstream.KeyValue, error) {
		return s.js.KeyValue(ctx, naming.Stream(pool, leaseBucket))
	})
	if err != nil {
		return nil, fmt.Errorf("open the lease bucket: %w", err)
	}
	return s, nil
}

// openLedger creates the ledger if it is missing, unless the pool is being restored.
func (s *Store) openLedger(ctx context.Context) error {
	found, err := s.findLedger(ctx)
	if err != nil {
		return err
	}
	s.streams[bus.Ledger], err = s.createOrRaise(ctx, streamConfig(s.pool, bus.Ledger), found)
	if err == nil && isRestoring(s.streams[bus.Ledger]) { // A restore was quicker.
		return errRestoring
	}
	return err
}

// durable lists the streams on disk, in the order in which they are made. The ledger is
// first, and the inbox is last, so that half a pool acknowledges nothing.
func durable() []bus.Stream {
	return []bus.Stream{bus.Ledger, bus.Snapshots, bus.Events, bus.Activity, bus.Control, bus.Submissions}
}

func newStore(nc *nats.Conn, pool bus.Pool, options Options) (*Store, error) {
	js, err := jetstream.New(nc)
	return &Store{nc: nc, js: js, pool: pool, options: options, streams: map[bus.Stream]jetstream.Stream{}}, err
}

// Inspect opens a pool's streams for reading, and creates nothing.
func Inspect(ctx context.Context, nc *nats.Conn, pool bus.Pool) (*Store, error) {
	s, err := newStore(nc, pool, Options{})
	if err != nil {
		return nil, err
	}
	for _, name := range durable() {
		s.streams[name], err = fromLeader(ctx, s.js, pool.StreamName(name))
		switch {
		case name == bus.Ledger && errors.Is(err, jetstream.ErrStreamNotFound):
			return nil, fmt.Errorf("pool %s: %w", pool, ErrNoPool)
		case err != nil:
			return nil, fmt.Errorf("open stream %s: %w", pool.StreamName(name), err)
		case name == bus.Ledger && isRestoring(s.streams[name]):
			return nil, errRestoring
		}
	}
	return s, nil
}
