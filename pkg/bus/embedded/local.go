package embedded

import (
	"fmt"
	"net"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/platform/peer"
)

// ownUserOnly takes the place of authentication on a server that has none. It lets in
// this process's user and root, as clients and as members of the cluster.
type ownUserOnly struct {
	// nats is set before the server starts.
	nats *server.Server
	log  zerolog.Logger
}

func (o *ownUserOnly) apply(opts *server.Options) error {
	if err := peer.Supported(opts.Host); err != nil {
		return fmt.Errorf("listen on %s without authentication: %w", opts.Host, err)
	}
	opts.CustomClientAuthentication = o
	opts.AuthTimeout = handshakeSeconds
	if len(opts.Routes) > 0 {
		opts.CustomRouterAuthentication = o
		opts.Cluster.AuthTimeout = handshakeSeconds
		// Unless the cluster has a user name, NATS lets a route skip the CONNECT that it checks.
		opts.Cluster.Username = "billet"
	}
	return nil
}

// Check implements server.Authentication.
func (o *ownUserOnly) Check(c server.ClientAuthentication) bool {
	var local net.Addr = o.nats.ClusterAddr()
	if c.Kind() == server.CLIENT {
		local = o.nats.Addr()
	}
	err := peer.Check(local, c.RemoteAddress())
	if err != nil {
		o.log.Warn().Msgf("refused a connection, since a pool without authentication lets in only %s: %v; "+
			"to share the pool, see billet setup", peer.TrustedUsers(), err)
	}
	return err == nil
}
