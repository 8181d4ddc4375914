package scheduler

import (
	"context"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/scheduler/streams"
)

// warner says once what weakens a promise.
type warner struct {
	conn   *nats.Conn
	log    zerolog.Logger
	synced bool

	asked sync.Once
	said  sync.Map
}

func (w *warner) check(ctx context.Context, pool string, store *streams.Store) {
	for _, weakness := range store.Weaknesses() {
		if _, again := w.said.LoadOrStore(weakness, true); !again {
			w.log.Warn().Str("pool", pool).Msg(weakness)
		}
	}
	if !w.synced {
		w.asked.Do(func() { w.checkSync(ctx) })
	}
}

func (w *warner) checkSync(ctx context.Context) {
	const remedy = "a power cut can lose acknowledged submissions unless every server has `sync_interval: always`"
	lazy, err := within(ctx, callLimit, func(ctx context.Context) ([]string, error) { return streams.LazyServers(ctx, w.conn) })
	switch {
	case ctx.Err() != nil:
	case err != nil:
		w.log.Warn().Msg("cannot find out whether NATS syncs every write, which it tells only its system account: " + remedy)
	case len(lazy) > 0:
		w.log.Warn().Str("servers", strings.Join(lazy, ", ")).Msg("NATS acknowledges writes before it syncs them: " + remedy)
	}
}
