package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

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
		Args: takes("FILE", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			doc, err := a.readDocument(cmd.Context(), args[0], api.ForPlan)
			if err != nil {
				return err
			}
			if len(doc.Hosts) == 0 {
				a.notef(`the document lists no hosts, and a plan does not ask a pool for any: add "hosts"`)
			} else if doc.Settings != nil {
				a.noteIdleGroups(doc.Settings.Groups, doc.Hosts)
			}
			result, err := plan.Make(cmd.Context(), doc, plan.Options{Planner: planner, Strategy: strategy, Owner: cmp.Or(a.client, client.LoginName())})
			if err != nil {
				return err
			}
			if a.json() {
				return a.stdout.object(result.Output())
			}
			printPlan(a.stdout, result)
			return nil
		},
	}
	cmd.Flags().Var(oneOf(&planner, api.Planners()...), "planner", "`name` of the planner for tasks that name none, in place of the document's")
	cmd.Flags().Var(oneOf(&strategy, api.Search, api.Greedy), "strategy", "`name` of the strategy for services, search or greedy, in place of the document's")
	return cmd
}

func printPlan(out *sink, p plan.Plan) {
	tasks := p.Services == nil || len(p.Placements)+len(p.Unplaced) > 0
	if tasks {
		printPlannedTasks(out, p)
	}
	if p.Services != nil {
		if tasks {
			out.linef("")
		}
		printPlannedServices(out, *p.Services)
	}
}

func printPlannedTasks(out *sink, p plan.Plan) {
	if len(p.Placements) > 0 {
		placed := newTable("TASK", "HOST", "GPUS", "WHY")
		for _, task := range p.Placements {
			placed.row(task.Task, task.Host, orDash(numbers(task.GPUs)), task.Reason)
		}
		placed.print(out)
		out.linef("")
	}
	for rest := p.Unplaced; len(rest) > 0; {
		// The first of an array or a gang speaks for the others.
		task, alike := rest[0], 0
		for rest = rest[1:]; task.Group != "" && len(rest) > 0 && rest[0].Group == task.Group; rest = rest[1:] {
			alike++
		}
		out.linef("%s does not fit: %s", task.Task, task.Summary)
		printReasons(out, task.Reasons)
		if len(task.Excluded) > 0 {
			out.linef("  excluded:")
			printExcluded(out, "    ", task.Excluded)
		}
		if alike > 0 {
			out.linef("  and likewise %d more of %s", alike, task.Group)
		}
		out.linef("")
	}
	out.linef("%d placed, %d unplaced", len(p.Placements), len(p.Unplaced))
}

// How much of a plan for services is printed as text.
const (
	maxPlannedRows       = 40
	maxPlannedShortfalls = 5
)

func printPlannedServices(out *sink, r solver.Result) {
	report := activity.Rebalance{
		Before: r.Before, After: r.After, Summary: r.Summary, Planned: len(r.Moves), Moves: r.Moves[:min(len(r.Moves), maxPlannedRows)],
	}
	// A service's replicas mostly fail for the same causes, so one speaks for them.
	for _, short := range r.Unplaced {
		alike := func(shown activity.Shortfall) bool { return shown.Service == short.Service && shown.Role == short.Role }
		if len(report.Unplaced) < maxPlannedShortfalls && !slices.ContainsFunc(report.Unplaced, alike) {
			report.Unplaced = append(report.Unplaced, short)
		}
	}
	printRebalance(out, report)
	if more := len(r.Unplaced) - len(report.Unplaced); more > 0 {
		out.linef("and %d more without a place", more)
	}
	partitions, listed, rows := newTable("PARTITION", "REPLICAS"), 0, 0
	for ; listed < len(r.Placements) && rows <= maxPlannedRows; rows++ {
		first := r.Placements[listed]
		var replicas []string
		for _, next := range r.Placements[listed:] {
			if next.Service != first.Service || next.Partition != first.Partition {
				break
			}
			replicas = append(replicas, next.Role+" on "+next.Host)
		}
		partitions.row(partitionName(first.Service, first.Partition), strings.Join(replicas, ", "))
		listed += len(replicas)
	}
	if out.linef(""); 0 < rows && rows <= maxPlannedRows {
		partitions.print(out)
		out.linef("")
	}
	hint := ""
	if rows > maxPlannedRows || len(r.Moves) > len(report.Moves) || len(r.Unplaced) > len(report.Unplaced) {
		hint = "; -o json lists everything"
	}
	out.linef("%s placed, %d unplaced%s", phrase.Counted(len(r.Placements), "replica"), len(r.Unplaced), hint)
}
