package streams

import (
	"cmp"
	"context"
	"maps"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/bus"
)

// An inbox is closed by a limit on the size of a message. Unlike a lower limit on the
// stream's bytes, that drops nothing, however late a paused worker's update arrives.

const (
	// closedSize is the largest message of an inbox that takes nothing.
	closedSize = 1
	// openSizeKey names the metadata that keeps an inbox's own message size while it is closed.
	openSizeKey = "billet.max_msg_size"
)

func closeInbox(cfg *jetstream.StreamConfig) {
	if cfg.MaxMsgSize == closedSize {
		return
	}
	metadata := map[string]string{}
	maps.Copy(metadata, cfg.Metadata)
	metadata[openSizeKey] = strconv.Itoa(int(cfg.MaxMsgSize))
	cfg.MaxMsgSize = closedSize
	cfg.Metadata = metadata
}

func openInbox(cfg *jetstream.StreamConfig, usual jetstream.StreamConfig) {
	if cfg.MaxMsgSize != closedSize {
		return
	}
	size, _ := strconv.ParseInt(cfg.Metadata[openSizeKey], 10, 32) // Without one, the usual size applies.
	cfg.MaxMsgSize = cmp.Or(int32(size), usual.MaxMsgSize, -1)
	cfg.Metadata = maps.Clone(cfg.Metadata)
	delete(cfg.Metadata, openSizeKey)
}

func (s *Store) closeSubmissions(ctx context.Context) error {
	return s.update(ctx, bus.Submissions, func(info *jetstream.StreamInfo) { closeInbox(&info.Config) })
}

func (s *Store) openSubmissions(ctx context.Context) error {
	usual := streamConfig(s.pool, bus.Submissions)
	return s.update(ctx, bus.Submissions, func(info *jetstream.StreamInfo) { openInbox(&info.Config, usual) })
}
