package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/bench"
	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/scheduler/streams"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

func newBench(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure Billet on this machine",
		Example: `  billet bench run
  billet bench placement examples/plan.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newBenchPlacement(a), newBenchLatency(a), newBenchTasks(a), newBenchRun(a), newBenchOutput(a),
		newBenchFiles(a), newBenchSelection(a), newBenchRebalance(a), newBenchScale(a), newBenchSoak(a),
		newBenchSeparation(a), newBenchImage(a))
	return cmd
}

func newBenchPlacement(a *app) *cobra.Command {
	var opts bench.Options
	cmd := &cobra.Command{
		Use:   "placement FILE",
		Short: "Time a document's tasks onto its hosts",
		Long: `Start a NATS server and a worker, simulate the document's hosts, and submit its
tasks in order. The time runs from the first submission to the last "assigned"
event at a JetStream subscriber. Nothing runs and no task ends. The document's
"settings" apply, and the tasks' owner is "bench". The command fails if a host or
device is overbooked, or if a task waits that fits somewhere. An array is submitted
as its tasks. Gangs and the settings' queues are refused.`,
		Example: `  billet bench placement examples/plan.yaml
  billet bench placement trace.json --replicas 3 -o json`,
		Args: cmdline.Takes("FILE", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if opts.Batch < 1 {
				return usage(fmt.Errorf("--batch %d: use 1 or more", opts.Batch))
			}
			doc, err := a.readDocument(cmd.Context(), args[0], api.ForPlan)
			if err != nil {
				return err
			}
			result, err := bench.RunPlacement(cmd.Context(), doc, opts)
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.JSON(result)
			}
			a.stdout.Linef("%.0f tasks placed per second", result.PerSecond)
			a.stdout.Linef("%d placed on %d hosts in %.3f s, %d left waiting; verified",
				result.Placed, result.Hosts, result.Seconds, result.Waiting)
			if opts.Starts {
				a.stdout.Linef("the last start was recorded after %.3f s", result.StartedSeconds)
			}
			if result.RawPerSecond > 0 {
				a.stdout.Linef("%.0f raw acknowledged publishes per second, of which placement reached %.0f%%",
					result.RawPerSecond, 100*result.PerSecond/result.RawPerSecond)
			}
			a.printCost(result.Cost, opts)
			return nil
		},
	}
	cmd.Flags().IntVar(&opts.Batch, "batch", bench.DefaultBatch, "`number` of tasks in one message; with 1, raw publishes are timed too")
	cmd.Flags().BoolVar(&opts.Starts, "starts", false, "have the agents report each start")
	return a.workload(cmd, &opts)
}

func newBenchLatency(a *app) *cobra.Command {
	var l bench.Latency
	cmd := &cobra.Command{
		Use:   "latency [FILE]",
		Short: "Time single tasks from submission to assignment",
		Long: `Start a NATS server and a worker, and submit single tasks at a steady rate with
the Go client. Each is timed from the call to its "assigned" event at a JetStream
subscriber. FILE gives the hosts, the settings and the first tasks, as it does for
"bench placement"; without it, there are 100 hosts and each task takes a core.
Agents are simulated and report each start. The result is verified.`,
		Example: `  billet bench latency --tasks 500 --rate 100`,
		Args:    cmdline.Takes("FILE", 0, 1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if l.Tasks < 1 || l.Tasks > 100_000 || l.PerSecond < 1 {
				return usage(errors.New("use 1 to 100000 for --tasks, and 1 or more for --rate"))
			}
			if len(args) > 0 {
				l.Document, err = a.readDocument(cmd.Context(), args[0], api.ForPlan)
				if err != nil {
					return err
				}
			}
			result, err := bench.RunLatency(cmd.Context(), l)
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.JSON(result)
			}
			a.stdout.Linef("p50 %.2f ms, p99 %.2f ms, slowest %.2f ms from submission to assignment", result.P50, result.P99, result.Max)
			a.stdout.Linef("%d placed on %d hosts, %d left waiting; verified", result.Placed, result.Hosts, result.Waiting)
			a.printCost(result.Cost, l.Options)
			return nil
		},
	}
	cmd.Flags().IntVar(&l.Tasks, "tasks", 1000, "most `tasks` to submit")
	cmd.Flags().IntVar(&l.PerSecond, "rate", 50, "`tasks` a second")
	return a.workload(cmd, &l.Options)
}

func (a *app) printCost(cost bench.Cost, opts bench.Options) {
	measured := "NATS and worker"
	if opts.Remote() {
		measured = "worker"
	} else if opts.Replicas > 1 {
		measured = fmt.Sprintf("%d of NATS and worker together", opts.Replicas)
	}
	a.stdout.Linef("%s: %d MiB at the peak, %.2f s of processor time; the load took %.2f s",
		measured, cost.Scheduler.PeakRSS>>20, cost.Scheduler.CPUSeconds, cost.Load.CPUSeconds)
}

// workload gives a benchmark the flags that all have, and fills opts before it runs.
func (a *app) workload(cmd *cobra.Command, opts *bench.Options) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&opts.Dir, "data-dir", "", "`directory` on the disk to measure (default the temporary directory)")
	flags.IntVar(&opts.Replicas, "replicas", 0, "`number` of servers that hold each stream (default 1, or 3 with --server on a cluster)")
	flags.StringVar(&opts.Profiles, "profiles", "", "`directory` for each process's processor and heap profiles")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		opts.Access = a.access
		opts.Log = a.log
		opts.LogLevel = a.logLevel
		opts.Progress = a.notef
		switch {
		case opts.Replicas < 0 || opts.Replicas > streams.MaxReplicas:
			return usage(fmt.Errorf("--replicas %d: use 1 to %d", opts.Replicas, streams.MaxReplicas))
		case a.poolNamed:
			return usage(errors.New("--pool: a benchmark makes a pool of its own, and removes it afterwards"))
		case !opts.Remote() && a.access != bus.Access{}:
			return usage(errors.New("credentials and TLS flags need --server or --nats-context: without them, a benchmark starts its own server"))
		}
		return nil
	}
	return cmd
}
