// Package webtest runs live pools for the dashboard's tests, in the test's own process.
// A test binary that starts agents must call supervisor.Main first.
package webtest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/daemon/httpd"
	"github.com/billet-sched/billet/internal/dashboard"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/pkg/client"
)

// Timeout bounds each wait. It is only met by a test that fails.
const Timeout = 60 * time.Second

// Pool is NATS and a worker. Everything that it starts stops with the test.
type Pool struct {
	T     testing.TB
	Name  string
	Login bus.Login
	// Client is ann's.
	Client *client.Client
	// StopWorker and StopServer are for outages.
	StopWorker, StopServer func()

	nats   embedded.Config
	worker scheduler.Config
}

// Start starts a pool. Unless cfg says otherwise, no host is ever lost.
func Start(t testing.TB, server embedded.Config, cfg scheduler.Config) *Pool {
	server.Listen = "127.0.0.1:0"
	server.DataDir = t.TempDir()
	if cfg.HostTimeout == 0 {
		cfg.HostTimeout = time.Hour
	}
	p := &Pool{T: t, nats: server, worker: cfg}
	p.StartServer()
	return p.Beside(api.DefaultPool)
}

// Beside starts another pool on the same server.
func (p *Pool) Beside(name string) *Pool {
	other := *p
	other.Name = name
	other.Client = other.As("ann")
	other.StartWorker()
	return &other
}

// StartServer uses the address and the data of the server before it.
func (p *Pool) StartServer() {
	server, err := embedded.Start(p.nats)
	p.Check(err)
	p.StopServer = sync.OnceFunc(server.Stop)
	p.T.Cleanup(p.StopServer)
	p.nats.Listen = strings.TrimPrefix(server.URL(), "nats://")
	p.Login, err = server.Login()
	p.Check(err)
}

// StartWorker returns once a worker answers.
func (p *Pool) StartWorker() {
	cfg := p.worker
	cfg.ID = scheduler.NewID()
	cfg.Pool = p.Name
	p.StopWorker = p.serve(bus.AsWorker(cfg.ID), func(ctx context.Context, nc *nats.Conn) error {
		cfg.Conn = nc
		return scheduler.Run(ctx, cfg)
	})
	p.Eventually("a worker answers", func() bool { return p.Client.Ping(p.T.Context()) == nil })
}

// Agent adds a host that runs real processes, and returns once it is up.
func (p *Pool) Agent(host api.Host) (stop func()) {
	host.MemoryThreshold = 100
	cfg := agent.Config{
		Pool:      p.Name,
		Host:      host,
		DataDir:   p.T.TempDir(),
		StopTasks: true,
		NoCgroups: true,
		KillGrace: 100 * time.Millisecond,
	}
	if os.Geteuid() == 0 {
		cfg.User = "root"
	}
	stop = p.serve(bus.AsHost(host.ID), func(ctx context.Context, nc *nats.Conn) error {
		cfg.Conn = nc
		return agent.Run(ctx, cfg)
	})
	p.Eventually(host.ID+" joins", func() bool {
		_, err := p.Client.DrainStatus(p.T.Context(), host.ID)
		return err == nil
	})
	return stop
}

func (p *Pool) serve(id bus.Identity, run func(context.Context, *nats.Conn) error) (stop func()) {
	nc, err := p.Login.Connect(id)
	p.Check(err)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, nc) }()
	stop = sync.OnceFunc(func() {
		defer nc.Close()
		cancel()
		if err := <-ended; err != nil {
			p.T.Error(err)
		}
	})
	p.T.Cleanup(stop)
	return stop
}

// As connects a client.
func (p *Pool) As(name string) *client.Client {
	c, err := client.Connect(p.T.Context(), client.Config{
		Server: p.Login.Server, Access: bus.Access{Alone: true}, Options: p.Login.Options, Pool: p.Name, Name: name,
	})
	p.Check(err)
	p.T.Cleanup(c.Close)
	return c
}

// Dashboard serves a dashboard, of this pool unless cfg names others, and returns its URL.
func (p *Pool) Dashboard(cfg dashboard.Config) string {
	cfg.Login = p.Login
	if cfg.Pools == nil {
		cfg.Pools = []string{p.Name}
	}
	dashboard := dashboard.New(cfg)
	server := httptest.NewServer(dashboard)
	p.T.Cleanup(server.Close)
	p.T.Cleanup(dashboard.Close)
	return server.URL + "/"
}

// Listen is Dashboard behind the programs' own listener, which checks the token and the Host header.
func (p *Pool) Listen(cfg httpd.Config, pools ...string) string {
	cfg.Address = "127.0.0.1:0"
	if pools == nil {
		pools = []string{p.Name}
	}
	site, err := httpd.Listen(cfg)
	p.Check(err)
	dashboard := dashboard.New(dashboard.Config{Login: p.Login, Pools: pools, HasToken: site.HasToken()})
	site.AddPages(dashboard)
	site.Serve(httpd.Routes{Metrics: http.NotFoundHandler()})
	p.T.Cleanup(site.Close)
	p.T.Cleanup(dashboard.Close)
	return site.URL()
}

// Submit submits tasks as ann.
func (p *Pool) Submit(tasks ...api.Task) {
	p.T.Helper()
	_, err := p.Client.Submit(p.T.Context(), api.Document{Tasks: tasks})
	p.Check(err)
}

// Await returns once a task is in a state.
func (p *Pool) Await(id string, state api.TaskState) {
	p.T.Helper()
	p.Eventually(id+" is "+string(state), func() bool {
		status, err := p.Client.Status(p.T.Context(), id)
		return err == nil && status.State == state
	})
}

// Eventually returns once something holds.
func (p *Pool) Eventually(what string, holds func() bool) {
	p.T.Helper()
	for deadline := time.Now().Add(Timeout); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.T.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Check ends the test on an error.
func (p *Pool) Check(err error) {
	p.T.Helper()
	if err != nil {
		p.T.Fatal(err)
	}
}
