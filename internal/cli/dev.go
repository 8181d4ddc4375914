package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/agent"
	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/daemon/httpd"
	"github.com/billet-sched/billet/internal/text/sizeflag"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
	"github.com/billet-sched/billet/pkg/bus/embedded"
	"github.com/billet-sched/billet/pkg/client"
)

const (
	// devHost is fixed, so that a data directory outlives a change of hostname.
	devHost  = "local"
	freePort = "127.0.0.1:0"
	devHTTP  = "127.0.0.1:4280"
)

type devFlags struct {
	listen, dataDir        string
	capacity, labels, tags []string
	insecure, trustedUsers bool
	allowMounts            []string
	http                   httpd.Config
}

func newDev(a *app) *cobra.Command {
	var f devFlags
	cmd := &cobra.Command{
		Use:   "dev [FILE]",
		Short: "Run a whole pool on this machine",
		Long: `Run NATS, a worker and an agent in one process.

With FILE, submit it, show it run, and exit 0 only if every task succeeded.
Without, or if FILE has services, stay up for other commands to use, and serve
the dashboard. Tasks and replicas are stopped on exit.

Only you and root can use the pool and its dashboard.`,
		Example: `  billet dev examples/tour.yaml
  billet dev --capacity cpu=8,gpu=2 --label gpu_model=T4
  billet dev examples/tour.yaml --http 127.0.0.1:4280`,
		Args: cmdline.Takes("", 0, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.dev(cmd.Context(), f, args) },
	}
	set := cmd.Flags()
	set.StringVar(&f.listen, "listen", "",
		"`HOST:PORT` for NATS (default "+embedded.DefaultListen+", or a free port for a FILE without services)")
	set.BoolVar(&f.insecure, "insecure", false,
		"let in every local user, and allow a --listen address beyond loopback; anyone who connects can run commands as you")
	set.BoolVar(&f.trustedUsers, "trusted-users", false, "do not keep the tasks and replicas of different owners apart")
	set.StringArrayVar(&f.allowMounts, "allow-mount", nil, "a path that containers may mount, as `PATH[:ro]`; repeat for more")
	set.StringVar(&f.dataDir, "data-dir", "", "`directory` to keep the pool in (default a temporary one, removed on exit)")
	set.StringArrayVar(&f.capacity, "capacity", nil, "`resources` to offer, such as cpu=4,memory=8Gi,gpu=2 (default detected)")
	set.StringArrayVar(&f.labels, "label", nil, "a label for the host, as `NAME=VALUE`; repeat for more")
	set.StringSliceVar(&f.tags, "tag", nil, "a `tag` for the host; repeat for more")
	f.http.Flags(set, "the dashboard, /metrics, /healthz and /readyz "+
		"(default "+devHTTP+", a free port with --listen, or none for a FILE without services)")
	return cmd
}

func (f devFlags) host() (api.Host, error) {
	// A desktop's memory is often nearly full, and there is no other host to turn to.
	host := api.Host{ID: devHost, Tags: f.tags, MemoryThreshold: 100}
	var faults flagFaults
	var err error
	host.Capacity, err = sizeflag.ParseCapacity(f.capacity)
	faults.check("capacity", err)
	host.Labels, err = agent.ParseLabels(f.labels)
	faults.check("label", err)
	faults.checkFields(host.Validate())
	return host, errors.Join(faults...)
}

// site binds the dashboard's address, and returns nil if there is to be none.
func (f devFlags) site(staysUp bool) (*httpd.Server, error) {
	if staysUp && f.http.Address == "" {
		// With --listen this may be a second pool, and the first has the default port.
		f.http.Address = devHTTP
		if f.listen != "" {
			f.http.Address = freePort
		}
	}
	f.http.Insecure = f.insecure
	site, err := httpd.Listen(f.http)
	if _, unbound := errors.AsType[*net.OpError](err); unbound {
		return nil, fmt.Errorf("%w\nchoose another address for the dashboard with --http; if a pool is running already, give --listen too",
			err)
	} else if err != nil {
		return nil, usage(err)
	}
	return site, nil
}

func (a *app) dev(ctx context.Context, f devFlags, args []string) error {
	if a.access.Server != "" {
		return usage(errors.New("--server: dev starts a server of its own; choose its address with --listen"))
	}
	if a.access != (bus.Access{}) {
		return usage(errors.New("dev has no authentication or TLS: for those, see billet setup"))
	}
	host, err := f.host()
	if err != nil {
		return usage(err)
	}
	var doc api.Document
	if len(args) > 0 {
		doc, err = a.readDocument(ctx, args[0], api.ForSubmit)
		if err != nil {
			return err
		}
	}
	staysUp := len(args) == 0 || len(doc.Services) > 0
	pool := localPool{listen: cmp.Or(f.listen, freePort), dataDir: f.dataDir, host: host, insecure: f.insecure}
	pool.trustedUsers = f.trustedUsers
	pool.diskWithoutUnit = sizeflag.DiskWithoutUnit(f.capacity)
	pool.allowMounts, err = agent.ParseAllowedMounts(f.allowMounts)
	if err != nil {
		return usage(fmt.Errorf("--allow-mount: %w", err))
	}
	if staysUp {
		pool.listen = cmp.Or(f.listen, embedded.DefaultListen)
	}
	pool.site, err = f.site(staysUp)
	if err != nil {
		return err
	}
	defer pool.site.Close()
	return pool.run(ctx, a, func(ctx context.Context, c *client.Client, host api.HostStatus) error {
		switch {
		case len(args) == 0:
			if err := a.printUsageHints(pool, host, "run -- echo hello", "tasks"); err != nil {
				return err
			}
			<-ctx.Done()
			return nil
		case staysUp:
			if err := a.printUsageHints(pool, host, "services", "why "+doc.Services[0].Name); err != nil {
				return err
			}
			return a.reportServices(ctx, c, doc)
		case pool.site != nil:
			a.progressStream().Linef("Until the tasks end, the dashboard is at %s", pool.site.URL())
		}
		if f.dataDir == "" && slices.ContainsFunc(doc.Tasks, func(t api.Task) bool { return len(t.Outputs) > 0 }) {
			a.progressStream().Linef(`The tasks' outputs go when this pool does. To fetch them, run "billet dev" alone, and submit the file to it.`)
		}
		return a.reportTasks(ctx, c, host, doc)
	})
}

// printUsageHints says how to use a pool that stays up.
func (a *app) printUsageHints(pool localPool, host api.HostStatus, try, thenTry string) error {
	if a.json() {
		return a.stdout.JSONLine(map[string]string{
			"server":    a.access.Server,
			"pool":      a.pool,
			"host":      host.ID,
			"dashboard": pool.site.URL(),
		})
	}
	billet := "billet"
	if usual, _ := (bus.Access{}).Resolve(); a.access.Server != nats.DefaultURL || usual.Server != nats.DefaultURL {
		billet += " --server " + a.access.Server
	}
	if a.pool != api.DefaultPool {
		billet += " --pool " + a.pool
	}
	kept := "Nothing is kept; for that, give --data-dir."
	if pool.dataDir != "" {
		kept = "The pool is kept in " + pool.dataDir + "."
	}
	for _, line := range []string{
		fmt.Sprintf("Pool %s is up at %s. %s", a.pool, a.access.Server, describeHost(host)),
		"Its dashboard is at " + pool.site.URL(),
		"",
		"In another terminal, try:",
		"  " + billet + " " + try,
		"  " + billet + " " + thenTry,
		"  " + billet + " watch events",
		"",
		"Ctrl-C stops the pool and all that runs in it. " + kept,
	} {
		a.stdout.Linef("%s", line)
	}
	return nil
}

func describeHost(host api.HostStatus) string {
	var offers []string
	for _, name := range resourceColumns([]api.HostStatus{host}) {
		offers = append(offers, name+"="+amount(name, host.Capacity[name]))
	}
	return fmt.Sprintf("Its host, %s, offers %s.", host.ID, strings.Join(offers, ","))
}
