package streams

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/bus"
)

// Extent is what a stream holds: the messages from First to Last. In an empty
// stream First is Last + 1.
type Extent struct {
	First, Last uint64
	// Limit is not above zero if the stream has none.
	Bytes, Limit int64
}

// Extent asks a stream's leader what it holds.
func (s *Store) Extent(ctx context.Context, stream bus.Stream) (Extent, error) {
	info, err := s.info(ctx, s.pool.StreamName(stream))
	if err != nil {
		return Extent{}, err
	}
	e := Extent{First: info.State.FirstSeq, Last: info.State.LastSeq, Bytes: int64(info.State.Bytes), Limit: info.Config.MaxBytes}
	if info.State.Msgs == 0 {
		e.First = e.Last + 1
	}
	return e, nil
}

// Async reports whether a stream acknowledges messages before it writes them.
func (s *Store) Async(stream bus.Stream) bool {
	return s.streams[stream].CachedInfo().Config.PersistMode == jetstream.AsyncPersistMode
}

// Trim removes the messages before a sequence. If that is beyond the stream's end,
// it is the next to be given out.
func (s *Store) Trim(ctx context.Context, stream bus.Stream, before uint64) error {
	if before <= 1 { // To JetStream, zero means everything.
		return nil
	}
	if err := s.streams[stream].Purge(ctx, jetstream.WithPurgeSequence(before)); err != nil {
		return fmt.Errorf("trim the %s stream: %w", stream, err)
	}
	return nil
}

// Decided returns the last message of an inbox stream that has been decided, and when
// it was stored, given the same two as the ledger has them.
//
// They differ if the stream was made anew or has lost its tail. It has then given old
// sequences to new messages, perhaps beyond the cursor, and only their times tell.
func (s *Store) Decided(ctx context.Context, stream bus.Stream, cursor uint64, at int64) (uint64, int64, error) {
	last, err := s.LastFrom(ctx, stream, cursor)
	if err != nil {
		return 0, 0, err
	}
	held, err := s.Extent(ctx, stream)
	if err != nil {
		return 0, 0, err
	}
	// A binary search: the answer lies from low to high. The first look is at the cursor, and usually ends it.
	high := min(cursor, max(last, held.Last))
	low := min(held.First-1, high)
	lowAt := at
	if at == 0 { // An older ledger has no times.
		low = high
	}
	for seq := high; low < high; seq = high - (high-low)/2 {
		stored, err := s.StoredAt(ctx, stream, seq)
		switch {
		case err != nil:
			return 0, 0, err
		case stored > at:
			high = seq - 1
		case stored == 0: // It has been trimmed meanwhile.
			low = seq
		default:
			low, lowAt = seq, stored
		}
	}
	return low, lowAt, nil
}
