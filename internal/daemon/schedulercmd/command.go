// Package schedulercmd owns the scheduler program's flags and wiring.
package schedulercmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/billet-sched/billet/internal/daemon"
	"github.com/billet-sched/billet/internal/daemon/httpd"
	"github.com/billet-sched/billet/internal/dashboard"
	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/internal/setup"
	"github.com/billet-sched/billet/internal/telemetry"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
)

type options struct {
	logLevel       string
	access         bus.Access
	administrators []string
	embed          bool
	nats           embedded.Config
	worker         workerFlags
	http           httpd.Config
	secureOnly     bool

	// check sets these. An embedded server has a login only once it runs.
	log   zerolog.Logger
	login bus.Login
}

// New returns the program's command.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "scheduler",
		Short: "Place a pool's work, or stand by to take over",
		Long: `Place a pool's work, or stand by to take over from the worker that does.

With --embedded the program is also the pool's NATS server, and keeps the pool in
--data-dir. Without, it keeps nothing itself, and waits for a server to appear.`,
		Example: `  scheduler --embedded --data-dir ./pool
  scheduler --embedded --data-dir ./pool --setup ./secure/servers/n1
  scheduler --creds worker.creds --http 127.0.0.1:4280
  scheduler --config /etc/billet/scheduler.yaml`,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&o.embed, "embedded", false, "run a NATS server in this process")
	flags.StringVar(&o.nats.Listen, "listen", "", "`HOST:PORT` of the embedded server (default "+embedded.DefaultListen+")")
	flags.StringVar(&o.nats.DataDir, "data-dir", "", "`DIR` where the embedded server stores the pool")
	flags.StringVar(&o.nats.Setup, "setup", "", "the embedded server's `DIR` from billet setup, for TLS, credentials and its cluster")
	flags.BoolVar(&o.nats.Insecure, "insecure", false,
		"without --setup, let in every local user, not only this one and root, and allow addresses beyond loopback")
	flags.StringVar(&o.nats.Cluster.Name, "server-name", "", "`NAME` of the embedded server in its cluster, different for each member")
	flags.StringVar(&o.nats.Cluster.Listen, "cluster-listen", "",
		"`HOST:PORT` where the embedded server meets its peers (default "+embedded.DefaultClusterListen+")")
	flags.StringSliceVar(&o.nats.Cluster.Routes, "routes", nil, "`HOST:PORT,...` of the other members' --cluster-listen")
	o.worker.register(cmd)
	flags.StringSliceVar(&o.administrators, "administrator", nil,
		"`NAME` of a client who may change settings, drain, and act on anyone's tasks; repeat it for more")
	o.http.Flags(flags, "the dashboard, /metrics, /healthz and /readyz")
	o.access.Flags(flags)
	flags.BoolVar(&o.secureOnly, "require-credentials", false, "refuse to start without --setup, or credentials for another server")
	flags.StringVar(&o.logLevel, "log-level", "info", "least `level` to log: debug, info, warn or error")
	return daemon.Command(cmd, daemon.Program{
		Prefix: "BILLET_SCHEDULER_",
		Check:  func(string) error { return o.check() },
		Run:    func(ctx context.Context) error { return o.run(ctx, flags) },
	})
}

func (o *options) check() (err error) {
	o.log, err = telemetry.NewLogger(os.Stderr, o.logLevel)
	return errors.Join(err, o.validate(), o.checkCredentials(), o.http.Check())
}

func (o *options) checkCredentials() (err error) {
	switch {
	case !o.embed:
		o.login, err = o.access.Resolve()
		if err == nil && o.secureOnly && o.login.Anonymous {
			err = errors.New("--require-credentials: give --embedded and --setup, or a worker's credentials with --creds; billet setup makes both")
		}
	case o.nats.Setup != "":
		_, err = setup.OpenMember(o.nats.Setup, o.nats.Cluster.Name)
		if err != nil {
			err = fmt.Errorf("--setup: %w", err)
		}
	case o.secureOnly:
		err = errors.New("--require-credentials: give --setup a server's directory from billet setup")
	}
	return err
}

func (o *options) validate() error {
	var err error
	cluster := o.nats.Cluster
	member := cluster.Name != "" || cluster.Listen != "" || len(cluster.Routes) > 0
	switch {
	case o.embed && o.access.Server != "":
		err = errors.New("use either --server or --embedded")
	case o.embed && o.access != bus.Access{}:
		err = errors.New("credentials and TLS flags are for connecting to another server: secure an embedded one with --setup")
	case !o.embed && (o.nats.Setup != "" || o.nats.Insecure):
		err = errors.New("--setup and --insecure need --embedded; for another server, give a worker's credentials with --creds")
	case o.embed && o.nats.DataDir == "":
		err = errors.New("--embedded needs --data-dir, the directory that will hold the pool")
	case !o.embed && (o.nats.DataDir != "" || o.nats.Listen != ""):
		err = errors.New("--listen and --data-dir need --embedded")
	case !o.embed && member:
		err = errors.New("--server-name, --cluster-listen and --routes need --embedded")
	case member && o.nats.Setup == "" && (cluster.Name == "" || len(cluster.Routes) == 0):
		err = errors.New("a member of a cluster needs both --server-name and --routes")
	}
	for _, name := range o.administrators {
		if fault := api.CheckClient(name); fault != nil {
			err = errors.Join(err, fmt.Errorf("--administrator: %w", fault))
		}
	}
	return errors.Join(err, o.worker.validate())
}

func (o *options) run(ctx context.Context, flags *pflag.FlagSet) error {
	log := o.log
	tracer, flush, err := telemetry.NewTracer(ctx, "billet-scheduler", log)
	if err != nil {
		return err
	}
	defer flush()
	meter, metrics, err := telemetry.NewMeter()
	if err != nil {
		return err
	}
	o.http.Insecure = o.nats.Insecure && o.nats.Setup == ""
	site, err := httpd.Listen(o.http)
	if err != nil {
		return err
	}
	defer site.Close()
	cfg := &o.worker.cfg
	cfg.ID = scheduler.NewID()
	cfg.Log = log
	cfg.Tracer = tracer
	cfg.Meter = meter
	cfg.Health = new(scheduler.Health)
	// A server can take minutes to recover its store, and must not be taken for dead meanwhile.
	site.Serve(httpd.Routes{Metrics: metrics, Ready: cfg.Health.Ready})
	login, stop, err := o.server(log)
	if err != nil {
		return err
	}
	defer stop()
	if err := login.Grant.Check(bus.AsWorker(cfg.ID), ""); err != nil {
		return daemon.BadSettings(err)
	}
	if pools := login.Grant.Pools; len(pools) > 0 && !flags.Changed("pool") {
		if err := flags.Set("pool", strings.Join(pools, ",")); err != nil {
			return err
		}
	}
	cfg.Administrators = slices.Concat(login.Grant.Administrators, o.administrators)
	if !login.Anonymous && len(cfg.Administrators) == 0 {
		log.Warn().Msg("there is no --administrator: unless a pool's settings name one, every client may change them and act on anyone's tasks")
	}
	if err := daemon.Started(); err != nil {
		return err
	}
	cfg.Conn, err = login.Connect(bus.AsWorker(cfg.ID), daemon.LogUntrustedServer(cfg.Log))
	if err != nil {
		return err
	}
	defer cfg.Conn.Close()
	if !o.embed && login.Anonymous && cfg.Conn.IsConnected() && !cfg.Conn.AuthRequired() {
		log.Warn().Msg("the NATS server has no authentication: anyone who reaches it can run commands on the pool's hosts; see billet setup")
	}
	if site != nil {
		pages := dashboard.New(dashboard.Config{Login: login, Pools: o.worker.config().Names, HasToken: site.HasToken(), Log: log})
		defer pages.Close()
		site.AddPages(pages)
		log.Info().Str("url", site.URL()).Msg("serving the dashboard and metrics")
	}
	err = o.worker.run(ctx, o.embed)
	if err != nil && cfg.Conn.IsClosed() {
		return cmp.Or(bus.Explain(cfg.Conn.LastError()), err)
	}
	return err
}

// server starts the embedded server if there is to be one, and says how to reach whichever is used.
func (o *options) server(log zerolog.Logger) (login bus.Login, stop func(), err error) {
	if !o.embed {
		return o.login, func() {}, nil
	}
	o.nats.Log = log
	server, err := embedded.Start(o.nats)
	if errors.Is(err, embedded.ErrExposed) {
		err = daemon.BadSettings(fmt.Errorf("%w\nsecure it with billet setup and --setup, or accept that with --insecure", err))
	}
	if err != nil {
		return bus.Login{}, nil, err
	}
	login, err = server.Login()
	if err != nil {
		server.Stop()
		return bus.Login{}, nil, err
	}
	o.worker.cfg.Storage.DiskFull = server.DiskFull
	level := zerolog.InfoLevel
	how := "with TLS and credentials"
	if who := server.Warning(); who != "" {
		how = "without authentication: " + who + "; see billet setup"
		if o.nats.Insecure {
			level = zerolog.WarnLevel
		}
	}
	log.WithLevel(level).Str("url", server.URL()).Msg("NATS is listening " + how)
	return login, server.Stop, nil
}
