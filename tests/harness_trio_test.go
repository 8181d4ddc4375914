package tests

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/bus"
)

// trio is a cluster around three nats-servers. Every connection between them, and
// from a worker or an agent, passes through a proxy.
type trio struct {
	*cluster
	servers   [3]*process
	addresses [3]string
	// routes[i][j] carries what server i dials to server j.
	routes [3][3]*proxy
	// links has each worker's and agent's proxies, one for each server.
	links map[*process][]*proxy
}

// newTrio returns once the servers are started, which is before they have met.
func newTrio(t *testing.T, s setup) *trio {
	t.Helper()
	c := &trio{cluster: newCluster(t, s), links: map[*process][]*proxy{}}
	var meeting [3]string
	for i := range meeting {
		c.addresses[i], meeting[i] = reserveAddress(t), reserveAddress(t)
	}
	// Servers also dial the address that a peer gives for itself, past the proxies.
	closed := reserveAddress(t)
	for i := range c.servers {
		var routes []string
		for j := range meeting {
			if j != i {
				c.routes[i][j] = c.startProxyTo(meeting[j])
				routes = append(routes, fmt.Sprintf("%q", c.routes[i][j].url))
			}
		}
		name := fmt.Sprintf("nats%d", i+1)
		c.servers[i] = c.launchServer(name, fmt.Sprintf(`server_name: %s
listen: %q
jetstream {store_dir: %q, sync_interval: always}
cluster {name: trio, listen: %q, advertise: %q, no_advertise: true, ping_interval: "1s", ping_max: 3, routes: [%s]}
%s`,
			name, c.addresses[i], c.path(name), meeting[i], closed, strings.Join(routes, ", "), s.serverConfig))
	}
	c.server, c.url = c.servers[0], "nats://"+strings.Join(c.addresses[:], ",nats://")
	c.connect()
	return c
}

// wire starts a process, given the URLs of proxies of its own.
func (c *trio) wire(start func(urls string) *process) {
	var links []*proxy
	var urls []string
	for _, address := range c.addresses {
		link := c.startProxyTo(address)
		links, urls = append(links, link), append(urls, link.url)
	}
	c.links[start(strings.Join(urls, ","))] = links
}

// streams describes every stream and bucket, or says why not.
func (c *cluster) streams() (all []*jetstream.StreamInfo, err error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Second)
	defer cancel()
	names := c.js.StreamNames(ctx)
	for name := range names.Name() {
		stream, err := c.js.Stream(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("stream %s: %w", name, err)
		}
		all = append(all, stream.CachedInfo())
	}
	return all, names.Err()
}

// catchUpLimit is how long NATS may take to bring back a replica that led while it was cut off. It drops
// the writes that it took meanwhile at about one a second, until the leader's next snapshot overtakes it.
// A snapshot is due every 2 to 3 minutes, and is put off for up to 75 s while a replica catches up.
const catchUpLimit = 5 * time.Minute

// awaitCopies waits until every stream has so many replicas, all up to date. It
// returns the name of the server that leads the ledger.
func (c *cluster) awaitCopies(want int) (leader string) {
	c.t.Helper()
	err := pollFor(catchUpLimit, func() error {
		streams, err := c.streams()
		if leader = ""; err != nil {
			return err
		}
		for _, s := range streams {
			behind := slices.ContainsFunc(s.Cluster.Replicas, func(p *jetstream.PeerInfo) bool {
				return p.Offline || p.Active == 0 || p.Active > 2*time.Second || p.Lag > 10
			})
			if s.Config.Replicas != want || len(s.Cluster.Replicas) != want-1 || s.Cluster.Leader == "" || behind {
				return fmt.Errorf("stream %s does not have %d current replicas", s.Config.Name, want)
			}
			if s.Config.Name == pool.StreamName(bus.Ledger) {
				leader = s.Cluster.Leader
			}
		}
		return unless(leader != "", "there is no ledger")
	})
	must(c.t, err)
	return leader
}
