package scheduler

import (
	"context"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/scheduler/streams"
)

// durabilityWarner warns of each setting under which acknowledged work could be lost, once for all pools.
type durabilityWarner struct {
	conn *nats.Conn
	log  zerolog.Logger
	// synced means that the servers are known to sync every write.
	synced bool

	syncChecked sync.Once
	warned      sync.Map
}

func (w *durabilityWarner) check(ctx context.Context, pool string, store *streams.Store) {
	for _, weakness := range store.Weaknesses() {
		if _, again := w.warned.LoadOrStore(weakness, true); !again {
			w.log.Warn().Str("pool", pool).Msg(weakness)
		}
	}
	if !w.synced {
		w.syncChecked.Do(func() { w.checkSync(ctx) })
	}
}

func (w *durabilityWarner) checkSync(ctx context.Context) {
	const remedy = "a power cut can lose acknowledged submissions unless every server has `sync_interval: always`"
	asking, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lazy, err := streams.UnsyncedServers(asking, w.conn)
	switch {
	case ctx.Err() != nil:
	case err != nil:
		w.log.Warn().Msg("cannot find out whether NATS syncs every write, which it tells only its system account: " + remedy)
	case len(lazy) > 0:
		w.log.Warn().Str("servers", strings.Join(lazy, ", ")).Msg("NATS acknowledges writes before it syncs them: " + remedy)
	}
}
