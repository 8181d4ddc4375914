package streams

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

// ErrServerLimit marks a refusal that stands until an operator changes a setting of NATS.
var ErrServerLimit = errors.New("a setting of NATS leaves no room for the pool")

// JetStream's refusals that come from a setting.
const (
	codeMaxConsumers   jetstream.ErrorCode = 10026
	codeMaxStreams     jetstream.ErrorCode = 10027
	codeNoMemory       jetstream.ErrorCode = 10028
	codeCannotHold     jetstream.ErrorCode = 10047
	codeBytesRequired  jetstream.ErrorCode = 10113
	codeNoTier         jetstream.ErrorCode = 10120
	codeStreamTooLarge jetstream.ErrorCode = 10122
)

// explainLimit names the setting behind a refusal to create a stream.
func explainLimit(err error) error {
	var remedy string
	switch {
	case transport.HasCode(err, codeMaxStreams):
		remedy = "raise the account's max_streams, since a pool has 8, and one more each for files and for stored output"
	case transport.HasCode(err, codeCannotHold):
		remedy = "raise the server's max_file_store or the account's max_file"
	case transport.HasCode(err, codeNoTier):
		remedy = "give the account JetStream limits for this many replicas, or choose another --replicas"
	case transport.HasCode(err, codeStreamTooLarge):
		remedy = "raise the account's disk_max_stream_bytes"
	default:
		return err
	}
	return fmt.Errorf("%w: %s (%w)", ErrServerLimit, remedy, err)
}

// tooLarge reports whether a stream was refused for its limit on bytes.
func tooLarge(err error) bool {
	return transport.HasCode(err, codeCannotHold) || transport.HasCode(err, codeStreamTooLarge)
}

// In an account with max_bytes_required, a stream gets 1/accountShares of the account's storage
// up to requiredBytes. Activity and the buckets get a quarter of that, up to minorBytes. NATS sets these amounts aside.
const (
	accountShares = 8
	requiredBytes = 1 << 30
	minorBytes    = 64 << 20
)

// tierFor returns the part of an account that holds streams with so many replicas, and how often
// its limits count a stream: a tier's count it once, and an account without tiers counts each replica.
func tierFor(account *jetstream.AccountInfo, replicas int) (tier jetstream.Tier, copies int64) {
	if tier, ok := account.Tiers["R"+strconv.Itoa(replicas)]; ok {
		return tier, 1
	}
	return account.Tier, int64(replicas)
}

// requiredLimit returns the limit on bytes for a stream that would otherwise have none.
func (s *Store) requiredLimit(ctx context.Context, cfg jetstream.StreamConfig) (int64, error) {
	account, err := untilAnswered(ctx, s.js.AccountInfo)
	if err != nil {
		return 0, err
	}
	tier, copies := tierFor(account, cfg.Replicas)
	limits := tier.Limits
	room, largest := limits.MaxStore, limits.StoreMaxStreamBytes
	if cfg.Storage == jetstream.MemoryStorage {
		room, largest = limits.MaxMemory, limits.MemoryMaxStreamBytes
	}
	size := int64(requiredBytes)
	if room > 0 {
		size = min(size, room/copies/accountShares)
	}
	if strings.HasPrefix(cfg.Name, "KV_") || cfg.Name == s.pool.StreamName(bus.Activity) {
		size = min(size/4, minorBytes)
	}
	if largest > 0 {
		size = min(size, largest)
	}
	return size, nil
}
