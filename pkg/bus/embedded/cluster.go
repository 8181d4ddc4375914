package embedded

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// DefaultClusterListen is where a member waits for its peers unless told otherwise.
const DefaultClusterListen = "127.0.0.1:6222"

// undialable is the address that a member gives for itself. NATS always passes a
// member's address on to the others, who would dial it past any proxy or tunnel
// in their routes. No port has this number, so that dial fails before it begins.
const undialable = "0.0.0.0:65536"

// Cluster makes a server one member of a JetStream cluster.
type Cluster struct {
	// Name is this member's. It must differ from the others', and stay the same
	// for as long as the data directory does.
	Name string
	// Listen is HOST:PORT for the peers, by default DefaultClusterListen.
	Listen string
	// Routes are HOST:PORT of every other member, and may include this one. A
	// member dials these addresses and no others.
	Routes []string
}

func (c Cluster) apply(opts *server.Options) error {
	switch {
	case c.Name == "" && c.Listen == "" && len(c.Routes) == 0:
		return nil
	case c.Name == "" || len(c.Routes) == 0:
		return errors.New("a member of a cluster needs a name of its own and routes to the other members")
	case strings.ContainsAny(c.Name, " \t\r\n.*>"):
		return fmt.Errorf("server name %q: leave out spaces, dots, * and >", c.Name)
	}
	host, port, err := splitAddress("cluster address", cmp.Or(c.Listen, DefaultClusterListen), DefaultClusterListen)
	if err != nil {
		return err
	}
	for _, route := range c.Routes {
		address := strings.TrimSpace(route)
		if _, rest, found := strings.Cut(address, "://"); found {
			address = strings.TrimSuffix(rest, "/")
		}
		if _, _, err := splitAddress("route", address, "head-2:6222"); err != nil {
			return err
		}
		opts.Routes = append(opts.Routes, &url.URL{Scheme: "nats-route", Host: address})
	}
	opts.ServerName = c.Name
	opts.Cluster = server.ClusterOpts{
		Name: "billet", Host: host, Port: port, Advertise: undialable, NoAdvertise: true,
		// By default a silent peer keeps its routes, and its share of requests, for 90 s.
		PingInterval: time.Second, MaxPingsOut: 3, WriteDeadline: 4 * time.Second,
	}
	return nil
}
