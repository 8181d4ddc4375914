package streams

import (
	"cmp"
	"context"
	"maps"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/bus"
)

// An inbox is shut by a limit on the size of a message. Unlike a lower limit on the
// stream's bytes, that drops nothing, however late a paused worker's update arrives.

const (
	// shut is the message size of an inbox that takes nothing.
	shut = 1
	// openSizeKey names the metadata that keeps an inbox's own message size while it is shut.
	openSizeKey = "billet.max_msg_size"
)

func shutInbox(cfg *jetstream.StreamConfig) {
	if cfg.MaxMsgSize == shut {
		return
	}
	metadata := map[string]string{}
	maps.Copy(metadata, cfg.Metadata)
	metadata[openSizeKey] = strconv.Itoa(int(cfg.MaxMsgSize))
	cfg.MaxMsgSize, cfg.Metadata = shut, metadata
}

func openInbox(cfg *jetstream.StreamConfig, usual jetstream.StreamConfig) {
	if cfg.MaxMsgSize != shut {
		return
	}
	size, _ := strconv.ParseInt(cfg.Metadata[openSizeKey], 10, 32) // Without one, the usual size applies.
	cfg.MaxMsgSize, cfg.Metadata = cmp.Or(int32(size), usual.MaxMsgSize, -1), maps.Clone(cfg.Metadata)
	delete(cfg.Metadata, openSizeKey)
}

func (s *Store) shutSubmissions(ctx context.Context) error {
	return s.update(ctx, bus.Submissions, func(info *jetstream.StreamInfo) { shutInbox(&info.Config) })
}

func (s *Store) openSubmissions(ctx context.Context) error {
	usual := streamConfig(s.pool, bus.Submissions)
	return s.update(ctx, bus.Submissions, func(info *jetstream.StreamInfo) { openInbox(&info.Config, usual) })
}
