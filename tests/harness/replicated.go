package harness

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/tests/expect"
)

// Replicated is a cluster around three nats-servers. Every connection between them passes
// through a proxy, so that a test can partition them.
type Replicated struct {
	*Cluster
	Servers [3]*Process
	// Addresses are where the servers listen for clients.
	Addresses [3]string
	// Routes[i][j] carries what server i dials to server j.
	Routes [3][3]*Proxy
	// Links has a proxy to each server for each process of StartBehindProxies.
	Links map[*Process][]*Proxy
}

const replicatedServerConfig = `server_name: %s
listen: %q
jetstream {store_dir: %q, sync_interval: always}
cluster {name: test, listen: %q, advertise: %q, no_advertise: true, ping_interval: "1s", ping_max: 3, routes: [%s]}
`

// StartReplicated starts only the servers, and returns before they have formed their cluster.
func StartReplicated(t testing.TB, config Config) *Replicated {
	t.Helper()
	c := &Replicated{Cluster: New(t, config), Links: map[*Process][]*Proxy{}}
	copy(c.Addresses[:], reserveAddresses(t, 3))
	routeAddresses := reserveAddresses(t, 3)
	// Servers also dial the address that a peer advertises, which would bypass the proxies.
	deadEnd := ReserveAddress(t)
	for i := range c.Servers {
		var routes []string
		for j, address := range routeAddresses {
			if j != i {
				c.Routes[i][j] = c.StartProxyTo(address)
				routes = append(routes, strconv.Quote(c.Routes[i][j].URL))
			}
		}
		name := fmt.Sprintf("nats%d", i+1)
		text := fmt.Sprintf(replicatedServerConfig,
			name, c.Addresses[i], c.Path(name), routeAddresses[i], deadEnd, strings.Join(routes, ", "))
		c.Servers[i] = c.LaunchServer(name, text+config.ServerConfig)
	}
	c.Server = c.Servers[0]
	c.URL = "nats://" + strings.Join(c.Addresses[:], ",nats://")
	c.Connect()
	return c
}

func reserveAddresses(t testing.TB, n int) []string {
	t.Helper()
	addresses := make([]string, n)
	for i := range addresses {
		addresses[i] = ReserveAddress(t)
	}
	return addresses
}

// StartBehindProxies calls start with the URLs of new proxies to the servers, and records
// those proxies in Links.
func (c *Replicated) StartBehindProxies(start func(urls string) *Process) {
	var links []*Proxy
	var urls []string
	for _, address := range c.Addresses {
		link := c.StartProxyTo(address)
		links = append(links, link)
		urls = append(urls, link.URL)
	}
	process := start(strings.Join(urls, ","))
	c.Links[process] = links
}

// catchUpTimeout is how long NATS may take to bring back a replica that led while it was cut off.
// The replica drops the writes that it took meanwhile at about one a second, until the leader's
// next snapshot overtakes it. A snapshot is due every 2 to 3 minutes, and is put off for up to
// 75 s while a replica catches up.
const catchUpTimeout = 5 * time.Minute

// AwaitStreamReplicas waits until every stream and bucket has so many replicas, all up to date.
// It returns the name of the server that leads the ledger.
func (c *Cluster) AwaitStreamReplicas(want int) (leader string) {
	c.T.Helper()
	expect.Within(c.T, catchUpTimeout, func() error {
		leader = ""
		streams, err := c.streamInfos()
		if err != nil {
			return err
		}
		for _, s := range streams {
			if !hasCurrentReplicas(s, want) {
				return fmt.Errorf("stream %s does not have %d current replicas", s.Config.Name, want)
			}
			if s.Config.Name == Pool.StreamName(bus.Ledger) {
				leader = s.Cluster.Leader
			}
		}
		return expect.That(leader != "", "there is no ledger")
	})
	return leader
}

func hasCurrentReplicas(s *jetstream.StreamInfo, want int) bool {
	followers := s.Cluster.Replicas
	behind := slices.ContainsFunc(followers, func(p *jetstream.PeerInfo) bool {
		return p.Offline || p.Active == 0 || p.Active > 2*time.Second || p.Lag > 10
	})
	return s.Config.Replicas == want && s.Cluster.Leader != "" && len(followers) == want-1 && !behind
}

func (c *Cluster) streamInfos() ([]*jetstream.StreamInfo, error) {
	ctx, cancel := context.WithTimeout(c.T.Context(), 2*time.Second)
	defer cancel()
	var all []*jetstream.StreamInfo
	names := c.JS.StreamNames(ctx)
	for name := range names.Name() {
		stream, err := c.JS.Stream(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("stream %s: %w", name, err)
		}
		all = append(all, stream.CachedInfo())
	}
	return all, names.Err()
}
