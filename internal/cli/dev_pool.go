package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/daemon/httpd"
	"github.com/billet-sched/billet/internal/dashboard"
	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/telemetry"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/pkg/client"
)

// startPoll is how often a pool that is starting is asked whether it is ready.
const startPoll = 10 * time.Millisecond

// localPool is NATS, a worker and an agent in this process.
type localPool struct {
	listen string
	// dataDir is empty for a temporary one.
	dataDir                string
	host                   api.Host
	insecure, trustedUsers bool
	diskWithoutUnit        bool
	allowMounts            []driver.AllowedMount
	// site is where to serve the dashboard and metrics, or nil. The caller closes it.
	site *httpd.Server
}

// run starts the pool, points a at it, calls use once the host is up, and stops
// the pool again. The context that use gets also ends if a component of the pool fails.
func (p localPool) run(ctx context.Context, a *app, use func(context.Context, *client.Client, api.HostStatus) error) (err error) {
	temporary := p.dataDir == ""
	if temporary {
		p.dataDir, err = os.MkdirTemp("", "billet-")
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(p.dataDir)) }()
	}
	server, err := embedded.Start(embedded.Config{
		Listen:   p.listen,
		DataDir:  filepath.Join(p.dataDir, "nats"),
		Insecure: p.insecure,
		Log:      a.log,
	})
	if errors.Is(err, embedded.ErrExposed) {
		return usage(fmt.Errorf("%w\nfor a pool of several machines see billet setup, or accept that with --insecure", err))
	}
	if err != nil {
		return fmt.Errorf("%w\nif another pool has that address or directory, choose others with --listen and --data-dir", err)
	}
	defer server.Stop()
	a.access = bus.Access{Server: server.URL(), Alone: true}
	if p.insecure {
		a.progressStream().Linef("This pool has no authentication: %s, as you.", server.Warning())
	}

	workerCfg := scheduler.Config{
		Pool:    a.pool,
		ID:      scheduler.NewID(),
		Log:     a.log,
		Health:  new(scheduler.Health),
		Storage: scheduler.Storage{DiskFull: server.DiskFull},
	}
	agentCfg := agent.Config{
		Pool: a.pool, Host: p.host, DataDir: filepath.Join(p.dataDir, "agent"),
		Log: a.log, Health: new(agent.Health), StopTasks: true, User: ownUser(), Temporary: temporary,
		TrustedUsers: p.trustedUsers, PrivateDirs: []string{filepath.Join(p.dataDir, "nats")},
		DiskWithoutUnit: p.diskWithoutUnit, AllowMounts: p.allowMounts,
	}
	closePages, err := p.serveHTTP(server, &workerCfg, agentCfg.Health)
	if err != nil {
		return err
	}
	defer closePages()

	ctx, fail := context.WithCancel(ctx)
	defer fail()
	// The components stop in reverse order, so that the agent can still report the
	// tasks that it ends.
	worker := a.startComponent(ctx, "scheduler", bus.AsWorker(workerCfg.ID), fail,
		func(ctx context.Context, nc *nats.Conn, tracer trace.Tracer) error {
			workerCfg.Conn = nc
			workerCfg.Tracer = tracer
			return scheduler.Run(ctx, workerCfg)
		})
	defer worker.stop(&err)
	return a.connected(ctx, func(c *client.Client) (err error) {
		// An agent that found no worker would wait a while before its next heartbeat.
		if err := awaitWorker(ctx, c); err != nil {
			return err
		}
		running := a.startComponent(ctx, "agent", bus.AsHost(p.host.ID), fail,
			func(ctx context.Context, nc *nats.Conn, tracer trace.Tracer) error {
				agentCfg.Conn = nc
				agentCfg.Tracer = tracer
				return agent.Run(ctx, agentCfg)
			})
		defer running.stop(&err)
		host, err := awaitHost(ctx, c, p.host.ID)
		if err != nil {
			return err
		}
		return use(ctx, c, host)
	})
}

// serveHTTP starts the site, if there is one, and gives the worker its meter.
func (p localPool) serveHTTP(server *embedded.Server, cfg *scheduler.Config, host *agent.Health) (closePages func(), err error) {
	if p.site == nil {
		return func() {}, nil
	}
	meter, metrics, err := telemetry.NewMeter()
	if err != nil {
		return nil, err
	}
	login, err := server.Login()
	if err := errors.Join(err, host.Observe(meter)); err != nil {
		return nil, err
	}
	cfg.Meter = meter
	pages := dashboard.New(dashboard.Config{Login: login, Pools: []string{cfg.Pool}, HasToken: p.site.HasToken(), Log: cfg.Log})
	ready := func() error { return cmp.Or(cfg.Health.Ready(), host.Ready()) }
	p.site.AddPages(pages)
	p.site.Serve(httpd.Routes{Metrics: metrics, Ready: ready})
	return pages.Close, nil
}

// ownUser names root as the task user when running as root, so that the agent does not warn.
// Only root can submit to root's pool, unless --insecure has printed a warning of its own.
func ownUser() string {
	if os.Geteuid() == 0 {
		return "root"
	}
	return ""
}

// component is a worker or an agent that runs until it is stopped.
type component struct {
	cancel context.CancelFunc
	ended  chan error
}

// startComponent runs a component in the background, and calls ended when it returns for any reason.
func (a *app) startComponent(
	ctx context.Context, name string, id bus.Identity, ended func(),
	run func(context.Context, *nats.Conn, trace.Tracer) error,
) *component {
	// A component is outside the command's trace, and keeps running when the command is interrupted.
	ctx, cancel := context.WithCancel(trace.ContextWithSpanContext(context.WithoutCancel(ctx), trace.SpanContext{}))
	p := &component{cancel: cancel, ended: make(chan error, 1)}
	serve := func() error {
		tracer, flush, err := telemetry.NewTracer(ctx, "billet-"+name, a.log)
		if err != nil {
			return err
		}
		defer flush()
		nc, err := bus.Connect(a.access.Server, id)
		if err != nil {
			return err
		}
		defer nc.Close()
		return run(ctx, nc, tracer)
	}
	go func() {
		defer ended()
		defer close(p.ended)
		if err := serve(); err != nil {
			p.ended <- fmt.Errorf("the %s failed: %w", name, err)
		}
	}()
	return p
}

// stop waits for the component to end. If it failed, its error replaces *err, which is only a consequence.
func (p *component) stop(err *error) {
	p.cancel()
	if failure := <-p.ended; failure != nil {
		*err = failure
	}
}

func awaitWorker(ctx context.Context, c *client.Client) error {
	for {
		// Replaying a long ledger can take longer than a client's timeout.
		if err := c.Ping(ctx); !errors.Is(err, client.ErrNoWorker) {
			return err
		}
	}
}

func awaitHost(ctx context.Context, c *client.Client, id string) (api.HostStatus, error) {
	for wakeup.Sleep(ctx, startPoll) {
		for host, err := range c.Hosts(ctx) {
			if err != nil || host.ID == id && host.State != api.HostLost && host.State != api.HostPaused {
				return host, err
			}
		}
	}
	return api.HostStatus{}, ctx.Err()
}
