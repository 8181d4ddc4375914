package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// maxWatched is how many of a context's waiting tasks a wait keeps an eye on.
const maxWatched = 100

// onTasksOrContext completes a command that takes either ids or --context.
func (a *app) onTasksOrContext(cmd *cobra.Command,
	onTasks func(context.Context, *client.Client, []string) error, onContext func(context.Context, *client.Client, string) error,
) *cobra.Command {
	var name string
	cmd.Flags().StringVar(&name, "context", "", "all tasks in the context of this `name`, in place of ids")
	cmd.Args = func(cmd *cobra.Command, ids []string) error {
		switch {
		case !cmd.Flags().Changed("context"):
			return takes("ID", 1, -1)(cmd, ids)
		case name == "":
			return errors.New("--context: the name is empty")
		case len(ids) > 0:
			return errors.New("give ids or --context, not both")
		}
		return nil
	}
	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, ids []string) error {
		if name != "" {
			return onContext(ctx, c, name)
		}
		return onTasks(ctx, c, ids)
	})
	return cmd
}

func (a *app) waitContext(ctx context.Context, c *client.Client, name string) error {
	var waiting []string
	for t, err := range c.Tasks(ctx, client.TaskFilter{Context: name, State: api.Pending}) {
		if err != nil {
			return err
		}
		if waiting = append(waiting, t.ID); len(waiting) == maxWatched {
			break
		}
	}
	stop := a.explainWaits(ctx, c, waiting, waitingIsFutile)
	status, err := c.WaitContext(ctx, name)
	if stop(); err != nil {
		if ctx.Err() != nil {
			a.notef("no longer waiting; the tasks go on")
		}
		return err
	}
	if err := a.printContext(status, "has ended"); err != nil || status.State == api.Succeeded {
		return err
	}
	all := total(status.Counts)
	return fmt.Errorf("%d of %s did not succeed: see %s", all-status.Counts[api.Succeeded], counted(all, "task"),
		commandLine([]string{"billet", "tasks", "--context", name}))
}

func (a *app) cancelContext(ctx context.Context, c *client.Client, name string) error {
	if err := c.CancelContext(ctx, name); err != nil {
		return err
	}
	status, err := c.Context(ctx, name)
	if err != nil {
		return fmt.Errorf("the cancellation was accepted, but: %w", err)
	}
	if status.State.Final() {
		return a.printContext(status, "has ended")
	}
	return a.printContext(status, "is being stopped")
}

func (a *app) printContext(status api.ContextStatus, standing string) error {
	if a.json() {
		return a.stdout.object(status)
	}
	a.stdout.linef("context %s %s: %s", status.Name, standing, tallied(status.Counts))
	return nil
}
