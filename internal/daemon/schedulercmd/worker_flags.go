package schedulercmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/scheduler"
	"github.com/billet-sched/billet/pkg/api"
)

// workerFlags say what the worker does, whichever server it uses.
type workerFlags struct {
	cfg   scheduler.Config
	pools []string
}

func (f *workerFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.pools, "pool", []string{api.DefaultPool}, "`NAME` of a pool to serve; repeat it, or use commas, for more")
	flags.IntVar(&f.cfg.Replicas, "replicas", 0,
		"how many servers hold each stream; raises those that have fewer (default: 3 on a cluster, else 1)")
	flags.StringVar((*string)(&f.cfg.Encoding), "encoding", "",
		"set the pool's events and activity to `json|msgpack` (default: as they are, at first json)")
	flags.DurationVar(&f.cfg.HostTimeout, "host-timeout", scheduler.DefaultHostTimeout, "how long a host may be silent before it is lost")
	flags.DurationVar(&f.cfg.ReserveAfter, "reserve-after", scheduler.DefaultReserveAfter,
		"how long a task waits before it reserves a host, and a retry for a host that it has not failed on")
	flags.DurationVar(&f.cfg.KeepFor, "keep-for", scheduler.DefaultKeepFor, "how long ended tasks are kept")
	flags.IntVar(&f.cfg.KeepTasks, "keep-tasks", scheduler.DefaultKeepTasks, "how many ended tasks are kept")
	flags.DurationVar(&f.cfg.BrakeFor, "brake-for", scheduler.DefaultBrakeFor, "how long work is kept on hosts that vanished together")
	flags.IntVar(&f.cfg.MaxTasks, "max-tasks", scheduler.DefaultMaxTasks,
		"how many tasks of a pool may wait or run before submissions are refused")
	registerStorage(cmd, &f.cfg.Storage)
}

func (f *workerFlags) config() scheduler.Pools {
	p := scheduler.Pools{Config: f.cfg}
	for _, name := range f.pools {
		p.Names = append(p.Names, strings.TrimSpace(name))
	}
	return p
}

func (f *workerFlags) validate() error {
	var faults []error
	// The worker reads zero as its default, which is not what a user who types 0 means.
	aboveZero := func(flag string, value int64) {
		if value == 0 {
			faults = append(faults, fmt.Errorf("--%s must be above zero", flag))
		}
	}
	aboveZero("host-timeout", int64(f.cfg.HostTimeout))
	aboveZero("reserve-after", int64(f.cfg.ReserveAfter))
	aboveZero("keep-for", int64(f.cfg.KeepFor))
	aboveZero("keep-tasks", int64(f.cfg.KeepTasks))
	aboveZero("brake-for", int64(f.cfg.BrakeFor))
	aboveZero("max-tasks", int64(f.cfg.MaxTasks))
	return errors.Join(append(faults, f.config().Validate())...)
}

// run serves until ctx ends. The caller has given cfg its connection, id, log,
// tracer and administrators.
func (f *workerFlags) run(ctx context.Context, embedded bool) error {
	p := f.config()
	p.Embedded = embedded
	return scheduler.RunPools(ctx, p)
}
