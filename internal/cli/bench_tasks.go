package cli

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/bench"
)

const (
	maxAtOnce    = 4096
	maxRuns      = 100_000
	maxRealTasks = 100_000
)

func newBenchTasks(a *app) *cobra.Command {
	var opts bench.Options
	var tasks, atOnce int
	cmd := &cobra.Command{
		Use:   "tasks",
		Short: "Time real processes on this machine",
		Long: `Start a NATS server, a worker and a real agent, run one task to see that they are
up, and submit an array of "true". The host claims as many cores as --at-once says.
The time runs from the submission to the last "succeeded" event at a JetStream
subscriber. The command fails unless every task starts once and succeeds.`,
		Example: `  billet bench tasks --at-once 2 --tasks 1000`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := cmp.Or(flagWithin("tasks", tasks, 1, maxRealTasks), flagWithin("at-once", atOnce, 1, maxAtOnce)); err != nil {
				return err
			}
			result, err := bench.RunTasks(cmd.Context(), tasks, atOnce, opts)
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.JSON(result)
			}
			a.stdout.Linef("%.0f tasks run per second", result.PerSecond)
			a.stdout.Linef("%d of %s in %.3f s, at most %d at a time, %s; verified",
				result.Tasks, result.Command, result.Seconds, result.Peak, withCgroups(result.Cgroups))
			return nil
		},
	}
	addTaskCountFlags(cmd, &tasks, &atOnce)
	return a.workload(cmd, &opts)
}

func addTaskCountFlags(cmd *cobra.Command, tasks, atOnce *int) {
	cmd.Flags().IntVar(tasks, "tasks", 3000, "`number` of tasks")
	cmd.Flags().IntVar(atOnce, "at-once", 64, "`number` of tasks that the host has room for")
}

func newBenchRun(a *app) *cobra.Command {
	var opts bench.Options
	var runs int
	cmd := &cobra.Command{
		Use:   "run",
		Short: `Time "billet run -- true" as a whole process`,
		Long: `Start a NATS server, a worker and a real agent, run one task to see that they are
up, and time "billet run -- true" from the start of its process to its exit, one
run after another. The command fails unless every task starts once and succeeds.`,
		Example: `  billet bench run --runs 21`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flagWithin("runs", runs, 1, maxRuns); err != nil {
				return err
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			result, err := bench.TimeRuns(cmd.Context(), self, runs, opts)
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.JSON(result)
			}
			a.stdout.Linef("%.1f ms for billet run -- true, at the median", result.P50)
			a.stdout.Linef("%d runs of %.1f to %.1f ms, p90 %.1f ms, %s; verified",
				result.Runs, result.Min, result.Max, result.P90, withCgroups(result.Cgroups))
			return nil
		},
	}
	cmd.Flags().IntVar(&runs, "runs", 101, "`number` of runs")
	return a.workload(cmd, &opts)
}

func withCgroups(enforced bool) string {
	if enforced {
		return "with cgroups"
	}
	return "with requests not enforced"
}
