package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/bench"
)

// These keep a generated workload within a few GiB.
const (
	maxGeneratedHosts    = 100_000
	maxGeneratedReplicas = 6_000_000
	maxDecisions         = 1_000_000
)

// sizeFlags adds the flags of a workload that compares two pools. The function that it returns checks them.
func (a *app) sizeFlags(cmd *cobra.Command, sizes *bench.Sizes) (check func() error) {
	const leastHosts, mostRuns = 2 * bench.RebalanceZones, 100
	cmd.Flags().IntVar(&sizes.Small, "small", 1000, "`number` of hosts in the small pool")
	cmd.Flags().IntVar(&sizes.Large, "large", 10_000, "`number` of hosts in the large pool")
	cmd.Flags().IntVar(&sizes.Runs, "runs", 3, "`number` of runs that each median is taken from")
	sizes.Progress = a.notef
	return func() error {
		return cmp.Or(flagWithin("small", sizes.Small, leastHosts, maxGeneratedHosts),
			flagWithin("large", sizes.Large, sizes.Small, maxGeneratedHosts), flagWithin("runs", sizes.Runs, 1, mostRuns))
	}
}

func flagWithin(flag string, n, least, most int) error {
	if n < least || n > most {
		return usage(fmt.Errorf("--%s %d: use %d to %d", flag, n, least, most))
	}
	return nil
}

func newBenchSelection(a *app) *cobra.Command {
	var sizes bench.Sizes
	var decisions int
	cmd := &cobra.Command{
		Use:   "selection",
		Short: "Compare the cost of choosing a host in two sizes of pool",
		Long: `Generate a small and a large pool, and measure the processor time that the planners
take to read a task, choose a host and book it there, or to find that it fits nowhere.
A busy pool holds three tasks for each host, and the oldest end as new ones come.
Thresholds are off, and no server is needed. The command fails if a host or device is
overbooked or, in a sample of the decisions, if a task is refused that fits somewhere
or least-tasks passes over a host with fewer tasks.`,
		Example: `  billet bench selection --large 50000`,
		Args:    cobra.NoArgs,
	}
	check := a.sizeFlags(cmd, &sizes)
	cmd.Flags().IntVar(&decisions, "decisions", 30_000, "`number` of decisions in a run")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := cmp.Or(check(), flagWithin("decisions", decisions, 1, maxDecisions)); err != nil {
			return err
		}
		all, err := bench.RunSelection(cmd.Context(), sizes, decisions)
		if err != nil {
			return err
		}
		if a.json() {
			return a.stdout.JSON(all)
		}
		const row = "%-32s %13s %13s %6s"
		micros := func(r bench.Reading) string { return fmt.Sprintf("%.2f µs", 1e6*r.CPUSeconds) }
		a.stdout.Linef(row, "ONE DECISION", fmt.Sprint(sizes.Small, " HOSTS"), fmt.Sprint(sizes.Large, " HOSTS"), "RATIO")
		for _, g := range all {
			a.stdout.Linef(row, g.Workload, micros(g.Small), micros(g.Large), fmt.Sprintf("%.2f", g.Ratio))
		}
		a.stdout.Linef("verified")
		return nil
	}
	return cmd
}

func newBenchRebalance(a *app) *cobra.Command {
	var sizes bench.Sizes
	var perHost int
	cmd := &cobra.Command{
		Use:   "rebalance",
		Short: "Compare the cost of placing replicas in two sizes of pool",
		Long: `Generate a small and a large pool of ten zones, with services that fill 68% of it,
and measure the processor time that the solver takes to place them all. PEAK is the load
of the fullest host, and no placement has one below FLOOR. No server is needed. The
command fails if a replica or a role is missing, if two replicas of a partition share
a zone, or if a host is overbooked.`,
		Example: `  billet bench rebalance --small 100 --large 1000`,
		Args:    cobra.NoArgs,
	}
	check := a.sizeFlags(cmd, &sizes)
	cmd.Flags().IntVar(&perHost, "per-host", 60, "`number` of replicas for each host")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := check(); err != nil {
			return err
		}
		// With fewer, some generated replicas are larger than any host.
		const leastPerHost = 20
		if err := flagWithin("per-host", perHost, leastPerHost, maxGeneratedReplicas/sizes.Large); err != nil {
			return err
		}
		g, err := bench.RunRebalance(cmd.Context(), sizes, perHost)
		if err != nil {
			return err
		}
		if a.json() {
			return a.stdout.JSON(g)
		}
		a.stdout.Linef("%7s %9s %12s %7s %7s", "HOSTS", "REPLICAS", "CPU SECONDS", "PEAK", "FLOOR")
		for _, r := range []bench.Reading{g.Small, g.Large} {
			a.stdout.Linef("%7d %9d %12.3f %6.1f%% %6.1f%%", r.Hosts, r.Replicas, r.CPUSeconds, 100*r.Peak, 100*r.Floor)
		}
		a.stdout.Linef("%.1f times the processor time for %.1f times the replicas; verified",
			g.Ratio, float64(g.Large.Replicas)/float64(g.Small.Replicas))
		return nil
	}
	return cmd
}
