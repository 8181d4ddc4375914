package streams

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/bus"
)

// Fit chooses a new stream's limit on bytes from the room that the server has not set aside for others.
type Fit struct {
	// The limit is 1/Parts of that room, but from Least to Most. Least wins if it is the larger.
	Parts, Least, Most int64
}

// fittedKey names the metadata that has a new stream's limit, while it still has the larger one that it was created with.
const fittedKey = "billet.fitted_bytes"

// roomLocks has a lock for each cluster or lone server, which all pools of this process share.
var roomLocks sync.Map

// roomLock guards the server's room. Fitting a stream takes nearly all of that for a moment, and holds the
// lock. Whatever else sets room aside holds it for reading, or it would be refused, or find too little.
func (s *Store) roomLock() *sync.RWMutex {
	lock, _ := roomLocks.LoadOrStore(cmp.Or(s.nc.ConnectedClusterName(), s.nc.ConnectedServerId()), new(sync.RWMutex))
	return lock.(*sync.RWMutex)
}

// sharingRoom holds roomLock for reading, until the result is called.
func (s *Store) sharingRoom() (done func()) {
	lock := s.roomLock()
	lock.RLock()
	return lock.RUnlock
}

// EnsureFitted opens a stream that a pool has only once it needs it, and creates it if it is missing. The stream has
// as many replicas as the ledger, and a limit that fit chooses unless cfg has one. It may be called concurrently.
func (s *Store) EnsureFitted(ctx context.Context, cfg jetstream.StreamConfig, fit Fit) (jetstream.Stream, error) {
	stream, err := s.FindFitted(ctx, cfg.Name)
	if stream != nil || err != nil {
		return stream, err
	}
	lock := s.roomLock()
	lock.Lock()
	defer lock.Unlock()
	if cfg.MaxBytes > 0 {
		stream, err = s.create(ctx, cfg, s.ledgerReplicas())
	} else {
		stream, err = s.createFitted(ctx, cfg, fit)
	}
	if err != nil {
		return nil, fmt.Errorf("create stream %s: %w", cfg.Name, explainLimit(err))
	}
	stream, err = s.settle(ctx, stream)
	if err != nil {
		return nil, err
	}
	return stream, AwaitListener(ctx, s.nc, stream)
}

// FindFitted is EnsureFitted, but returns nil if the stream is missing.
func (s *Store) FindFitted(ctx context.Context, name string) (jetstream.Stream, error) {
	stream, err := s.find(ctx, name)
	if stream == nil {
		return nil, err
	}
	return s.settle(ctx, stream)
}

// createFitted asks for ever smaller limits until one is granted, because no request tells a client the server's room.
func (s *Store) createFitted(ctx context.Context, cfg jetstream.StreamConfig, fit Fit) (jetstream.Stream, error) {
	const mebibyte = 1 << 20
	for room := max(fit.Most*fit.Parts, fit.Least); ; room = max(room/4*3, fit.Least) {
		limit := max(room/fit.Parts/mebibyte*mebibyte, fit.Least)
		cfg.MaxBytes = room
		cfg.Metadata = withMetadata(cfg.Metadata, fittedKey, limit)
		stream, err := s.create(ctx, cfg, s.ledgerReplicas())
		noServerHasRoom := LacksServers(err) && strings.Contains(err.Error(), "insufficient storage")
		if room == fit.Least || !tooLarge(err) && !noServerHasRoom {
			return stream, err
		}
	}
}

// settle gives a stream the limit that was fitted to it, and the replicas that the ledger has gained.
func (s *Store) settle(ctx context.Context, stream jetstream.Stream) (jetstream.Stream, error) {
	cfg := stream.CachedInfo().Config
	fitted := metadataNumber(cfg, fittedKey)
	replicas := max(cfg.Replicas, s.ledgerReplicas())
	if fitted == 0 && replicas == cfg.Replicas {
		return stream, nil
	}
	cfg.MaxBytes = cmp.Or(fitted, cfg.MaxBytes)
	cfg.Metadata = withMetadata(cfg.Metadata, fittedKey, 0)
	cfg.Replicas = replicas
	settled, err := s.reconfigure(ctx, cfg)
	if fitted == 0 && LacksServers(err) { // A server is away, and the stream works meanwhile.
		return stream, nil
	}
	if fitted != 0 && tooLarge(err) {
		// A server grants two requests for the same room if they come at once, and then refuses even to
		// lower a limit. The stream is still empty, so it is removed, and the next try starts afresh.
		return nil, cmp.Or(s.js.DeleteStream(ctx, cfg.Name), fmt.Errorf("another stream took the room for stream %s", cfg.Name))
	}
	if err != nil {
		return nil, fmt.Errorf("give stream %s %d bytes and %d replicas: %w", cfg.Name, cfg.MaxBytes, replicas, explainLimit(err))
	}
	return settled, nil
}

func (s *Store) ledgerReplicas() int { return s.streams[bus.Ledger].CachedInfo().Config.Replicas }

// withMetadata returns a copy of a stream's metadata with a number set, or removed if it is zero.
func withMetadata(metadata map[string]string, key string, n int64) map[string]string {
	changed := map[string]string{}
	maps.Copy(changed, metadata)
	delete(changed, key)
	if n != 0 {
		changed[key] = strconv.FormatInt(n, 10)
	}
	return changed
}

// metadataNumber returns zero if a stream's metadata has no such number.
func metadataNumber(cfg jetstream.StreamConfig, key string) int64 {
	n, _ := strconv.ParseInt(cfg.Metadata[key], 10, 64)
	return n
}
