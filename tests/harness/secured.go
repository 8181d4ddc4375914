package harness

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/need"
)

// Secured is a cluster with the TLS and credentials that billet setup has made in the
// directory "secure". Client is the submitter ann, and NC has a worker's rights.
type Secured struct {
	*Cluster
	// LastServer is the URL of the last server. Of three, it is not the one that h1 was given.
	LastServer string
}

// StartSecured runs three embedded servers, or else one nats-server and a worker. Its only
// agent is h1. The host h2 and the clients bob, reader and admin have credentials too.
func StartSecured(t testing.TB, embedded bool) Secured {
	t.Helper()
	servers := 1
	if embedded {
		servers = 3
	}
	addresses := reserveAddresses(t, servers)
	c := Secured{Cluster: New(t, Config{}), LastServer: "tls://" + addresses[servers-1]}
	c.URL = "tls://" + addresses[0]
	report := c.runSetup("billet", addresses)
	if strings.Count(report, "(an administrator)") != 1 || !strings.Contains(report, "admin.creds  (an administrator)") {
		t.Errorf("setup should mark admin alone as an administrator:\n%s", report)
	}
	if embedded {
		c.launchEmbeddedServers("scheduler")
	} else {
		// The configuration's paths are relative to its directory.
		const serve = `cd "$0" && exec nats-server --config nats.conf`
		c.Server = c.Launch("nats", "/bin/sh", []string{"-c", serve, c.Path("secure/servers/n1")})
		c.AddWorker("--creds", c.Creds("servers/n1/worker"))
	}
	c.Writer()
	c.AddHost("h1")
	c.connect()
	return c
}

// StartReleased runs three embedded servers and the agents h1 and h2. All but the test's own
// client are of the last release.
func StartReleased(t testing.TB) Secured {
	t.Helper()
	BuildReleased(t)
	addresses := reserveAddresses(t, 3)
	c := Secured{Cluster: New(t, Config{}), LastServer: "tls://" + addresses[2]}
	c.URL = "tls://" + strings.Join(addresses, ",tls://")
	c.runSetup(Released+"billet", addresses)
	c.launchEmbeddedServers(Released + "scheduler")
	c.AwaitWorkers()
	for _, id := range []string{"h1", "h2"} {
		args := c.AgentArgs(id, id)
		known := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "--trusted-users" })
		c.Agents[id] = c.Launch(id, Released+"runtime-agent", known)
		// Its next run is of this release.
		c.Agents[id].args = args
	}
	c.connect()
	return c
}

// runSetup returns what billet setup prints.
func (c Secured) runSetup(program string, addresses []string) string {
	c.T.Helper()
	return c.MustRun(program, "setup", c.Path("secure"),
		"--servers", strings.Join(addresses, ","), "--hosts", "h1,h2", "--submitters", "ann,bob").Stdout
}

func (c Secured) launchEmbeddedServers(program string) {
	c.T.Helper()
	routes := reserveAddresses(c.T, 3)
	for i, route := range routes {
		name := fmt.Sprint("n", i+1)
		peers := slices.Concat(routes[:i], routes[i+1:])
		c.Workers = append(c.Workers, c.Launch(name, program, []string{
			"--embedded", "--setup", c.Path("secure/servers/" + name), "--data-dir", c.Path(name),
			"--cluster-listen", route, "--routes", strings.Join(peers, ","),
		}))
	}
	c.Server = c.Workers[0]
}

// connect sets Client, NC and JS, and waits for every host.
func (c Secured) connect() {
	c.T.Helper()
	c.NC = c.Dial(c.URL, "servers/n1/worker", bus.AsClient("watcher"))
	var err error
	c.JS, err = jetstream.New(c.NC)
	expect.NoError(c.T, err)
	c.Client = c.ClientOf("ann")
	c.Retry(func() error { return c.Client.Ping(c.Context()) })
	for id := range c.Agents {
		c.AwaitHost(id, api.HostUp)
	}
}

// For is Cluster.For for a secured cluster.
func (c Secured) For(t testing.TB) Secured {
	c.Cluster = c.Cluster.For(t)
	return c
}

// Creds returns the path of a credentials file, given a name such as "clients/ann".
func (c Secured) Creds(name string) string { return c.Path("secure/" + name + ".creds") }

// AddHost starts the agent of a host that has credentials, without waiting for it to be up.
func (c Secured) AddHost(id string) {
	c.T.Helper()
	c.Agents[id] = c.Launch(id, "runtime-agent", append(c.AgentArgs(id, id), "--server", c.URL))
}

// AgentArgs returns the flags of a host's agent. The agent takes its id from its credentials.
func (c Secured) AgentArgs(id, dataDir string) []string {
	flags := []string{"--creds", c.Creds("hosts/" + id), "--data-dir", c.Path(dataDir), "--zone", id}
	return slices.Concat(flags, Consent(), fixedCapacity())
}

// Consent returns the flags that an agent with credentials needs if the test runs as root, or where there can be no sandboxes.
func Consent() (flags []string) {
	if os.Getuid() == 0 {
		flags = append(flags, "--task-user", "root")
	}
	if !need.HasSandboxes() {
		flags = append(flags, "--trusted-users")
	}
	return flags
}

// ClientOf returns a client that is given nothing but the credentials of the named client.
func (c Secured) ClientOf(name string) *client.Client {
	c.T.Helper()
	user, err := client.Connect(c.Context(), client.Config{
		Access:  bus.Access{Creds: c.Creds("clients/" + name), Alone: true},
		Options: []nats.Option{nats.Timeout(expect.Timeout)},
	})
	expect.NoError(c.T, err)
	c.T.Cleanup(user.Close)
	return user
}

// Dial returns a plain connection, which stays open whatever the server refuses it.
func (c Secured) Dial(server, creds string, id bus.Identity) (nc *nats.Conn) {
	c.T.Helper()
	expect.Eventually(c.T, func() (err error) {
		nc, err = nats.Connect(server,
			nats.UserCredentials(c.Creds(creds)),
			nats.RootCAs(c.Path("secure/ca.pem")),
			nats.Timeout(expect.Timeout),
			nats.CustomInboxPrefix(id.InboxPrefix()),
			nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		return err
	})
	c.T.Cleanup(nc.Close)
	return nc
}
