package agentcmd

import (
	"fmt"
	"net"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/billet-sched/billet/internal/peer"
	"github.com/billet-sched/billet/internal/transport"
	"github.com/billet-sched/billet/pkg/bus"
)

// trustedDialer connects on this machine only to a server of this user or of root. Any local user can
// start a server on a free port, and without TLS nothing else shows whose commands the agent would run.
type trustedDialer struct {
	net.Dialer
	log zerolog.Logger
	// refusal is why the first server was refused, if one has been.
	refusal atomic.Pointer[error]
}

// install is a nats.Option that must follow those that turn TLS on.
func (d *trustedDialer) install(o *nats.Options) error {
	if !transport.RequiresTLS(o) {
		o.CustomDialer = d
	}
	return nil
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
		refusal := fmt.Errorf("the server at %s belongs to user %s, who could run any command as user %s: "+
			"use billet setup or TLS, or give --insecure to trust that user", address, owner, peer.Self())
		if d.refusal.CompareAndSwap(nil, &refusal) {
			d.log.Error().Err(refusal).Msg("not connecting")
		}
		return refusal
	}), nil
}

// connect fails if the server that is there at the start is refused. One that comes later is only
// logged, so that another user cannot end the agent while its own server is down.
func (o *options) connect() (*nats.Conn, error) {
	id := bus.AsHost(o.cfg.Host.ID)
	if o.insecure {
		return o.login.Connect(id)
	}
	dialer := &trustedDialer{Dialer: net.Dialer{Timeout: nats.DefaultTimeout}, log: o.cfg.Log}
	conn, err := o.login.Connect(id, dialer.install)
	if refusal := dialer.refusal.Load(); err == nil && refusal != nil && !conn.IsConnected() {
		conn.Close()
		return nil, *refusal
	}
	return conn, err
}
