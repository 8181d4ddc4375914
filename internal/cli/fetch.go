package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/billet-sched/billet/internal/text/phrase"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// maxNotedTasks is how many tasks without outputs get a line each.
const maxNotedTasks = 10

func newFetch(a *app) *cobra.Command {
	var dir string
	var options client.FetchOptions
	cmd := a.onTasksOrContext(&cobra.Command{
		Use:   "fetch ID | --context NAME",
		Short: "Write the files that a task, an array or a context has made",
		Long: `Write a task's outputs beneath a directory, under the paths that they had. Those of an
array's tasks go to DIR/0, DIR/1 and so on, and those of a context's tasks to DIR/ID.

Each file appears whole or not at all, and replaces a file of its name. The exit code
is 1 if a task has not ended or stored nothing; the others' outputs are still written.`,
		Example: `  billet fetch build-7
  billet fetch sweep --to results
  billet fetch --context nightly --to results`,
	}, func(ctx context.Context, c *client.Client, ids []string) error {
		fetched, err := c.Fetch(ctx, ids[0], dir, options)
		if err != nil {
			return err
		}
		return a.printFetched(fetched, options.Attempt)
	}, func(ctx context.Context, c *client.Client, name string) error {
		fetched, err := c.FetchContext(ctx, name, dir)
		if err != nil {
			return err
		}
		return a.printFetched(fetched, 0)
	})
	cmd.Args = cobra.MatchAll(cmd.Args, func(cmd *cobra.Command, ids []string) error {
		switch {
		case len(ids) > 1:
			return errors.New("give one id: for the directory to write to, use --to")
		case cmd.Flags().Changed("attempt") && (len(ids) == 0 || options.Attempt < 1):
			return errors.New("--attempt counts from 1, and is for a single task")
		case dir == "":
			return errors.New("--to: the path is empty")
		}
		return nil
	})
	cmd.Flags().StringVar(&dir, "to", ".", "`directory` to write to, which is created if need be")
	cmd.Flags().IntVar(&options.Attempt, "attempt", 0, "`number` of the attempt, from 1 (default the last)")
	return cmd
}

// printFetched reports what was written, and returns an error that names the tasks that gave nothing.
func (a *app) printFetched(fetched []client.Fetched, attempt int) error {
	var faults []error
	for _, f := range fetched {
		switch {
		case f.Dir == "":
			faults = append(faults, notFetched(f, attempt))
		case !a.json():
			a.stdout.Linef("%s: wrote %s (%s) to %s", f.Task, phrase.Counted(f.Files, "file"), sizeText(f.Bytes), f.Dir)
		}
	}
	if rest := len(faults) - maxNotedTasks; rest > 0 {
		faults = append(faults[:maxNotedTasks], fmt.Errorf("and %s gave nothing", phrase.Counted(rest, "more task")))
	}
	if a.json() {
		faults = append(faults, a.stdout.JSON(fetched))
	}
	return errors.Join(faults...)
}

func notFetched(f client.Fetched, attempt int) error {
	switch {
	case attempt > 0:
		return fmt.Errorf("attempt %d of task %s has stored no outputs", attempt, f.Task)
	case !f.State.Final():
		return fmt.Errorf(`task %s is %s, and has no outputs until it ends: use "billet wait %[1]s"`, f.Task, f.State)
	}
	return fmt.Errorf(`task %s %s, and stored no outputs: see "billet status %[1]s"`, f.Task, outcomeText(f.State, ""))
}

// fetchAfterRun writes the outputs of a task that run has seen end beneath the current directory.
func (a *app) fetchAfterRun(ctx context.Context, c *client.Client, task api.TaskStatus) error {
	// A task that was never placed has stored nothing.
	if len(task.Outputs) == 0 || task.Attempt == 0 {
		return nil
	}
	fetched, err := c.Fetch(ctx, task.ID, ".", client.FetchOptions{})
	switch {
	case ctx.Err() != nil && err != nil:
		a.notef(`the outputs were not written: get them with "billet fetch %s"`, task.ID)
		return ctx.Err()
	case err != nil:
		return errors.Join(err, fmt.Errorf(`the pool keeps the outputs: get them with "billet fetch %s --to DIR"`, task.ID))
	case task.State == api.Succeeded && (len(fetched) == 0 || fetched[0].Dir == ""):
		return fmt.Errorf("task %s succeeded, but the pool does not have its outputs", task.ID)
	}
	return nil
}
