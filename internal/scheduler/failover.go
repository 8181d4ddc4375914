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
	// firstReachTimeout outlasts an election, which takes up to 9 s. If another server does not help,
	// the next is given laterReachTimeout, which still finds a majority soon after one has formed.
	firstReachTimeout = 10 * time.Second
	laterReachTimeout = 15 * time.Second
)

// failOverFromIsolatedServer reconnects when the leaders of the pool's streams cannot be
// reached through the present server. Clients and agents use transport.Failover for that.
// A worker must ask the leaders, because it may be able to renew its lease and not to commit.
// The reconnection ends its session and frees the lease, even if there is no other server.
func failOverFromIsolatedServer(ctx context.Context, cfg Config) {
	nc := cfg.Conn
	timeout := firstReachTimeout
	for wakeup.Sleep(ctx, reachInterval) {
		if nc.ConnectedClusterName() == "" {
			continue
		}
		reconnects := nc.Stats().Reconnects
		reaching, cancel := context.WithTimeout(ctx, timeout)
		err := streams.Reach(reaching, nc, bus.Pool(cfg.Pool))
		cancel()
		sameServer := nc.IsConnected() && nc.Stats().Reconnects == reconnects
		switch {
		case err == nil:
			timeout = firstReachTimeout
		case sameServer && ctx.Err() == nil:
			cfg.Log.Warn().Err(err).Str("server", nc.ConnectedServerName()).Msg("this server reaches no leader; connecting again")
			_ = nc.ForceReconnect() // Run notices a closed connection.
			timeout = laterReachTimeout
		}
	}
}
