package cli

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/billet-sched/billet/internal/telemetry"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/client"
)

// login finds the server and the credentials, and takes from them the pool and
// the client's name if the command line gave none.
func (a *app) login() (bus.Login, error) {
	login, err := a.access.Resolve()
	a.client = cmp.Or(a.client, login.Grant.Name)
	if !a.poolNamed {
		a.pool = cmp.Or(login.Grant.Pool(), a.pool)
	}
	return login, err
}

// dial connects as the global flags say.
func (a *app) dial(ctx context.Context, cfg client.Config) (*client.Client, error) {
	if _, err := a.login(); err != nil {
		return nil, err
	}
	cfg.Access = a.access
	cfg.Pool = a.pool
	cfg.Name = a.client
	return client.Connect(ctx, cfg)
}

// userWithoutPassword reports whether --user is given alone, which makes it a token.
func (a *app) userWithoutPassword() bool {
	return a.access.User != "" && a.access.Password == "" && os.Getenv("NATS_PASSWORD") == ""
}

// checkUserFlag refuses --user if the server needs no login. In other programs' run commands
// that flag names the account to run as, and NATS would silently ignore it.
func (a *app) checkUserFlag() error {
	if !a.userWithoutPassword() {
		return nil
	}
	without := a.access
	without.User = ""
	login, err := without.Resolve()
	if err != nil {
		return nil //nolint:nilerr // The real connection reports the error.
	}
	nc, err := login.Connect(bus.AsClient(cmp.Or(a.client, login.Grant.Name, client.LoginName())))
	if err != nil {
		return nil //nolint:nilerr // The server may want the flag.
	}
	nc.Close()
	return errors.New("--user is a login for NATS, and this server needs none: " +
		"a task runs as its agent's user or --task-user, and --client names its owner; for a token, use --token")
}

// connected runs do with a client, and then flushes its traces.
func (a *app) connected(ctx context.Context, do func(*client.Client) error) error {
	tracer, flush, err := telemetry.NewTracer(ctx, "billet", a.log)
	if err != nil {
		return err
	}
	defer flush()
	c, err := a.dial(ctx, client.Config{
		TracerProvider: oneTracer{tracer: tracer},
		OnOutage:       a.noteOutage,
		InputDir:       a.inputDir,
		OnTransfer:     a.transferProgress(ctx),
	})
	if err != nil {
		return err
	}
	defer c.Close()
	return do(c)
}

// An action is the body of a command that needs a client.
type action func(ctx context.Context, c *client.Client, args []string) error

// online turns an action into a RunE that connects first.
func (a *app) online(do action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return a.connected(cmd.Context(), func(c *client.Client) error { return do(cmd.Context(), c, args) })
	}
}

func (a *app) noteOutage(cause error) {
	if cause == nil {
		a.notef("the pool answers again")
		return
	}
	a.notef("still waiting, but %v", cause)
}

// oneTracer is a provider that hands out the program's tracer.
type oneTracer struct {
	noop.TracerProvider
	tracer trace.Tracer
}

func (p oneTracer) Tracer(string, ...trace.TracerOption) trace.Tracer { return p.tracer }

// noteUserForOwner warns those who use --user as a filter, as in squeue. Here that flag
// without a password is a token, which a server without authentication ignores.
func (a *app) noteUserForOwner(cmd *cobra.Command) {
	if owner := cmd.Flag("owner"); a.userWithoutPassword() && owner != nil && !owner.Changed {
		a.notef("--user logs in to NATS and filters nothing: to list one client's %s, use --owner", cmd.Name())
	}
}
