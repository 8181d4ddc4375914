package streams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/pkg/bus"
)

// Limits bound a pool's streams. A zero leaves a limit as it is, and on a stream
// without one means the default.
type Limits struct {
	EventsAge   time.Duration
	EventsBytes int64
	// InboxBytes is for each of the two inbox streams.
	InboxBytes int64
	// LogsBytes is for the stored output of tasks.
	LogsBytes int64
}

// The default limits.
const (
	DefaultEventsAge   = 7 * 24 * time.Hour
	DefaultEventsBytes = 1 << 30
	DefaultInboxBytes  = 256 << 20
)

const (
	// Activity gets a quarter of the events' bytes, within these bounds.
	activityBytes = 256 << 20
	activityAge   = 24 * time.Hour
	// initialInboxBytes stands until a writer raises it: a server sets a stream's limit
	// aside, and refuses to create one that it has no room for. It is odd so that
	// nobody chooses it.
	initialInboxBytes = 9<<20 + 1
)

// Limit applies limits. Defaults are halved until they fill at most half of what the
// server can set aside, since the ledger and the snapshots have no limit.
func (s *Store) Limit(ctx context.Context, limits Limits) error {
	defer s.sharingRoom()()
	events, err := s.Extent(ctx, bus.Events)
	if err != nil {
		return err
	}
	submissions, err := s.Extent(ctx, bus.Submissions)
	if err != nil {
		return err
	}
	halvings := 0
	if events.Limit <= 0 || submissions.Limit == initialInboxBytes {
		halvings = s.halvingsToFit(ctx)
	}
	eventsSize := cmp.Or(limits.EventsBytes, max(events.Limit, 0), DefaultEventsBytes>>halvings)
	inboxSize := max(initialInboxBytes, int64(DefaultInboxBytes)>>halvings)
	return errors.Join(
		s.update(ctx, bus.Ledger, func(info *jetstream.StreamInfo) { info.Config.Discard = jetstream.DiscardNew }),
		s.update(ctx, bus.Activity, func(info *jetstream.StreamInfo) { info.Config.MaxBytes = min(activityBytes, eventsSize/4) }),
		s.limitInbox(ctx, bus.Control, limits.InboxBytes, inboxSize),
		s.limitInbox(ctx, bus.Submissions, limits.InboxBytes, inboxSize),
		s.update(ctx, bus.Events, func(info *jetstream.StreamInfo) {
			cfg := &info.Config
			cfg.MaxBytes = eventsSize
			cfg.MaxAge = cmp.Or(limits.EventsAge, cfg.MaxAge, DefaultEventsAge)
			cfg.Duplicates = min(cfg.Duplicates, cfg.MaxAge)
		}))
}

// halvingsToFit returns how often the defaults must be halved. No request tells a client the
// server's limit, so this tries twice their sum as the limit of the stream that matters least.
func (s *Store) halvingsToFit(ctx context.Context) int {
	const (
		sum  int64 = DefaultEventsBytes + 2*DefaultInboxBytes + activityBytes
		most       = 10
	)
	for n := range most {
		err := s.update(ctx, bus.Activity, func(info *jetstream.StreamInfo) { info.Config.MaxBytes = 2 * sum >> n })
		if !tooLarge(err) {
			return n
		}
	}
	return most
}

// LimitClosesInbox reports whether Limit would close an inbox for a moment. An inbox that
// does not answer is taken to stay open.
func (s *Store) LimitClosesInbox(ctx context.Context, limits Limits) bool {
	return slices.ContainsFunc([]bus.Stream{bus.Submissions, bus.Control}, func(stream bus.Stream) bool {
		held, err := s.Extent(ctx, stream)
		return err == nil && lowers(limits.InboxBytes, held.Limit)
	})
}

// lowers reports whether an inbox's limit is to go down. One without a limit always gets one.
func lowers(asked, limit int64) bool { return limit <= 0 || 0 < asked && asked < limit }

// limitInbox never sets a limit below what the stream holds, since the server would then
// drop the oldest messages. So that none arrives in between, the stream is closed first.
// It also opens an inbox that an interrupted Limit or restore has left closed. A submissions
// stream that it finds closed may be waiting for the reserve, and is left to FillReserve.
func (s *Store) limitInbox(ctx context.Context, stream bus.Stream, asked, standard int64) error {
	size := cmp.Or(asked, standard)
	keepClosed := false
	err := s.update(ctx, stream, func(info *jetstream.StreamInfo) {
		cfg := &info.Config
		keepClosed = stream == bus.Submissions && cfg.MaxMsgSize == closedSize
		if asked == 0 && cfg.MaxBytes > 0 && cfg.MaxBytes != initialInboxBytes {
			size = cfg.MaxBytes
		}
		if lowers(asked, cfg.MaxBytes) {
			closeInbox(cfg)
		}
	})
	if err != nil {
		return err
	}
	usual := streamConfig(s.pool, stream)
	reopen := func(info *jetstream.StreamInfo) {
		cfg := &info.Config
		if !keepClosed {
			openInbox(cfg, usual)
		}
		if cfg.SubjectTransform != nil && cfg.SubjectTransform.Source == naming.Subject(s.pool, restoring+">") {
			cfg.Subjects = usual.Subjects
			cfg.SubjectTransform = nil
		}
	}
	err = s.update(ctx, stream, func(info *jetstream.StreamInfo) {
		reopen(info)
		info.Config.MaxBytes = max(size, int64(info.State.Bytes))
		info.Config.Discard = jetstream.DiscardNew
	})
	if err != nil {
		return errors.Join(err, s.update(ctx, stream, reopen))
	}
	return nil
}

// update lets change edit a stream's configuration, and stores the result if that differs.
func (s *Store) update(ctx context.Context, stream bus.Stream, change func(*jetstream.StreamInfo)) error {
	info, err := s.info(ctx, s.pool.StreamName(stream))
	if err != nil {
		return err
	}
	before := info.Config
	change(info)
	if reflect.DeepEqual(before, info.Config) {
		return nil
	}
	if _, err := s.reconfigure(ctx, info.Config); err != nil {
		return fmt.Errorf("give the %s stream a limit of %d bytes: %w", stream, info.Config.MaxBytes, err)
	}
	return nil
}
