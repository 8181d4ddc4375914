package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/cli/cmdline"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// onTasksOrContext completes a command that takes either ids or --context.
func (a *app) onTasksOrContext(cmd *cobra.Command, onTasks action, onContext func(context.Context, *client.Client, string) error) *cobra.Command {
	var name string
	cmd.Flags().StringVar(&name, "context", "", "the tasks in the context of this `name`, in place of ids")
	cmd.Args = orContext(&name, cmdline.Takes("ID", 1, -1))
	a.completeFlags(cmd, nameFlags{"context": contextNames})
	return a.onNames(cmd, taskIDs, func(ctx context.Context, c *client.Client, ids []string) error {
		if name != "" {
			return contextNames.addSuggestion(ctx, c, onContext(ctx, c, name), name)
		}
		return onTasks(ctx, c, ids)
	})
}

// orContext checks the arguments of a command whose flag --context, which sets name, stands in for them.
func orContext(name *string, otherwise cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, ids []string) error {
		switch {
		case !cmd.Flags().Changed("context"):
			return otherwise(cmd, ids)
		case *name == "":
			return errors.New("--context: the name is empty")
		case len(ids) > 0:
			return errors.New("give ids or --context, not both")
		}
		return nil
	}
}

func (a *app) printContext(status api.ContextStatus, state string) error {
	if status.Owner != "" {
		a.notef("other clients have used context %s too, and only the tasks of %s are counted", status.Name, status.Owner)
	}
	if a.json() {
		return a.stdout.JSON(status)
	}
	a.stdout.Linef("context %s %s: %s", status.Name, state, stateCounts(status.Counts))
	return nil
}
