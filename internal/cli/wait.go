package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// maxWatched is how many of a context's pending tasks a wait checks for being stuck.
const maxWatched = 100

func newWait(a *app) *cobra.Command {
	return a.onTasksOrContext(&cobra.Command{
		Use:   "wait ID... | --context NAME",
		Short: "Wait for tasks, arrays or a context, and exit 0 only if all succeed",
		Long: `Wait until tasks have ended, and show how. Meanwhile, standard error tells of their progress.

The exit code is 1 unless every task succeeds. Ctrl-C leaves the tasks going.

If you have submitted tasks to the context, only those count. Otherwise everyone's do.`,
		Example: `  billet wait build-7 test-7
  billet wait --context nightly`,
	}, a.wait, a.waitContext)
}

func (a *app) wait(ctx context.Context, c *client.Client, ids []string) error {
	tasks, err := a.awaitTasks(ctx, c, ids)
	if err != nil {
		return err
	}
	return a.reportOutcomes(tasks)
}

func (a *app) awaitTasks(ctx context.Context, c *client.Client, ids []string) ([]api.TaskStatus, error) {
	defer a.explainWaits(ctx, c, ids, needsAttention)()
	return await(ctx, a, "the tasks go on", tasksProgress(c, ids),
		func() ([]api.TaskStatus, error) { return waitConcurrently(ctx, c, ids) })
}

// await shows progress while wait blocks. If it is interrupted, it says what continues.
func await[T any](ctx context.Context, a *app, whatContinues string, progress output.ProgressFunc, wait func() (T, error)) (T, error) {
	stop := a.showProgress(ctx, progress)
	result, err := wait()
	stop()
	if err != nil && ctx.Err() != nil {
		a.notef("no longer waiting; %s", whatContinues)
	}
	return result, err
}

// maxWaits is how many waiting queries one command keeps open at a worker.
const maxWaits = 16

// waitConcurrently waits for several groups of ids at once. Waiting in turn could leave a task's
// result unread until a large array has ended, and the pool may have forgotten it by then.
func waitConcurrently(ctx context.Context, c *client.Client, ids []string) ([]api.TaskStatus, error) {
	tasks := make([]api.TaskStatus, len(ids))
	size := (len(ids) + maxWaits - 1) / maxWaits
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
		services[i], err = a.awaitService(ctx, c, name)
		if err != nil {
			return err
		}
	}
	if !a.json() {
		printServices(a.stdout, services)
	}
	tasks, err := a.awaitTasks(ctx, c, receipt.IDs)
	failure := allSucceeded(countStates(tasks))
	switch {
	case err != nil:
		return err
	case a.json():
		return errors.Join(a.stdout.JSON(map[string]any{"tasks": tasks, "services": services}), failure)
	case len(tasks) == 0:
		return nil
	}
	a.stdout.Linef("")
	return a.reportOutcomes(tasks)
}

func (a *app) awaitService(ctx context.Context, c *client.Client, name string) (api.ServiceStatus, error) {
	progress := func(ctx context.Context) string {
		s, err := c.Service(ctx, name)
		if err != nil {
			return ""
		}
		return fmt.Sprintf("%s has %d of %s ready: %s", name, s.Ready, phrase.Counted(s.Wanted, "replica"), serviceState(s))
	}
	return await(ctx, a, "what was submitted goes on", progress, func() (api.ServiceStatus, error) {
		return c.WaitService(ctx, name, a.explainUnsettled(ctx, c))
	})
}

// reportOutcomes shows how tasks ended, and fails unless all succeeded.
func (a *app) reportOutcomes(tasks []api.TaskStatus) error {
	return errors.Join(printList(a, tasks, printOutcomes), allSucceeded(countStates(tasks)))
}

func printOutcomes(out *output.Stream, tasks []api.TaskStatus) {
	list := output.NewTable("ID", "STATE", "HOST", "EXIT", "TIME", "REASON")
	for _, t := range tasks {
		list.Row(append(outcomeCells(t), statusDetail(t))...)
	}
	list.Print(out)
}

func allSucceeded(counts map[api.TaskState]int) error {
	if all := total(counts); counts[api.Succeeded] < all {
		return fmt.Errorf("%d of %s did not succeed", all-counts[api.Succeeded], phrase.Counted(all, "task"))
	}
	return nil
}

func (a *app) waitContext(ctx context.Context, c *client.Client, name string) error {
	status, err := c.Context(ctx, name)
	if err != nil {
		return err
	}
	var waiting []string
	for t, err := range c.Tasks(ctx, client.TaskFilter{Context: name, Owner: status.Owner, State: api.Pending}) {
		if err != nil {
			return err
		}
		waiting = append(waiting, t.ID)
		if len(waiting) == maxWatched {
			break
		}
	}
	defer a.explainWaits(ctx, c, waiting, needsAttention)()
	progress := func(ctx context.Context) string {
		status, err := c.Context(ctx, name)
		if err != nil {
			return ""
		}
		return progressSummary(status.Counts)
	}
	status, err = await(ctx, a, "the tasks go on", progress, func() (api.ContextStatus, error) { return c.WaitContext(ctx, name) })
	if err != nil {
		return err
	}
	if err := a.printContext(status, "has ended"); err != nil {
		return err
	}
	if err := allSucceeded(status.Counts); err != nil {
		list := []string{"billet", "tasks", "--context", name}
		if status.Owner != "" {
			list = append(list, "--owner", status.Owner)
		}
		return fmt.Errorf("%w: see %s", err, phrase.Command(list))
	}
	return nil
}
