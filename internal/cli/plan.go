package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/cli/plan"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
	"github.com/billet-sched/billet/pkg/solver"
)

func newPlan(a *app) *cobra.Command {
	var planner api.Planner
	var strategy api.Strategy
	cmd := &cobra.Command{
		Use:   "plan FILE",
		Short: "Place a document's tasks and services on its own hosts, with no server",
		Long: `Place a document's work on the hosts that it lists, through the code that a worker
uses. Nothing runs. Tasks go first, one at a time in file order. Services are then
balanced around them, starting from the document's "current" replicas. What does
not fit is listed with the reasons and takes nothing; the exit code is still 0.
The document's "settings" apply, and the tasks' owner is --client. A gang is
placed whole, at its first entry, or not at all. Queues play no part.`,
		Example: `  billet plan examples/plan.yaml
  billet plan examples/topology.yaml --planner user-concentrated -o json`,
		Args: cmdline.Takes("FILE", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			doc, err := a.readDocument(cmd.Context(), args[0], api.ForPlan)
			if err != nil {
				return err
			}
			if len(doc.Hosts) == 0 {
				a.notef(`the document lists no hosts, and a plan does not ask a pool for any: add "hosts"`)
			} else if doc.Settings != nil {
				a.noteUnmatchedGroups(doc.Settings.Groups, doc.Hosts)
			}
			result, err := plan.Make(cmd.Context(), doc, plan.Options{
				Planner:  planner,
				Strategy: strategy,
				Owner:    cmp.Or(a.client, client.LoginName()),
			})
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.JSON(result.Output())
			}
			printPlan(a.stdout, result)
			return nil
		},
	}
	cmd.Flags().Var(cmdline.OneOf(&planner, api.Planners()...), "planner",
		"`name` of the planner for tasks that name none, in place of the document's")
	cmd.Flags().Var(cmdline.OneOf(&strategy, api.Search, api.Greedy), "strategy",
		"`name` of the strategy for services, search or greedy, in place of the document's")
	return cmd
}

func printPlan(out *output.Stream, p plan.Plan) {
	tasks := p.Services == nil || len(p.Placements)+len(p.Unplaced) > 0
	if tasks {
		printPlannedTasks(out, p)
	}
	if p.Services != nil {
		if tasks {
			out.Linef("")
		}
		printPlannedServices(out, *p.Services)
	}
}

func printPlannedTasks(out *output.Stream, p plan.Plan) {
	if len(p.Placements) > 0 {
		placed := output.NewTable("TASK", "HOST", "GPUS", "WHY")
		for _, task := range p.Placements {
			placed.Row(task.Task, task.Host, orDash(numbers(task.GPUs)), task.Reason)
		}
		placed.Print(out)
		out.Linef("")
	}
	for rest := p.Unplaced; len(rest) > 0; {
		// Only the first task of an array or a gang is explained.
		task := rest[0]
		rest = rest[1:]
		similar := 0
		for task.Group != "" && len(rest) > 0 && rest[0].Group == task.Group {
			rest = rest[1:]
			similar++
		}
		out.Linef("%s does not fit: %s", task.Task, task.Summary)
		printReasons(out, task.Reasons)
		if len(task.Excluded) > 0 {
			out.Linef("  excluded:")
			printExcluded(out, "    ", task.Excluded)
		}
		if similar > 0 {
			out.Linef("  and likewise %d more of %s", similar, task.Group)
		}
		out.Linef("")
	}
	out.Linef("%d placed, %d unplaced", len(p.Placements), len(p.Unplaced))
}

// How much of a plan for services is printed as text.
const (
	maxPlannedRows       = 40
	maxPlannedShortfalls = 5
)

func printPlannedServices(out *output.Stream, r solver.Result) {
	report := activity.Rebalance{
		Before: r.Before, After: r.After, Summary: r.Summary, Planned: len(r.Moves), Moves: r.Moves[:min(len(r.Moves), maxPlannedRows)],
	}
	// A service's replicas mostly fail for the same causes, so only one of each role is explained.
	for _, short := range r.Unplaced {
		similar := func(shown activity.Shortfall) bool { return shown.Service == short.Service && shown.Role == short.Role }
		if len(report.Unplaced) < maxPlannedShortfalls && !slices.ContainsFunc(report.Unplaced, similar) {
			report.Unplaced = append(report.Unplaced, short)
		}
	}
	printRebalance(out, report)
	if more := len(r.Unplaced) - len(report.Unplaced); more > 0 {
		out.Linef("and %d more without a place", more)
	}
	partitions := output.NewTable("PARTITION", "REPLICAS")
	listed := 0
	rows := 0
	for ; listed < len(r.Placements) && rows <= maxPlannedRows; rows++ {
		first := r.Placements[listed]
		var replicas []string
		for _, next := range r.Placements[listed:] {
			if next.Service != first.Service || next.Partition != first.Partition {
				break
			}
			replicas = append(replicas, next.Role+" on "+next.Host)
		}
		partitions.Row(partitionName(first.Service, first.Partition), strings.Join(replicas, ", "))
		listed += len(replicas)
	}
	out.Linef("")
	if 0 < rows && rows <= maxPlannedRows {
		partitions.Print(out)
		out.Linef("")
	}
	hint := ""
	if rows > maxPlannedRows || len(r.Moves) > len(report.Moves) || len(r.Unplaced) > len(report.Unplaced) {
		hint = "; -o json lists everything"
	}
	out.Linef("%s placed, %d unplaced%s", phrase.Counted(len(r.Placements), "replica"), len(r.Unplaced), hint)
}
