// Package languages runs the examples for other languages against live pools.
package languages

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/daemon/agentcmd"
	"github.com/billet-sched/billet/internal/daemon/schedulercmd"
	"github.com/billet-sched/billet/internal/setup"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/pkg/client"
)

// patience ends a test that hangs, so it is far longer than anything takes.
const patience = time.Minute

// Neither name is a default, and a subject must spell the client's differently.
const (
	poolName   = "lab"
	clientName = "ann.lee"
)

func TestMain(m *testing.M) {
	supervisor.Main()
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pool is a server, a worker and the host h1.
type pool struct {
	// env is how a submitter reaches it, and workerEnv how a worker does.
	env, workerEnv []string
	client         *client.Client
}

func startPool(t *testing.T, secured bool) *pool {
	t.Helper()
	dir := t.TempDir()
	config := embedded.Config{Listen: "127.0.0.1:0", DataDir: filepath.Join(dir, "nats")}
	var ca, worker, host, submitter string
	if secured {
		config.Setup = filepath.Join(dir, "secure")
		holders := []setup.Holder{{Role: bus.WorkerRole, Name: "w"}, {Role: bus.HostRole, Name: "h1"}, {Role: bus.SubmitterRole, Name: clientName}}
		s, err := setup.Create(config.Setup, setup.Plan{Servers: []string{"127.0.0.1"}, Pools: []string{poolName}, Administrators: []string{"admin"}}, holders)
		must(t, err)
		ca, worker, host, submitter = filepath.Join(config.Setup, "ca.pem"), s.Credentials(holders[0]), s.Credentials(holders[1]), s.Credentials(holders[2])
	}
	server, err := embedded.Start(config)
	must(t, err)
	t.Cleanup(server.Stop)

	// The agent's supervisor may still be leaving its directory when the test ends.
	agentDir, err := os.MkdirTemp("", "agent")
	must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	var daemons sync.WaitGroup
	t.Cleanup(func() {
		stop()
		daemons.Wait()
		eventually(t, "the agent's directory is removed", func() bool { return os.RemoveAll(agentDir) == nil })
	})
	serve := func(daemon *cobra.Command, args ...string) {
		daemon.SetArgs(append(args, "--server", server.URL(), "--pool", poolName, "--log-level", "error"))
		daemons.Go(func() {
			if err := daemon.ExecuteContext(ctx); ctx.Err() == nil {
				t.Errorf("%s has ended: %v", daemon.Name(), err)
			}
		})
	}
	serve(schedulercmd.New(), "--creds", worker)
	serve(agentcmd.New(), "--creds", host, "--id", "h1", "--data-dir", agentDir, "--capacity", "cpu=64",
		"--memory-threshold", "100", "--no-cgroups", "--task-user", strconv.Itoa(os.Getuid()))

	env := func(creds string) []string {
		return []string{"NATS_URL=" + server.URL(), "NATS_CREDS=" + creds, "NATS_CA=" + ca, "BILLET_POOL=" + poolName, "BILLET_CLIENT=" + clientName}
	}
	p := &pool{env: env(submitter), workerEnv: env(worker)}
	p.client, err = client.Connect(t.Context(), client.Config{
		Pool: poolName, Name: clientName, Access: bus.Access{Server: server.URL(), Creds: submitter, Alone: true},
	})
	must(t, err)
	t.Cleanup(p.client.Close)
	eventually(t, "the host is up", func() bool {
		for host, err := range p.client.Hosts(t.Context()) {
			return err == nil && host.State == api.HostUp
		}
		return false
	})
	return p
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it is still not so that %s", what)
		}
	}
}
