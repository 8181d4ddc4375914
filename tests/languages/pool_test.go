// Package languages runs the examples for other languages against live pools.
package languages

import (
	"slices"
	"testing"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/tests/expect"
	"github.com/billet-sched/billet/tests/harness"
)

// Neither name is a default, and a subject must spell the client's differently.
const (
	poolName   = "lab"
	clientName = "ann.lee"
)

func TestMain(m *testing.M) { harness.Main(m) }

// pool is an embedded server with its worker, and the host h1.
type pool struct {
	// env is how a submitter reaches it, and workerEnv how a worker does.
	env, workerEnv []string
	client         *client.Client
}

func startPool(t *testing.T, secured bool) *pool {
	t.Helper()
	c := harness.New(t, harness.Config{})
	address := harness.ReserveAddress(t)
	c.URL = "nats://" + address
	serverFlags := []string{"--listen", address}
	var ca, worker, host, submitter string
	if secured {
		c.URL = "tls://" + address
		c.MustRun("billet", "setup", c.Path("secure"),
			"--servers", address, "--pool", poolName, "--hosts", "h1", "--submitters", clientName)
		serverFlags = []string{"--setup", c.Path("secure/servers/n1")}
		ca = c.Path("secure/ca.pem")
		worker = c.Path("secure/servers/n1/worker.creds")
		host = c.Path("secure/hosts/h1.creds")
		submitter = c.Path("secure/clients/" + clientName + ".creds")
	}
	embedded := []string{"--embedded", "--data-dir", c.Path("store"), "--pool", poolName}
	c.Workers = append(c.Workers, c.Launch("worker", "scheduler", slices.Concat(embedded, serverFlags)))
	c.Writer()
	c.AddAgent(append(harness.Consent(), "--creds", host, "--pool", poolName, "--no-cgroups")...)

	var err error
	c.Client, err = client.Connect(t.Context(), client.Config{
		Pool: poolName, Name: clientName, Access: bus.Access{Server: c.URL, Creds: submitter, Alone: true},
	})
	expect.NoError(t, err)
	t.Cleanup(c.Client.Close)
	c.AwaitHost("h1", api.HostUp)

	env := func(creds string) []string {
		return []string{
			"NATS_URL=" + c.URL,
			"NATS_CREDS=" + creds,
			"NATS_CA=" + ca,
			"BILLET_POOL=" + poolName,
			"BILLET_CLIENT=" + clientName,
		}
	}
	return &pool{env: env(submitter), workerEnv: env(worker), client: c.Client}
}
