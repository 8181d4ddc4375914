package client_test

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/pkg/client"
)

func TestMain(m *testing.M) {
	supervisor.Main()
	os.Exit(m.Run())
}

// shortTimeout is for clients that a test expects to give up.
const shortTimeout = 300 * time.Millisecond

// pool is a real server, to which a test adds workers, agents and clients.
type pool struct {
	*testing.T
	ctx    context.Context
	url    string
	dir    string
	server *embedded.Server
}

func newPool(t *testing.T) *pool {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	p := &pool{T: t, ctx: ctx, url: "nats://127.0.0.1:0", dir: t.TempDir()}
	p.startServer()
	t.Cleanup(func() { p.server.Stop() })
	return p
}

// startServer uses the address and the data of the server before it.
func (p *pool) startServer() {
	server, err := embedded.Start(embedded.Config{Listen: strings.TrimPrefix(p.url, "nats://"), DataDir: p.dir})
	p.check(err)
	p.server, p.url = server, server.URL()
}

func (p *pool) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

// serve runs a worker or an agent until stop is called.
func serve(url string, id bus.Identity, run func(context.Context, *nats.Conn) error) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() {
		nc, err := bus.Connect(url, id)
		if err == nil {
			err = run(ctx, nc)
			nc.Close()
		}
		ended <- err
	}()
	return sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
}

func serveWorker(url string, cfg scheduler.Config) (stop func() error) {
	cfg.ID = scheduler.NewID()
	return serve(url, bus.AsWorker(cfg.ID), func(ctx context.Context, nc *nats.Conn) error {
		cfg.Conn = nc
		return scheduler.Run(ctx, cfg)
	})
}

func serveAgent(url string, cfg agent.Config) (stop func() error) {
	cfg.StopTasks = true
	cfg.Host = api.Host{ID: "h1", Capacity: api.Resources{api.CPU: 4 * api.Core, api.GPU: 0}, MemoryThreshold: 100}
	return serve(url, bus.AsHost(cfg.Host.ID), func(ctx context.Context, nc *nats.Conn) error {
		cfg.Conn = nc
		return agent.Run(ctx, cfg)
	})
}

func (p *pool) untilCleanup(stop func() error) func() {
	checked := func() {
		if err := stop(); err != nil {
			p.Error(err)
		}
	}
	p.Cleanup(checked)
	return checked
}

// worker returns once the pool has a writer, which may be an earlier one.
func (p *pool) worker(cfg scheduler.Config) (stop func()) {
	stop = p.untilCleanup(serveWorker(p.url, cfg))
	c := p.client(client.Config{})
	p.eventually("a worker answers", func() bool { return c.Ping(p.ctx) == nil })
	return stop
}

func (p *pool) agent(cfg agent.Config) (stop func()) {
	cfg.DataDir = p.TempDir()
	return p.untilCleanup(serveAgent(p.url, cfg))
}

func (p *pool) client(cfg client.Config) *client.Client {
	p.Helper()
	cfg.Server, cfg.Name = p.url, "ann.b"
	c, err := client.Connect(p.ctx, cfg)
	p.check(err)
	p.Cleanup(c.Close)
	return c
}

func (p *pool) submit(c *client.Client, tasks ...api.Task) []string {
	p.Helper()
	receipt, err := c.Submit(p.ctx, api.Document{Tasks: tasks})
	p.check(err)
	return receipt.IDs
}

func (p *pool) eventually(what string, holds func() bool) {
	p.Helper()
	for !holds() {
		select {
		case <-p.ctx.Done():
			p.Fatalf("gave up waiting until %s", what)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func receive[T any](p *pool, from <-chan T) T {
	p.Helper()
	select {
	case v := <-from:
		return v
	case <-p.ctx.Done():
		p.Fatal("gave up waiting on a channel")
		panic("unreachable")
	}
}

func shell(id, script string) api.Task {
	return api.Task{ID: id, Command: []string{"sh", "-c", script}}
}
