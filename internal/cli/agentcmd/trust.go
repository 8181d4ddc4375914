package agentcmd

import (
	"fmt"
	"net"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/peer"
)

// trustedDialer connects on this machine only to a server of this user or of root. Any local user can
// start a server on a free port, and without TLS nothing else shows whose commands the agent would run.
type trustedDialer struct {
	net.Dialer
	log  zerolog.Logger
	warn sync.Once
}

// onlyTrustedServers is a nats.Option that must follow those that turn TLS on.
func onlyTrustedServers(log zerolog.Logger) nats.Option {
	return func(o *nats.Options) error {
		if !o.Secure {
			o.CustomDialer = &trustedDialer{Dialer: net.Dialer{Timeout: o.Timeout}, log: log}
		}
		return nil
	}
}

func (d *trustedDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := d.Dialer.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return peer.CheckServer(conn, func(owner peer.User, err error) error {
		// If the kernel knows no owner, the server is on another machine or in a container.
		if err != nil || owner.Trusted() {
			return nil
		}
		refusal := fmt.Errorf("the server at %s belongs to user %s, who could run any command as this agent's user", address, owner)
		d.warn.Do(func() {
			d.log.Error().Err(refusal).Msg("not connecting: use billet setup or TLS, or give --insecure to trust that user")
		})
		return refusal
	}), nil
}
