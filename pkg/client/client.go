// Package client is Billet's Go API: it submits documents, asks about tasks,
// services and hosts, scales, drains and rebalances, reads output, fetches files
// and follows a pool's streams.
//
// It needs only the pool's submit, control and query subjects and its own inbox,
// so it works without rights to the JetStream API. A client reads its own writes.
//
// While one worker takes over from another, nobody answers. A call therefore
// tries for about six seconds, or twenty on a cluster, before it returns
// ErrNoWorker or ErrNoServer. Once the pool has answered a client, the calls
// that wait or follow outlast any outage, and only their context ends them.
package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/transport"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// Config describes a client. Zero values are defaults.
type Config struct {
	// Server is a NATS URL, or several between commas. The default is what Access
	// finds, and then nats://127.0.0.1:4222.
	Server string
	// Access has the credentials and TLS settings. Its zero value follows the nats
	// tool's environment variables and selected context.
	Access bus.Access
	// Pool defaults to the one that the credentials are for, and then api.DefaultPool.
	Pool string
	// Name owns the tasks and services that the client submits. It defaults to
	// the one that the credentials are for, and then the login name.
	Name string
	// Options are applied to the NATS connection, after those of Access.
	Options []nats.Option
	// TracerProvider defaults to OpenTelemetry's global one.
	TracerProvider trace.TracerProvider
	// OnOutage, if set, is told the cause when a call that waits or follows has had
	// no answer for a while, and nil when answers resume. It must not block or call
	// the client.
	OnOutage func(error)
	// InputDir is the directory that the paths of inputs are relative to. The default is the current one.
	InputDir string
	// OnTransfer, if set, is told often how far the files of a call of Submit or Fetch have come.
	// It must not block or call the client.
	OnTransfer func(Transfer)
}

// Client talks to one pool. It is safe for concurrent use.
type Client struct {
	nc       *nats.Conn
	server   string
	pool     bus.Pool
	name     string
	tracer   trace.Tracer
	denials  denials
	batcher  batcher
	failover transport.Failover
	// timeout is how long a call goes on without an answer on a lone server. Other waits are multiples of it.
	timeout   time.Duration
	clustered atomic.Bool

	inputDir   string
	onTransfer func(Transfer)

	mu sync.Mutex
	// acknowledged is the position of this client's last message in the inbox.
	acknowledged protocol.Cursor
	// reflected is the furthest of those positions that a worker has been seen to reach.
	reflected protocol.Cursor
	// answered is set once a worker has answered.
	answered bool
	inOutage bool
	onOutage func(error)
}

// Connect dials the server, and returns ErrNoServer at once if there is none. It
// does not look for a worker; Ping does. The context limits only the dialling.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	login, err := resolve(cfg.Server, cfg.Access, cfg.Options)
	if err != nil {
		return nil, err
	}
	cfg.Name = cmp.Or(cfg.Name, login.Grant.Name, LoginName())
	cfg.Pool = cmp.Or(cfg.Pool, login.Grant.Pool(), api.DefaultPool)
	if err := errors.Join(api.CheckPool(cfg.Pool), api.CheckClient(cfg.Name)); err != nil {
		return nil, err
	}
	if err := login.Grant.Check(bus.AsClient(cfg.Name), cfg.Pool); err != nil {
		return nil, err
	}
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	c := &Client{
		server:   transport.Redacted(login.Server),
		pool:     bus.Pool(cfg.Pool),
		name:     cfg.Name,
		tracer:   cfg.TracerProvider.Tracer(tracectx.Scope),
		timeout:  defaultTimeout,
		onOutage: cfg.OnOutage,

		inputDir:   cfg.InputDir,
		onTransfer: cfg.OnTransfer,
	}
	c.nc, err = c.dial(ctx, login)
	if unreachable, ok := errors.AsType[*net.OpError](err); ok && bus.Explain(err) == nil {
		return nil, fmt.Errorf("%w at %s (%w): %s", ErrNoServer, c.server, unreachable.Err, startServer)
	}
	if errors.Is(err, nats.ErrNoServers) {
		return nil, c.noServer()
	}
	if err != nil {
		return nil, err
	}
	c.clustered.Store(c.nc.ConnectedClusterName() != "")
	return c, nil
}

func resolve(server string, access bus.Access, opts []nats.Option) (bus.Login, error) {
	access.Server = cmp.Or(server, access.Server)
	login, err := access.Resolve()
	login.Options = append(login.Options, opts...)
	return login, err
}

// dial puts a context around nats.Connect, which takes none.
func (c *Client) dial(ctx context.Context, login bus.Login) (*nats.Conn, error) {
	type result struct {
		nc  *nats.Conn
		err error
	}
	done := make(chan result)
	go func() {
		nc, err := login.Connect(bus.AsClient(c.name), c.denials.listen)
		select {
		case done <- result{nc, err}:
		case <-ctx.Done():
			if err == nil {
				nc.Close()
			}
		}
	}()
	select {
	case r := <-done:
		return r.nc, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// LoginName returns the name that a client acts under by default.
func LoginName() string {
	if u, err := user.Current(); err == nil && api.CheckClient(u.Username) == nil {
		return u.Username
	}
	// Containers often run under a uid that has no name.
	if name := os.Getenv("USER"); api.CheckClient(name) == nil {
		return name
	}
	return "uid-" + strconv.Itoa(os.Getuid())
}

// Name returns the name that the client acts under.
func (c *Client) Name() string { return c.name }

// Close ends the connection and every call in progress. Tasks go on running.
func (c *Client) Close() { c.nc.Close() }

// Ping returns nil if the pool has a writing worker.
func (c *Client) Ping(ctx context.Context) error {
	_, err := call(ctx, c, protocol.OpPing, &protocol.EmptyRequest{}, untilTimeout)
	return err
}
