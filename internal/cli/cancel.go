package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newCancel(a *app) *cobra.Command {
	return a.onTasksOrContext(&cobra.Command{
		Use:   "cancel ID... | --context NAME",
		Short: "Cancel tasks, arrays or a context",
		Long: `Cancel tasks. A running one gets SIGTERM and, if it stays, SIGKILL; "billet wait"
returns once it is gone. If any id is unknown, nothing is cancelled.`,
		Example: `  billet cancel build-7 build-8
  billet cancel --context nightly`,
	}, a.cancel, a.cancelContext)
}

func (a *app) cancel(ctx context.Context, c *client.Client, ids []string) error {
	if err := c.Cancel(ctx, ids...); err != nil {
		return err
	}
	tasks, err := statuses(ctx, c, ids)
	if err != nil {
		return fmt.Errorf("the cancellation was accepted, but: %w", err)
	}
	if a.json() {
		return a.stdout.JSON(tasks)
	}
	for _, t := range tasks {
		switch {
		case t.Counts != nil && t.State.Final():
			a.stdout.Linef("%s has ended: %s", t.ID, stateCounts(t.Counts))
		case t.Counts != nil:
			a.stdout.Linef("%s is being stopped: %s", t.ID, stateCounts(t.Counts))
		case t.State == api.Cancelled:
			a.stdout.Linef("%s is cancelled", t.ID)
		case t.State.Final():
			a.stdout.Linef("%s had already ended: it %s", t.ID, outcomeText(t.State, t.Reason))
		default:
			a.stdout.Linef("%s is being stopped on %s", t.ID, t.Host)
		}
	}
	return nil
}

func statuses(ctx context.Context, c *client.Client, ids []string) ([]api.TaskStatus, error) {
	known, err := c.Statuses(ctx, ids...)
	if err != nil {
		return nil, err
	}
	tasks := make([]api.TaskStatus, len(ids))
	for i, id := range ids {
		t, ok := known[id]
		if !ok {
			return nil, fmt.Errorf("task %s has since been forgotten", id)
		}
		tasks[i] = t
	}
	return tasks, nil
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
