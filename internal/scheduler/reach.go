package scheduler

import (
	"context"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/bus"
)

const (
	reachInterval = time.Second
	// firstPatience outlasts an election, which takes up to 9 s. If another server does not help, the next
	// is given lastPatience, which still finds a majority soon after one has formed.
	firstPatience, lastPatience = 10 * time.Second, 15 * time.Second
)

// keepInReach leaves a server from which the pool's leaders cannot be reached. A
// server that is cut off from its peers still answers pings, so the connection would
// stay. The reconnection also ends the session, and so frees the lease of a writer
// that can renew it but not commit.
func keepInReach(ctx context.Context, cfg Config) {
	for patience := firstPatience; wakeup.Sleep(ctx, reachInterval); {
		if cfg.Conn.ConnectedClusterName() == "" {
			continue
		}
		reconnects := cfg.Conn.Stats().Reconnects
		_, err := within(ctx, patience, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, streams.Reach(ctx, cfg.Conn, bus.Pool(cfg.Pool))
		})
		if err == nil {
			patience = firstPatience
		} else if ctx.Err() == nil && cfg.Conn.IsConnected() && cfg.Conn.Stats().Reconnects == reconnects {
			cfg.Log.Warn().Err(err).Str("server", cfg.Conn.ConnectedServerName()).Msg("this server reaches no leader; connecting again")
			_ = cfg.Conn.ForceReconnect() // Run notices a closed connection.
			patience = lastPatience
		}
	}
}
