package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newRebalance(a *app) *cobra.Command {
	var dryRun, detach bool
	cmd := &cobra.Command{
		Use:   "rebalance",
		Short: "Plan the replicas' places afresh, and show the moves",
		Long: `Ask for a new plan, show the balance before and after and each move with its reason,
and follow the moves to their end. Ctrl-C leaves them going.

The pool does this by itself when services, hosts, drains or settings change, but
not when only the load of tasks does.`,
		Example: `  billet rebalance --dry-run
  billet rebalance`,
		Args: cmdline.Takes("", 0, 0),
		RunE: a.online(func(ctx context.Context, c *client.Client, _ []string) error {
			if dryRun {
				return a.previewRebalance(ctx, c)
			}
			return a.rebalance(ctx, c, detach)
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "show the plan, and change nothing")
	cmd.Flags().BoolVar(&detach, "detach", false, "show the plan, and do not wait for its moves")
	return cmd
}

func (a *app) previewRebalance(ctx context.Context, c *client.Client) error {
	plan, err := c.PreviewRebalance(ctx)
	if err != nil {
		return err
	}
	if a.json() {
		return a.stdout.JSON(plan)
	}
	printRebalance(a.stdout, plan)
	a.stdout.Hintf("This was a dry run: nothing has changed.")
	return nil
}

func (a *app) rebalance(ctx context.Context, c *client.Client, detach bool) error {
	if err := c.Rebalance(ctx); err != nil {
		return err
	}
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	// The first plan is the one asked for. Others may follow as its moves end.
	var plan *activity.Rebalance
	out := a.progressStream()
	printed := ""
	stopProgress := a.showProgress(ctx, rebalanceProgress(c))
	last, err := c.WaitRebalance(waiting, func(r activity.Rebalance) {
		if plan == nil && !r.Solving {
			plan = &r
			if !a.json() {
				printRebalance(out, r)
			}
			if detach {
				stop()
			}
		}
		line := movesLeft(r)
		if plan != nil && r.InFlight+r.Pending > 0 && line != printed && (printed == "" || !out.ShowsProgress()) {
			if printed == "" {
				out.Linef("")
			}
			printed = line
			out.Linef("%s", line)
		}
	})
	stopProgress()
	if detached := detach && plan != nil && errors.Is(err, context.Canceled); err != nil && !detached {
		a.notef("no longer waiting; the rebalance goes on")
		return err
	}
	if a.json() {
		plan.Pending = last.Pending
		plan.InFlight = last.InFlight
		return a.stdout.JSON(plan)
	}
	if printed != "" && !detach {
		out.Linef("The moves have ended.")
	}
	return nil
}

func movesLeft(r activity.Rebalance) string {
	return fmt.Sprintf("%d in flight, %d to come", r.InFlight, r.Pending)
}

func rebalanceProgress(c *client.Client) output.ProgressFunc {
	return func(ctx context.Context) string {
		switch r, err := c.RebalanceStatus(ctx); {
		case err != nil:
			return ""
		case r.Solving:
			return "a plan is being worked out"
		default:
			return "moves: " + movesLeft(r)
		}
	}
}

func printRebalance(out *output.Stream, r activity.Rebalance) {
	out.Linef("%s", r.Summary)
	out.Linef("")
	balances := output.NewTable("", "PEAK", "ON", "FLOOR", "TOP-ROLE PEAK", "TOP-ROLE FLOOR", "DEVIATION", "MISSING")
	balances.Row(balanceRow("before", r.Before)...)
	balances.Row(balanceRow("after", r.After)...)
	balances.Print(out)
	if len(r.Moves) > 0 {
		out.Linef("")
		moves := output.NewTable("REPLICA", "ROLE", "FROM", "TO", "WHY")
		for _, m := range r.Moves {
			moves.Row(partitionName(m.Service, m.Partition), m.Role, orDash(m.From), orDash(m.To), m.Reason)
		}
		moves.Print(out)
	}
	if more := r.Planned - len(r.Moves); more > 0 {
		out.Linef("and %d more", more)
	}
	printShortfalls(out, r.Unplaced)
}

// printShortfalls explains only the first of the replicas that lack a place for the same cause.
func printShortfalls(out *output.Stream, shortfalls []activity.Shortfall) {
	cause := func(s activity.Shortfall) [4]string { return [...]string{s.Service, s.Role, s.Stays, s.Summary} }
	similar := map[[4]string]int{}
	for _, s := range shortfalls {
		similar[cause(s)]++
	}
	for _, s := range shortfalls {
		n := similar[cause(s)]
		outcome := "has no place"
		if n == 0 {
			continue
		}
		delete(similar, cause(s))
		if s.Stays != "" {
			outcome = "stays on " + s.Stays
		}
		if n > 1 {
			outcome += fmt.Sprintf(", like %d more", n-1)
		}
		out.Linef("")
		out.Linef("A replica of %s in role %s %s: %s", partitionName(s.Service, s.Partition), s.Role, outcome, s.Summary)
		printReasons(out, s.Reasons)
	}
}

func balanceRow(when string, b api.Balance) []string {
	share := func(load float64) string { return fmt.Sprintf("%.1f%%", 100*load) }
	return []string{
		when,
		share(b.Peak),
		orDash(b.PeakHost),
		share(b.Floor),
		share(b.TopPeak),
		share(b.TopFloor),
		share(b.Deviation),
		fmt.Sprint(b.Missing),
	}
}
