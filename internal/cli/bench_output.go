package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/bench"
	"github.com/billet-sched/billet/internal/text/sizeflag"
)

const maxBenchOutput = 64 << 30

func newBenchOutput(a *app) *cobra.Command {
	var opts bench.Options
	var sizeText string
	cmd := &cobra.Command{
		Use:   "output",
		Short: `Time a task's output through "billet run"`,
		Long: `Start a NATS server, a worker and a real agent. Time NATS's requests and replies of
512 KiB, and then a "billet run" whose task prints as many random bytes, from the
start of its process to its exit. The command fails unless exactly those bytes arrive.
The agent stores up to 1 GiB of them under --data-dir.`,
		Example: `  billet bench output --size 64Mi`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			size, err := sizeflag.Parse(sizeText)
			if err != nil || size < 1<<20 || size > maxBenchOutput {
				return usage(fmt.Errorf("--size %s: use 1Mi to 64Gi", sizeText))
			}
			self, err := os.Executable()
			if err != nil {
				return err
			}
			result, err := bench.CopyOutput(cmd.Context(), self, int64(size), opts)
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.JSON(result)
			}
			const mib = 1 << 20
			a.stdout.Linef("%.0f MiB of output per second, which is %.2f of NATS's %.0f",
				result.Rate/mib, result.Ratio, result.NATSRate/mib)
			a.stdout.Linef("%d MiB in %.2f s; verified", result.Bytes/mib, result.Seconds)
			a.stdout.Linef("memory at the peak: %d MiB for billet run, %d MiB for NATS and the worker, %d MiB for the agent and this command",
				result.Client.PeakRSS/mib, result.Scheduler.PeakRSS/mib, result.Load.PeakRSS/mib)
			return nil
		},
	}
	cmd.Flags().StringVar(&sizeText, "size", "1Gi", "`size` of the output")
	return a.workload(cmd, &opts)
}
