package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/plan"
	"github.com/billet-sched/billet/pkg/api"
)

func newPlan(a *app) *cobra.Command {
	var planner api.Planner
	cmd := &cobra.Command{
		Use:   "plan FILE",
		Short: "Place a document's tasks on its own hosts, with no server",
		Long: `Place a document's tasks on the hosts that it lists, one at a time in file order,
through the code that a worker uses. Nothing runs. A task that does not fit is
listed with the reasons and takes nothing; the exit code is still 0.`,
		Args: takes("FILE", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := api.CheckPlanner(planner); err != nil {
				return usage(fmt.Errorf("--planner: %w", err))
			}
			doc, err := a.readDocument(cmd.Context(), args[0], api.ForPlan)
			if err != nil {
				return err
			}
			if len(doc.Hosts) == 0 {
				a.notef(`the document lists no hosts, and a plan does not ask a pool for any: add "hosts"`)
			}
			result := plan.Make(doc, planner)
			if a.json() {
				return a.stdout.object(result)
			}
			printPlan(a.stdout, result)
			return nil
		},
	}
	cmd.Flags().StringVar((*string)(&planner), "planner", string(api.LeastTasks), "`name` of the planner for tasks that name none")
	return cmd
}

func printPlan(out *sink, p plan.Plan) {
	if len(p.Placements) > 0 {
		placed := newTable("TASK", "HOST", "GPUS", "WHY")
		for _, task := range p.Placements {
			placed.row(task.Task, task.Host, orDash(numbers(task.GPUs)), task.Reason)
		}
		placed.print(out)
		out.linef("")
	}
	for _, task := range p.Unplaced {
		out.linef("%s does not fit: %s", task.Task, task.Summary)
		printReasons(out, task.Reasons)
		out.linef("")
	}
	out.linef("%d placed, %d unplaced", len(p.Placements), len(p.Unplaced))
}
