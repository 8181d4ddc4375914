package streams

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

// NATS counts what is stored against its storage limits, and a stream's max_bytes keeps no
// room for that stream. So the only way to keep room is to occupy it. The reserve does that
// with padding in the snapshots' stream, on subjects that no snapshot has.

const (
	// largeMessage is NATS's default max_payload.
	largeMessage = 1 << 20
	// reserveBytes is room for the message that took a server over its limit,
	// and for a commit that decides another.
	reserveBytes = 3 * largeMessage
	paddingBytes = 256 << 10
)

func paddingSubject(p bus.Pool) string { return objects(p, "C.reserve.padding") }

// FillReserve stores the padding that the reserve lacks. It opens the submissions stream
// if the reserve is then whole, and closes it if the store is full first.
func (s *Store) FillReserve(ctx context.Context) error {
	err := s.pad(ctx)
	if transport.StoreFull(err) {
		return errors.Join(err, s.closeSubmissions(ctx))
	}
	// The snapshots' stream may have a limit that leaves room for only a smaller reserve.
	if err != nil && !transport.InboxFull(err) {
		return err
	}
	return s.openSubmissions(ctx)
}

func (s *Store) pad(ctx context.Context) error {
	subject := paddingSubject(s.pool)
	// A handle of its own, since Info changes the one that it is called on.
	stream, err := fromLeader(ctx, s.js, s.pool.StreamName(bus.Snapshots))
	if err != nil {
		return fmt.Errorf("look at the reserve: %w", err)
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(subject))
	if err != nil {
		return fmt.Errorf("look at the reserve: %w", err)
	}
	size := min(transport.PartSize(s.nc), paddingBytes)
	padding := make([]byte, size)
	for held := int(info.State.Subjects[subject]) * size; held < reserveBytes; held += size {
		if _, err := s.js.Publish(ctx, subject, padding); err != nil {
			return fmt.Errorf("fill the reserve: %w", err)
		}
	}
	return nil
}

// ReleaseReserve closes the submissions stream and frees the reserve's room.
func (s *Store) ReleaseReserve(ctx context.Context) error {
	if err := s.closeSubmissions(ctx); err != nil {
		return err
	}
	if err := s.streams[bus.Snapshots].Purge(ctx, jetstream.WithPurgeSubject(paddingSubject(s.pool))); err != nil {
		return fmt.Errorf("release the reserve: %w", err)
	}
	return nil
}

// Full reports whether the server or the account has no room for a large message.
func (s *Store) Full(ctx context.Context) (bool, error) {
	account, err := s.js.AccountInfo(ctx)
	if err != nil {
		return false, fmt.Errorf("look at the account: %w", err)
	}
	replicas := s.streams[bus.Ledger].CachedInfo().Config.Replicas
	tier, copies := tierFor(account, replicas)
	// What is in use counts every replica, whether or not the limit does.
	needed := (int64(tier.Store)/int64(replicas) + largeMessage) * copies
	if limit := tier.Limits.MaxStore; limit > 0 && needed > limit {
		return true, nil
	}
	// Only a write shows a server's limit. A server that is within it takes a message of any size.
	probe := nats.NewMsg(objects(s.pool, "C.reserve.probe"))
	probe.Header.Set(jetstream.MsgRollup, jetstream.MsgRollupSubject)
	_, err = s.js.PublishMsg(ctx, probe)
	if err == nil || transport.StoreFull(err) || transport.InboxFull(err) {
		return transport.StoreFull(err), nil
	}
	return false, fmt.Errorf("look for room: %w", err)
}
