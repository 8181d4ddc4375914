package bus

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
)

// Identity is who a connection speaks for.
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
func (id Identity) InboxPrefix() string { return "_INBOX." + id.role + "." + token(id.name) }

// ServerURL returns server, else NATS_URL, else the default on loopback.
func ServerURL(server string) string {
	return cmp.Or(server, os.Getenv("NATS_URL"), nats.DefaultURL)
}

// Connect dials ServerURL(server), and reconnects for as long as it takes.
func Connect(server string, id Identity, opts ...nats.Option) (*nats.Conn, error) {
	server = ServerURL(server)
	nc, err := nats.Connect(server, append([]nats.Option{
		nats.Name("billet " + id.role + " " + id.name),
		nats.CustomInboxPrefix(id.InboxPrefix()),
		nats.RetryOnFailedConnect(id.role != "client"),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(250 * time.Millisecond),
		nats.PingInterval(5 * time.Second),
		// Every sender retries for itself. A buffer would deliver stale heartbeats.
		nats.ReconnectBufSize(-1),
	}, opts...)...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s: %w", Redacted(server), err)
	}
	return nc, nil
}

// Redacted returns a list of server URLs without passwords and tokens.
func Redacted(servers string) string {
	list := strings.Split(servers, ",")
	for i, server := range list {
		if at := strings.LastIndex(server, "@"); at >= 0 {
			list[i] = server[at+1:]
			if u, err := url.Parse(strings.TrimSpace(server)); err == nil && u.Host != "" {
				list[i] = u.Scheme + "://" + list[i]
			}
		}
	}
	return strings.Join(list, ",")
}
