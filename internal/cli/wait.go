package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// maxWatched is how many of a context's waiting tasks a wait keeps an eye on.
const maxWatched = 100

func newWait(a *app) *cobra.Command {
	return a.onTasksOrContext(&cobra.Command{
		Use:   "wait ID... | --context NAME",
		Short: "Wait for tasks, arrays or a context, and exit 0 only if all succeed",
		Long: `Wait until tasks have ended, and show how. Meanwhile, standard error tells of their progress.

The exit code is 1 unless every task succeeds. Ctrl-C leaves the tasks going.`,
		Example: `  billet wait build-7 test-7
  billet wait --context nightly`,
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
	defer a.explainWaits(ctx, c, ids, needsAttention)()
	return await(ctx, a, "the tasks go on", lookAtTasks(c, ids), func() ([]api.TaskStatus, error) { return waitSideBySide(ctx, c, ids) })
}

// await shows progress while wait blocks. If that is interrupted, it says what goes on.
func await[T any](ctx context.Context, a *app, goesOn string, look look, wait func() (T, error)) (T, error) {
	stop := a.showProgress(ctx, look)
	result, err := wait()
	if stop(); err != nil && ctx.Err() != nil {
		a.notef("no longer waiting; %s", goesOn)
	}
	return result, err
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
		if services[i], err = a.awaitService(ctx, c, name); err != nil {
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
		return errors.Join(a.stdout.object(map[string]any{"tasks": tasks, "services": services}), failure)
	case len(tasks) == 0:
		return nil
	}
	a.stdout.linef("")
	return a.conclude(tasks)
}

func (a *app) awaitService(ctx context.Context, c *client.Client, name string) (api.ServiceStatus, error) {
	look := func(ctx context.Context) string {
		s, err := c.Service(ctx, name)
		if err != nil {
			return ""
		}
		return fmt.Sprintf("%s has %d of %s ready: %s", name, s.Ready, phrase.Counted(s.Wanted, "replica"), serviceState(s))
	}
	return await(ctx, a, "what was submitted goes on", look, func() (api.ServiceStatus, error) {
		return c.WaitService(ctx, name, a.explainUnsettled(ctx, c))
	})
}

// conclude shows how tasks ended, and fails unless all succeeded.
func (a *app) conclude(tasks []api.TaskStatus) error {
	return errors.Join(printList(a, tasks, printOutcomes), allSucceeded(countStates(tasks)))
}

func printOutcomes(out *sink, tasks []api.TaskStatus) {
	list := newTable("ID", "STATE", "HOST", "EXIT", "TIME", "REASON")
	for _, t := range tasks {
		list.row(append(outcomeCells(t), remark(t))...)
	}
	list.print(out)
}

func allSucceeded(counts map[api.TaskState]int) error {
	if all := total(counts); counts[api.Succeeded] < all {
		return fmt.Errorf("%d of %s did not succeed", all-counts[api.Succeeded], phrase.Counted(all, "task"))
	}
	return nil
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
	defer a.explainWaits(ctx, c, waiting, needsAttention)()
	look := func(ctx context.Context) string {
		status, err := c.Context(ctx, name)
		if err != nil {
			return ""
		}
		return headway(status.Counts)
	}
	status, err := await(ctx, a, "the tasks go on", look, func() (api.ContextStatus, error) { return c.WaitContext(ctx, name) })
	if err != nil {
		return err
	}
	if err := a.printContext(status, "has ended"); err != nil {
		return err
	}
	if err := allSucceeded(status.Counts); err != nil {
		return fmt.Errorf("%w%s: see %s", err, a.otherOwners(ctx, c, name), phrase.Command([]string{"billet", "tasks", "--context", name}))
	}
	return nil
}

// otherOwners returns a clause for a failed context in which other clients' tasks failed too.
// A context's name is pool-wide, and its verdict counts every owner's tasks.
func (a *app) otherOwners(ctx context.Context, c *client.Client, name string) string {
	self := cmp.Or(a.client, client.LoginName())
	var others []string
	for _, state := range []api.TaskState{api.Failed, api.Cancelled, api.Lost} {
		for t, err := range c.Tasks(ctx, client.TaskFilter{Context: name, State: state, Folded: true}) {
			if err != nil {
				return ""
			}
			if t.Owner != self && !slices.Contains(others, t.Owner) {
				others = append(others, t.Owner)
			}
		}
	}
	if len(others) == 0 {
		return ""
	}
	return ", counting those that " + strings.Join(others, " and ") + " submitted under that name"
}
