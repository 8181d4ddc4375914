package bus

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/platform/peer"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// Identity is who a connection acts as.
type Identity struct {
	role, name string
}

// AsClient is a user's program. Its connection fails at once if no server answers.
func AsClient(name string) Identity { return Identity{"client", name} }

// AsHost is an agent. Its connection waits for a server to appear.
func AsHost(id string) Identity { return Identity{"host", id} }

// AsWorker is a scheduler. Its connection waits for a server to appear.
func AsWorker(id string) Identity { return Identity{"worker", id} }

// InboxPrefix is the subject that replies to this identity go under. A worker
// answers a client nowhere else.
func (id Identity) InboxPrefix() string { return "_INBOX." + id.role + "." + naming.Token(id.name) }

// Connect dials server, else NATS_URL, else the default on loopback, and reconnects for as
// long as it takes. Refused credentials and certificates are an error, at the start or later.
// So, for a host or a worker, is a subject that it may not use: its connection closes.
// Without TLS, it gives no password to another local user's server, and a host does not use one.
func Connect(server string, id Identity, opts ...nats.Option) (*nats.Conn, error) {
	server = cmp.Or(server, os.Getenv("NATS_URL"), nats.DefaultURL)
	waits := id.role != "client"
	defaults := []nats.Option{
		nats.Name("billet " + id.role + " " + id.name),
		nats.CustomInboxPrefix(id.InboxPrefix()),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(250 * time.Millisecond),
		nats.ReconnectJitter(100*time.Millisecond, 500*time.Millisecond),
		// A paused server must be left well within a host's timeout.
		nats.PingInterval(2 * time.Second),
		nats.MaxPingsOutstanding(2),
		// Every sender retries for itself. A buffer would deliver stale heartbeats.
		nats.ReconnectBufSize(-1),
		// The library would print what the caller is about to be told.
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
	if waits {
		defaults = append(defaults, closeWhenRefused)
	}
	local := new(peer.Dialer)
	opts = slices.Concat(defaults, opts, []nats.Option{checkLocalServers(local, id)})
	nc, err := connectOnce(server, opts)
	owner, isLocal := local.ServerOwner()
	refusal := Explain(err)
	switch {
	case errors.Is(err, nats.ErrAuthorization) && isLocal && owner != peer.Self() && peer.Self() != 0:
		err = explainOtherUser(owner, err)
	case refusal != nil:
		err = refusal
	case errors.Is(err, peer.ErrUntrusted):
		// This is fatal only at the first try. If it were later too, another user could
		// end an agent by listening on the port while its server is down.
		return nil, err
	case err != nil && waits:
		nc, err = nats.Connect(server, append(opts, nats.RetryOnFailedConnect(true))...)
	}
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s: %w", transport.Redacted(server), err)
	}
	return nc, nil
}
