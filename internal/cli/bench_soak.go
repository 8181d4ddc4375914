package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/bench"
)

func newBenchSoak(a *app) *cobra.Command {
	soak := bench.Soak{Options: bench.Options{Batch: bench.DefaultBatch}}
	cmd := &cobra.Command{
		Use:   "soak",
		Short: "Run many tasks, and show memory and disk on the way",
		Long: `Start a NATS server and a worker, simulate 100 hosts on which every task ends at
once, and submit tasks at a steady rate. Memory is that of the server and the
worker. The events stream keeps 128 MiB; the other settings are the defaults.
"restart" is how long a new worker takes to read the pool. The command fails
unless every task starts once and succeeds.`,
		Example: `  billet bench soak --tasks 100000 --rate 2000`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if soak.Tasks < 1 || soak.Tasks > 1e9 || soak.PerSecond < 1 {
				return usage(errors.New("use 1 to 1000000000 for --tasks, and 1 or more for --rate"))
			}
			const row = "%10v %8v %9v %9v %9v %8v"
			if !a.json() {
				a.stdout.Linef(row, "ENDED", "SECONDS", "HEAP MiB", "RSS MiB", "DISK MiB", "RESTART")
			}
			return bench.RunSoak(cmd.Context(), soak, func(s bench.Sample) {
				restart := "-"
				if s.Restart > 0 {
					restart = fmt.Sprintf("%.2f s", s.Restart)
				}
				if a.json() {
					_ = a.stdout.JSONLine(s) // A failed write ends the command by itself.
				} else {
					a.stdout.Linef(row, s.Ended, int(s.Seconds), s.Heap>>20, s.RSS>>20, s.Disk>>20, restart)
				}
			})
		},
	}
	cmd.Flags().IntVar(&soak.Tasks, "tasks", 1_000_000, "`number` of tasks")
	cmd.Flags().IntVar(&soak.PerSecond, "rate", 3000, "most `tasks` a second")
	return a.workload(cmd, &soak.Options)
}
