package bus

import (
	"fmt"
	"net"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/peer"
	"github.com/billet-sched/billet/internal/transport"
)

// loopbackDialer notes which user runs each server on this machine, and does not
// reconnect to another's. While a server is down any local user can take its port,
// and without TLS nothing else would tell an agent that its orders are a stranger's.
type loopbackDialer struct {
	options *nats.Options

	mu sync.Mutex
	// owners has the user who first answered at each address.
	owners map[string]peer.User
}

// install is a nats.Option that goes last. It leaves a caller's own dialer in place.
func (d *loopbackDialer) install(o *nats.Options) error {
	if o.CustomDialer == nil && !transport.RequiresTLS(o) {
		d.options, d.owners = o, map[string]peer.User{}
		o.CustomDialer = d
	}
	return nil
}

func (d *loopbackDialer) Dial(network, address string) (net.Conn, error) {
	dialer := d.options.Dialer
	if dialer == nil {
		dialer = &net.Dialer{Timeout: d.options.Timeout}
	}
	conn, err := dialer.Dial(network, address)
	if err != nil {
		return nil, err
	}
	if remote, ok := conn.RemoteAddr().(*net.TCPAddr); !ok || !remote.IP.IsLoopback() {
		return conn, nil
	}
	return peer.CheckServer(conn, func(owner peer.User, err error) error { return d.check(conn.RemoteAddr().String(), owner, err) }), nil
}

func (d *loopbackDialer) check(address string, owner peer.User, err error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	first, known := d.owners[address]
	switch {
	case !known && err != nil:
		// The port is forwarded, as to a container, or the system cannot tell.
		return nil
	case !known:
		d.owners[address] = owner
	case err != nil:
		return fmt.Errorf("find the user of the server at %s: %w", address, err)
	case owner != first && !owner.Trusted():
		return fmt.Errorf("the server at %s belonged to user %s, and this one belongs to user %s", address, first, owner)
	}
	return nil
}

// stranger returns the user of a server that has been dialled, if that server would
// refuse this process when it has no authentication.
func (d *loopbackDialer) stranger() (peer.User, bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, owner := range d.owners {
		if owner != peer.Self() && peer.Self() != 0 {
			return owner, true
		}
	}
	return 0, false
}
