// Package agentcmd owns the runtime-agent program's flags and wiring.
package agentcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/daemon"
	"github.com/billet-sched/billet/internal/daemon/httpd"
	"github.com/billet-sched/billet/internal/telemetry"
	"github.com/billet-sched/billet/pkg/bus"
)

type options struct {
	flags
	access     bus.Access
	secureOnly bool

	// check sets these.
	login bus.Login
	cfg   agent.Config
}

// New returns the program's command. The program must have called supervisor.Main first.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "runtime-agent",
		Short: "Offer this machine to a Billet pool and run its tasks",
		Long: `Offer this machine to a Billet pool and run the tasks and service replicas that
it places here.

The agent detects whatever --capacity leaves out, and waits for a server and a
worker to appear. When it stops, it gives up its replicas' top roles and leaves
everything running; started again on the same data directory, it adopts them.`,
		Example: `  runtime-agent --server nats://head:4222
  runtime-agent --creds gpu-1.creds
  runtime-agent --id gpu-1 --capacity cpu=30,memory=200Gi --zone eu-1 --label rack=r7 --tag ssd
  runtime-agent --config /etc/billet/agent.yaml`,
	}
	set := cmd.Flags()
	o.register(cmd)
	o.access.Flags(set)
	set.BoolVar(&o.secureOnly, "require-credentials", false, "refuse to start without credentials")
	return daemon.Command(cmd, daemon.Program{
		Prefix: "BILLET_AGENT_",
		Pairs:  []string{"capacity", "label"},
		Check: func(secretFile string) error {
			err := o.check(set.Changed("pool"), secretFile)
			o.cfg.ConfigFile = daemon.ConfigFile(cmd)
			return err
		},
		Run: o.run,
	})
}

func (o *options) check(poolNamed bool, secretFile string) error {
	loginErr := o.logIn()
	grant := o.login.Grant
	o.host.ID = cmp.Or(o.host.ID, grant.Name)
	if !poolNamed {
		o.pool = cmp.Or(grant.Pool(), o.pool)
	}
	var err error
	o.cfg, err = o.config()
	// The token is often the scheduler's too, which shows every task's output.
	secrets := slices.Concat(o.login.Secrets, []string{secretFile, o.http.TokenFile})
	secrets = append(secrets, o.cfg.RegistryAuth)
	o.cfg.SecretFiles = slices.DeleteFunc(secrets, func(path string) bool { return path == "" })
	o.cfg.TrustedFiles = []string{o.access.CA, o.access.Cert}
	return errors.Join(loginErr, err, grant.Check(bus.AsHost(o.cfg.Host.ID), o.cfg.Pool), o.http.Check())
}

func (o *options) logIn() (err error) {
	const remedy = "billet setup makes a file for each host, as hosts/ID.creds"
	o.login, err = o.access.Resolve()
	missing, _ := errors.AsType[*fs.PathError](err)
	switch {
	case missing != nil && missing.Path == o.access.Creds && errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("--creds: there is no file %s; %s", missing.Path, remedy)
	case err != nil:
		return err
	case o.secureOnly && o.login.Anonymous:
		return errors.New("--require-credentials: give --creds; " + remedy)
	case o.login.Grant.Role == bus.WorkerRole:
		return errors.New("the credentials are a worker's, which a task could use to take over the pool: " +
			"make a host's with billet setup add")
	case o.runAsSubmitter && o.login.Grant.Role != bus.HostRole:
		// Only the permissions that billet setup writes are known to keep each client to its own name.
		return errors.New("--run-as-submitter: give --creds of a secured pool, or anyone could submit under any name; " + remedy)
	}
	return nil
}

func (o *options) run(ctx context.Context) error {
	cfg := o.cfg
	tracer, flush, err := telemetry.NewTracer(ctx, "billet-agent", cfg.Log)
	if err != nil {
		return err
	}
	defer flush()
	cfg.Health = new(agent.Health)
	site, err := serveHTTP(o.http, cfg)
	if err != nil {
		return err
	}
	defer site.Close()
	conn, err := o.login.Connect(bus.AsHost(cfg.Host.ID), daemon.LogUntrustedServer(cfg.Log))
	if err != nil {
		return err
	}
	defer conn.Close()
	cfg.Conn = conn
	cfg.Tracer = tracer
	cfg.OnStart = daemon.Started
	err = agent.Run(ctx, cfg)
	refusals := []error{agent.ErrUser, agent.ErrSubmitter, agent.ErrRuntime, agent.ErrSeparation}
	if slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }) {
		return daemon.BadSettings(err)
	}
	if err != nil && conn.IsClosed() {
		return cmp.Or(bus.Explain(conn.LastError()), err)
	}
	return err
}

func serveHTTP(where httpd.Config, cfg agent.Config) (*httpd.Server, error) {
	meter, metrics, err := telemetry.NewMeter()
	if err != nil {
		return nil, err
	}
	if err := cfg.Health.Observe(meter); err != nil {
		return nil, err
	}
	site, err := httpd.Listen(where)
	if site != nil {
		site.Serve(httpd.Routes{Metrics: metrics, Ready: cfg.Health.Ready})
		cfg.Log.Info().Str("url", site.URL()+"metrics").Msg("serving metrics")
	}
	return site, err
}
