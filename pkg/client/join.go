package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/agent/link"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/platform/uptime"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// DefaultDropTimeout is the default of JoinConfig.DropTimeout.
const DefaultDropTimeout = 10 * time.Second

// JoinConfig describes a program that holds replicas itself. Only Host is required.
type JoinConfig struct {
	// Server, Access, Pool, Options and TracerProvider are as in Config. The
	// credentials must be those of a host, and give Host.ID its default.
	Server         string
	Access         bus.Access
	Pool           string
	Options        []nats.Option
	TracerProvider trace.TracerProvider
	// Host needs an ID that no other host has, and the services that it Serves.
	// Nothing is detected: it offers only the Capacity given here.
	Host api.Host
	// DropTimeout is how long Join waits for the handler once it is leaving.
	DropTimeout time.Duration
	// Logger is told when the program waits for the pool, joins it or is refused,
	// and of the handler's errors. It defaults to slog.Default.
	Logger *slog.Logger
}

// Handler holds a program's replicas. Calls for one partition come one at a time,
// and calls for different ones concurrently.
//
// A call that returns an error is made again after a growing pause, unless another
// is due by then. Meanwhile the replica is failing, with the error's text as its
// public reason. A call's context ends when it returns, or when its work is no
// longer wanted.
type Handler interface {
	// Add returns once the replica is ready in its role. After an error nothing of
	// it may be left, since no Drop follows.
	Add(ctx context.Context, r Replica) error
	// ChangeRole returns once the replica has taken a new role or epoch. The pool
	// may then give the old role to another, so all work in it must have ended.
	// A new number of partitions comes with a new epoch.
	ChangeRole(ctx context.Context, r Replica) error
	// Drop returns once the replica has stopped. It is given no role. A replica that fell
	// behind while its host was lost is dropped and added again, so that it catches up.
	Drop(ctx context.Context, r Replica) error
}

// Replica is what a Handler is told.
type Replica struct {
	// ID names this replica on this host for good.
	ID                    string
	Service               string
	Partition, Partitions int
	Resources             api.Resources
	Role                  string
	// Epoch rises with each role that the pool gives out, so storage can refuse a
	// former leader by it. It is zero in the lower role of a leader that is out of touch.
	Epoch uint64
	// Lease is set in a top role, and only then.
	Lease *Lease
}

// Join makes this program a host of the pool, and gives handler the replicas that
// are placed on it. It waits for as long as it takes for a server and a worker to
// appear, and for an earlier host with the same ID to go.
//
// When ctx ends, Join hands its top roles over, drops its replicas and returns nil,
// or an error if the handler has not dropped them within DropTimeout.
func Join(ctx context.Context, cfg JoinConfig, handler Handler) error {
	login, err := resolve(cfg.Server, cfg.Access, cfg.Options)
	if err != nil {
		return err
	}
	cfg.Host.ID = cmp.Or(cfg.Host.ID, login.Grant.Name)
	cfg.Pool = cmp.Or(cfg.Pool, login.Grant.Pool())
	cfg, err = cfg.withDefaults(handler)
	if err != nil {
		return err
	}
	if err := login.Grant.Check(bus.AsHost(cfg.Host.ID), cfg.Pool); err != nil {
		return err
	}
	conn, err := login.Connect(bus.AsHost(cfg.Host.ID))
	if err != nil {
		return err
	}
	defer conn.Close()

	cfg.Host.Features = []string{protocol.FeatureRecheck}
	// The handler's calls go on after ctx has ended, since leaving the pool needs some.
	calling, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	m := &member{
		handler: handler,
		log:     cfg.Logger,
		tracer:  cfg.TracerProvider.Tracer(tracectx.Scope),
		base:    calling,
		// Replicas end with the program, so each run is a new instance with nothing stored.
		reconciler: reconcile.New(cfg.Host, rand.Text(), reconcile.State{}),
		cancels:    map[string]context.CancelFunc{},
		leases:     map[string]*Lease{},
		news:       make(chan struct{}, 1),
	}
	m.reconciler.Replicas.Begin(uptime.Now(), replica.Config{Seed: rand.Text(), Calls: true})
	m.link, err = link.Open(link.Config{
		Conn: conn, Pool: bus.Pool(cfg.Pool), Host: cfg.Host.ID, Reconciler: m.reconciler, Log: cfg.Logger, Enforce: m.enforce,
	})
	if err != nil {
		return err
	}
	defer m.link.Close()
	defer func() { m.term.end() }()

	err = m.loop(ctx, m.link.Closed)
	if ctx.Err() == nil {
		err = cmp.Or(bus.Explain(conn.LastError()), m.link.Err())
	}
	return errors.Join(err, m.leave(cfg.DropTimeout))
}

func (c JoinConfig) withDefaults(handler Handler) (JoinConfig, error) {
	c.Pool = cmp.Or(c.Pool, api.DefaultPool)
	c.DropTimeout = cmp.Or(c.DropTimeout, DefaultDropTimeout)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	faults := []error{api.CheckPool(c.Pool)}
	if err := c.Host.Validate(); err != nil {
		faults = append(faults, fmt.Errorf("describe the host: %w", err))
	}
	if len(c.Host.Serves) == 0 {
		faults = append(faults, errors.New("the host serves nothing: name at least one service in Host.Serves"))
	}
	if c.DropTimeout < 0 {
		faults = append(faults, errors.New("DropTimeout must not be negative"))
	}
	if handler == nil {
		faults = append(faults, errors.New("the handler is nil"))
	}
	return c, errors.Join(faults...)
}
