package cli

import (
	"cmp"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/bench"
)

const maxRounds = 1000

func newBenchSeparation(a *app) *cobra.Command {
	var opts bench.Options
	var tasks, atOnce, rounds int
	cmd := &cobra.Command{
		Use:   "separation",
		Short: "Measure what sandboxes cost short tasks",
		Long: `Run "bench tasks" twice in each round: with sandboxes, and as with --trusted-users.
The two take turns to go first. The result is the median of the rounds' ratios.
The command fails unless every task starts once and succeeds, and only the
first of the two has sandboxes.`,
		Example: `  billet bench separation --rounds 9`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := cmp.Or(flagWithin("tasks", tasks, 1, maxRealTasks), flagWithin("at-once", atOnce, 1, maxAtOnce),
				flagWithin("rounds", rounds, 1, maxRounds))
			if err != nil {
				return err
			}
			result, err := bench.RunSeparation(cmd.Context(), tasks, atOnce, rounds, opts)
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.JSON(result)
			}
			a.stdout.Linef("%.2f times as many tasks per second with sandboxes as without", result.Ratio)
			a.stdout.Linef("%.0f to %.0f with, and %.0f to %.0f without, %s; verified", slices.Min(result.Separated),
				slices.Max(result.Separated), slices.Min(result.Trusted), slices.Max(result.Trusted), withCgroups(result.Cgroups))
			return nil
		},
	}
	addTaskCountFlags(cmd, &tasks, &atOnce)
	cmd.Flags().IntVar(&rounds, "rounds", 5, "`number` of rounds")
	return a.workload(cmd, &opts)
}

func newBenchImage(a *app) *cobra.Command {
	var opts bench.Options
	var runs int
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Time a task in a cached image, against runc",
		Long: `Start a NATS server, a worker, a real agent and a registry on loopback, and build an
image that holds this machine's "true". After one run has pulled it, time three
whole processes in turn: "billet run --image", "runc run" on the same files, and
a plain "billet run". The result is the first's median over the sum of the others'.
The command fails unless every task starts once and succeeds.`,
		Example: `  billet bench image --runs 21`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := flagWithin("runs", runs, 1, maxRuns); err != nil {
				return err
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			result, err := bench.TimeImageRuns(cmd.Context(), self, runs, opts)
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.JSON(result)
			}
			a.stdout.Linef("%.2f times as long in a cached image as runc run and a plain billet run together", result.Ratio)
			a.stdout.Linef("%.1f ms, against %.1f and %.1f ms, at the median of %d runs; verified",
				result.Image, result.Runc, result.Plain, result.Runs)
			return nil
		},
	}
	cmd.Flags().IntVar(&runs, "runs", 51, "`number` of runs of each")
	return a.workload(cmd, &opts)
}
