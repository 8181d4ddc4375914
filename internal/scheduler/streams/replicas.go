package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/transport"
)

// ClusterReplicas is how many servers of a cluster hold each stream by default.
// MaxReplicas is JetStream's limit.
const ClusterReplicas, MaxReplicas = 3, 5

// ErrLoneServer refuses replicas on a server that is in no cluster.
var ErrLoneServer = errors.New("the NATS server is not part of a cluster, so a stream can have only one replica")

// ensure creates a stream if it is missing. Of one that exists it changes nothing
// but to raise its replicas to a number that was asked for.
func (s *Store) ensure(ctx context.Context, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	found, err := s.find(ctx, cfg.Name)
	if err != nil {
		return nil, err
	}
	return s.createOrRaise(ctx, cfg, found)
}

// find returns nil if there is no such stream.
func (s *Store) find(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := fromLeader(ctx, s.js, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", name, err)
	}
	return stream, nil
}

// createOrRaise is ensure for a caller that has the result of find.
func (s *Store) createOrRaise(ctx context.Context, cfg jetstream.StreamConfig, stream jetstream.Stream) (jetstream.Stream, error) {
	var err error
	switch {
	case stream == nil:
		defer s.sharingRoom()()
		stream, err = s.create(ctx, cfg, cmp.Or(s.options.Replicas, ClusterReplicas))
		if s.options.Replicas == 0 && s.refusedByLoneServer(err) {
			stream, err = s.create(ctx, cfg, 1)
		}
	case stream.CachedInfo().Config.Replicas < s.options.Replicas:
		stream, err = s.raiseReplicas(ctx, stream)
	}
	if transport.HasCode(err, codeLoneServer) {
		err = ErrLoneServer
	}
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", cfg.Name, explainLimit(err))
	}
	s.opened = append(s.opened, stream.CachedInfo().Config)
	return stream, nil
}

// refusedByLoneServer reports whether replicas were refused by a server that is in no cluster. A cluster
// that is short of members gives other errors. A lone server looks at the account's limits first.
func (s *Store) refusedByLoneServer(err error) bool {
	limited := transport.HasCode(err, codeCannotHold) || transport.HasCode(err, codeNoTier)
	return transport.HasCode(err, codeLoneServer) || limited && !s.clustered() && s.nc.IsConnected()
}

func (s *Store) create(ctx context.Context, cfg jetstream.StreamConfig, replicas int) (jetstream.Stream, error) {
	cfg.Replicas = replicas
	// The async mode rules out replicas for good, since it cannot be changed.
	if replicas > 1 || s.clustered() {
		cfg.PersistMode = jetstream.DefaultPersistMode
	}
	request := func(ctx context.Context) (jetstream.Stream, error) { return s.js.CreateStream(ctx, cfg) }
	stream, err := untilAnswered(ctx, request)
	if transport.HasCode(err, codeBytesRequired) {
		cfg.MaxBytes, err = s.requiredLimit(ctx, cfg)
		if err != nil {
			return nil, err
		}
		stream, err = untilAnswered(ctx, request)
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // Another worker was first, with other options.
		return fromLeader(ctx, s.js, cfg.Name)
	}
	if err != nil && replicas > 1 {
		err = fmt.Errorf("create it on %d servers: %w", replicas, err)
	}
	return stream, err
}

func (s *Store) raiseReplicas(ctx context.Context, stream jetstream.Stream) (jetstream.Stream, error) {
	cfg := stream.CachedInfo().Config
	if cfg.PersistMode == jetstream.AsyncPersistMode {
		return stream, nil // Weaknesses reports it.
	}
	cfg.Replicas = s.options.Replicas
	stream, err := s.reconfigure(ctx, cfg)
	if err != nil {
		err = fmt.Errorf("raise it to %d replicas: %w", cfg.Replicas, err)
	}
	return stream, err
}

func (s *Store) reconfigure(ctx context.Context, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	return untilAnswered(ctx, func(ctx context.Context) (jetstream.Stream, error) { return s.js.UpdateStream(ctx, cfg) })
}

// clustered reports whether the server is configured as one of a cluster.
func (s *Store) clustered() bool { return s.nc.ConnectedClusterName() != "" }
