package streams

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

const (
	probeKey = "probe."
	// heartbeatTTL only tidies up. Expiry says nothing about liveness, since live
	// hosts' entries expire too when the server is away.
	heartbeatTTL = 5 * time.Minute
)

// HeartbeatEntry is a write to the heartbeat bucket: by a host, or by a worker's probe.
type HeartbeatEntry struct {
	Host, Worker string
	Data         []byte
}

// Probe writes to the heartbeat bucket as a worker. Once the worker sees the
// write come back, it has seen every heartbeat that was stored before it.
func (s *Store) Probe(ctx context.Context, worker string, data []byte) error {
	reply, err := s.nc.RequestWithContext(ctx, naming.Key(s.pool, naming.Heartbeats, probeKey+naming.Token(worker)), data)
	if err == nil {
		_, err = transport.Acknowledgement(reply)
	}
	return err
}

// Heartbeats yields the bucket's entries that are no older than recent, by the
// server's clock, and then every later write. It ends with an error.
func (s *Store) Heartbeats(ctx context.Context, recent time.Duration) iter.Seq2[HeartbeatEntry, error] {
	return func(yield func(HeartbeatEntry, error) bool) {
		bucket, err := fromLeader(ctx, s.js, heartbeatsConfig(s.pool).Name)
		if err != nil {
			yield(HeartbeatEntry{}, fmt.Errorf("look at the heartbeat bucket: %w", err))
			return
		}
		since := bucket.CachedInfo().TimeStamp.Add(-recent)
		prefix := naming.Key(s.pool, naming.Heartbeats, "")
		start := jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &since}
		for msg, err := range s.tail(ctx, bucket, start) {
			beat := HeartbeatEntry{Data: msg.Data}
			key := strings.TrimPrefix(msg.Subject, prefix)
			if host, ok := strings.CutPrefix(key, naming.HostKey); ok {
				beat.Host = naming.Untoken(host)
			} else if worker, ok := strings.CutPrefix(key, probeKey); ok {
				beat.Worker = naming.Untoken(worker)
			}
			if !yield(beat, err) {
				return
			}
		}
	}
}
