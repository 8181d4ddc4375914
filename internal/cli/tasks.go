package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/internal/text/spelling"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// The widths at which the list of tasks cuts text that "billet status" has in full.
const (
	commandWidth = 40
	reasonWidth  = 60
)

// taskQuery is what the flags of "billet tasks" ask for.
type taskQuery struct {
	filter client.TaskFilter
	states []api.TaskState
	// newest is the most rows, or zero for all.
	newest int
}

func newTasks(a *app) *cobra.Command {
	var q taskQuery
	names := nameFlags{"context": contextNames, "host": hostIDs, "owner": taskOwners, "queue": queuePaths, "array": arrayIDs}
	cmd := &cobra.Command{
		Use:   "tasks",
		Short: "List the pool's tasks, oldest first",
		Long: `List the tasks that match every filter, oldest first. The table gives an array one row,
unless --array, --host or --state is given. JSON has every task.`,
		Example: `  billet tasks --newest 20
  billet tasks --state failed,lost --queue research
  billet tasks --host gpu-1 --state running -o json`,
		Args: cmdline.Takes("", 0, 0),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("newest") && q.newest < 1 {
				return usage(fmt.Errorf("--newest %d: use 1 or more", q.newest))
			}
			return nil
		},
	}
	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, _ []string) error {
		tasks, err := q.find(ctx, c, !a.json())
		if err != nil {
			return arrayIDs.addSuggestion(ctx, c, err, q.filter.Array)
		}
		if len(tasks) == 0 {
			defer a.noteUnknownNames(ctx, c, cmd, names)
		}
		return printList(a, tasks, printTasks)
	})
	set := cmd.Flags()
	set.SortFlags = false
	set.Var(cmdline.SomeOf(&q.states, taskStates...), "state",
		"only tasks in one of these `states`: "+spelling.Alternatives(cmdline.Strings(taskStates)))
	set.StringVar(&q.filter.Context, "context", "", "only tasks in the context of this `name`")
	set.StringVar(&q.filter.Host, "host", "", "only tasks whose latest attempt is on the host with this `id`")
	set.StringVar(&q.filter.Owner, "owner", "", "only tasks of the client of this `name`")
	set.StringVar(&q.filter.Queue, "queue", "", "only tasks in the queue at this `path`, or beneath it")
	set.StringVar(&q.filter.Array, "array", "", "only the tasks of the array with this `id`")
	set.IntVarP(&q.newest, "newest", "n", 0, "only this `number` of the newest that match (default all)")
	a.completeFlags(cmd, names)
	return cmd
}

// find returns the tasks that match, oldest first. With fold, an array is one entry,
// unless a filter could match only some of its tasks.
func (q taskQuery) find(ctx context.Context, c *client.Client, fold bool) ([]api.TaskStatus, error) {
	filter := q.filter
	if filter.Array != "" {
		whole, err := c.Status(ctx, filter.Array)
		if err != nil {
			return nil, err
		}
		if whole.Counts == nil {
			return nil, fmt.Errorf("--array: %s is a single task", filter.Array)
		}
	}
	filter.Newest = q.newest > 0
	if len(q.states) == 1 {
		filter.State = q.states[0]
	}
	filter.Folded = fold && filter.Array == "" && len(q.states) == 0
	tasks := []api.TaskStatus{}
	for t, err := range c.Tasks(ctx, filter) {
		if err != nil {
			return nil, err
		}
		if !inFilter(t.State, q.states) {
			continue
		}
		tasks = append(tasks, t)
		if len(tasks) == q.newest {
			break
		}
	}
	if filter.Newest {
		slices.Reverse(tasks)
	}
	return tasks, nil
}

func printTasks(out *output.Stream, tasks []api.TaskStatus) {
	list := output.NewTable("ID", "STATE", "HOST", "EXIT", "TIME", "QUEUE", "CONTEXT", "OWNER", "COMMAND", "REASON")
	for _, t := range tasks {
		list.Row(append(outcomeCells(t), t.Queue, t.Context, t.Owner,
			clipped(cmp.Or(phrase.Command(t.Command), t.Image), commandWidth), clipped(statusDetail(t), reasonWidth))...)
	}
	list.Print(out)
}

// outcomeCells starts a task's row in any table.
func outcomeCells(t api.TaskStatus) []string {
	return []string{t.ID, string(t.State), orDash(t.Host), orDash(optionalText(t.ExitCode)), orDash(runTime(t))}
}
