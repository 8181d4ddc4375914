package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

func newSubmit(a *app) *cobra.Command {
	var wait bool
	cmd := &cobra.Command{
		Use:   "submit FILE",
		Short: "Submit a document of tasks and services",
		Long: `Submit a YAML or JSON document, or standard input for "-", and print its tasks' ids
and its services' names. A service that the pool has already is updated.

The document is accepted or refused whole. Each task runs in an empty directory of
its own on its host, so paths in commands must be absolute and exist there.`,
		Args: takes("FILE", 1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			doc, err := a.readDocument(ctx, args[0], api.ForSubmit)
			if err != nil {
				return err
			}
			return a.connected(ctx, func(c *client.Client) error { return a.submit(ctx, c, doc, wait) })
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until the services are settled and the tasks have ended, and exit 0 only if all succeed")
	return cmd
}

func (a *app) submit(ctx context.Context, c *client.Client, doc api.Document, wait bool) error {
	receipt, err := c.Submit(ctx, doc)
	switch {
	case err != nil:
		return withIDs(err, receipt)
	case wait && len(receipt.Services) > 0:
		return a.waitForBoth(ctx, c, receipt)
	case wait:
		return a.wait(ctx, c, receipt.IDs)
	case a.json():
		return a.stdout.object(receipt)
	}
	for _, id := range slices.Concat(receipt.IDs, receipt.Services) {
		a.stdout.linef("%s", id)
	}
	return nil
}

// withIDs names the tasks that a failed submission may have left in the pool.
func withIDs(err error, receipt client.Receipt) error {
	if len(receipt.IDs) == 0 {
		return err
	}
	return fmt.Errorf("%w\nits tasks: %s", err, strings.Join(receipt.IDs, " "))
}

func newWait(a *app) *cobra.Command {
	return a.onTasksOrContext(&cobra.Command{
		Use:   "wait ID... | --context NAME",
		Short: "Wait for tasks, arrays or a context, and exit 0 only if all succeed",
	}, a.wait, a.waitContext)
}

func (a *app) wait(ctx context.Context, c *client.Client, ids []string) error {
	tasks, err := a.awaitTasks(ctx, c, ids)
	if err != nil {
		return err
	}
	return a.conclude(tasks)
}

func (a *app) awaitTasks(ctx context.Context, c *client.Client, ids []string) ([]api.TaskStatus, error) {
	stop := a.explainWaits(ctx, c, ids, waitingIsFutile)
	tasks, err := waitSideBySide(ctx, c, ids)
	stop()
	if err != nil && ctx.Err() != nil {
		a.notef("no longer waiting; the tasks go on")
	}
	return tasks, err
}

// maxWaits is how many queries one command has a worker hold.
const maxWaits = 16

// waitSideBySide does not leave a task's result unread behind a large array's, by whose
// end the pool may have forgotten it.
func waitSideBySide(ctx context.Context, c *client.Client, ids []string) ([]api.TaskStatus, error) {
	tasks, size := make([]api.TaskStatus, len(ids)), (len(ids)+maxWaits-1)/maxWaits
	waits, ctx := errgroup.WithContext(ctx)
	for from := 0; from < len(ids); from += size {
		waits.Go(func() error {
			ended, err := c.Wait(ctx, ids[from:min(len(ids), from+size)]...)
			copy(tasks[from:], ended)
			return err
		})
	}
	return tasks, waits.Wait()
}

// waitForBoth is for a document with services, and perhaps tasks.
func (a *app) waitForBoth(ctx context.Context, c *client.Client, receipt client.Receipt) error {
	services := make([]api.ServiceStatus, len(receipt.Services))
	for i, name := range receipt.Services {
		var err error
		if services[i], err = c.WaitService(ctx, name, a.explainUnsettled(ctx, c)); err != nil {
			if ctx.Err() != nil {
				a.notef("no longer waiting; what was submitted goes on")
			}
			return err
		}
	}
	if !a.json() {
		printServices(a.stdout, services)
	}
	tasks, err := a.awaitTasks(ctx, c, receipt.IDs)
	switch {
	case err != nil:
		return err
	case a.json():
		return errors.Join(a.stdout.object(map[string]any{"tasks": tasks, "services": services}), allSucceeded(tasks))
	case len(tasks) == 0:
		return nil
	}
	a.stdout.linef("")
	return a.conclude(tasks)
}

// conclude shows how tasks ended, and fails unless all succeeded.
func (a *app) conclude(tasks []api.TaskStatus) error {
	if a.json() {
		return errors.Join(a.stdout.object(tasks), allSucceeded(tasks))
	}
	results := newTable("ID", "STATE", "HOST", "EXIT", "TIME", "REASON")
	for _, t := range tasks {
		results.row(t.ID, string(t.State), orDash(t.Host), orDash(optionalText(t.ExitCode)), orDash(runTime(t)), remark(t))
	}
	results.print(a.stdout)
	return allSucceeded(tasks)
}

func allSucceeded(tasks []api.TaskStatus) error {
	all, failures := 0, 0
	for _, t := range tasks {
		counts := t.Counts
		if counts == nil {
			counts = map[api.TaskState]int{t.State: 1}
		}
		all, failures = all+total(counts), failures+total(counts)-counts[api.Succeeded]
	}
	if failures > 0 {
		return fmt.Errorf("%d of %s did not succeed", failures, counted(all, "task"))
	}
	return nil
}

func newCancel(a *app) *cobra.Command {
	return a.onTasksOrContext(&cobra.Command{
		Use:   "cancel ID... | --context NAME",
		Short: "Cancel tasks, arrays or a context",
		Long: `Cancel tasks. A running one gets SIGTERM and, if it stays, SIGKILL; "billet wait"
returns once it is gone. If any id is unknown, nothing is cancelled.`,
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
		return a.stdout.object(tasks)
	}
	for _, t := range tasks {
		switch {
		case t.Counts != nil && t.State.Final():
			a.stdout.linef("%s has ended: %s", t.ID, tallied(t.Counts))
		case t.Counts != nil:
			a.stdout.linef("%s is being stopped: %s", t.ID, tallied(t.Counts))
		case t.State == api.Cancelled:
			a.stdout.linef("%s is cancelled", t.ID)
		case t.State.Final():
			a.stdout.linef("%s had already ended: it %s", t.ID, ending(t.State, t.Reason))
		default:
			a.stdout.linef("%s is being stopped on %s", t.ID, t.Host)
		}
	}
	return nil
}

func statuses(ctx context.Context, c *client.Client, ids []string) ([]api.TaskStatus, error) {
	tasks := make([]api.TaskStatus, len(ids))
	for i, id := range ids {
		var err error
		if tasks[i], err = c.Status(ctx, id); err != nil {
			return nil, err
		}
	}
	return tasks, nil
}
