package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/bench"
)

func newBenchScale(a *app) *cobra.Command {
	scale := bench.Scale{Options: bench.Options{Batch: bench.DefaultBatch}}
	cmd := &cobra.Command{
		Use:   "scale",
		Short: "Fill a large pool, and time a takeover and a cold start",
		Long: `Start a NATS server and two workers, simulate hosts that send heartbeats, and submit
tasks of which half run and half wait. Then kill the writer, and later its successor,
and time the next placement. The command fails if a host is lost, or if the last
worker's books differ from the events. The defaults need about 6 GiB of memory.`,
		Example: `  billet bench scale --hosts 1000 --tasks 100000`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if scale.Hosts < 1 || scale.Tasks < 1 || scale.Hold <= 0 {
				return usage(errors.New("--hosts, --tasks and --hold must be above zero"))
			}
			r, err := bench.RunScale(cmd.Context(), scale)
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.JSON(r)
			}
			a.stdout.Linef("%d hosts, %d tasks running and %d waiting, loaded in %.0f s; no host lost; verified",
				r.Hosts, r.Running, r.Waiting, r.Load)
			a.stdout.Linef("takeover %.1f s, cold start %.1f s; at rest, servers and workers use %.2f of a core",
				r.Takeover, r.ColdStart, r.Idle)
			a.stdout.Linef("peak MiB: writer %d (%d live), follower %d, cold worker %d, servers %d",
				r.Writer.PeakRSS>>20, r.Writer.Heap>>20, r.Follower.PeakRSS>>20, r.Cold.PeakRSS>>20, r.Servers.PeakRSS>>20)
			return nil
		},
	}
	cmd.Flags().IntVar(&scale.Hosts, "hosts", 10_000, "`number` of hosts")
	cmd.Flags().IntVar(&scale.Tasks, "tasks", 1_000_000, "`number` of tasks")
	cmd.Flags().DurationVar(&scale.Hold, "hold", 45*time.Second, "`time` for which the full pool is watched under each writer")
	return a.workload(cmd, &scale.Options)
}
