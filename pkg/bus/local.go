package bus

import (
	"net"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/platform/peer"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// checkLocalServers is an option that goes last. Unless TLS proves the server or the caller
// has a dialer of its own, it has d check who runs a server on this machine.
func checkLocalServers(d *peer.Dialer, id Identity) nats.Option {
	return func(o *nats.Options) error {
		if o.CustomDialer != nil || transport.RequiresTLS(o) {
			return nil
		}
		d.Dialer = net.Dialer{Timeout: o.Timeout}
		if o.Dialer != nil {
			d.Dialer = *o.Dialer
		}
		switch {
		case id.role == "host":
			d.Risk = "give this host orders"
		case sendsPassword(o):
			d.Risk = "read the password or token"
		}
		o.CustomDialer = d
		return nil
	}
}

// sendsPassword reports whether logging in shows the server a secret. Credentials files
// and nkeys only sign what the server sends.
func sendsPassword(o *nats.Options) bool {
	inURL := slices.ContainsFunc(o.Servers, func(url string) bool { return strings.Contains(url, "@") })
	return inURL || o.Password != "" || o.UserInfo != nil || o.Token != "" || o.TokenHandler != nil
}
