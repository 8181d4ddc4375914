package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/billet-sched/billet/internal/cli/output"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// logsAhead is how many tasks' output is being fetched at a time. Each holds a few messages at most.
const logsAhead = 32

// manyLogs prints the output of an array's or a context's tasks, one task after another in order of arrival.
// counts are those of its status, which has the forgotten tasks too.
func (a *app) manyLogs(
	ctx context.Context, c *client.Client, filter client.TaskFilter, counts map[api.TaskState]int, host string, opts client.OutputOptions,
) error {
	switch {
	case opts.Follow:
		return usage(errors.New(`--follow is for one task: for an array or a context, run "billet wait" first`))
	case opts.Attempt > 0:
		return usage(errors.New("--attempt is for one task, and not for an array or a context"))
	case host != "":
		return usage(errors.New("--host is for replicas, and not for an array or a context"))
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(logsAhead)
	// Only the task whose turn it is writes, or counts a failure.
	previous := make(chan struct{})
	close(previous)
	var started, unstarted, failed int
	for t, err := range c.Tasks(ctx, filter) {
		if err != nil || ctx.Err() != nil {
			return cmp.Or(group.Wait(), err, ctx.Err())
		}
		if t.Attempt == 0 {
			unstarted++
			continue
		}
		started++
		turn, done := previous, make(chan struct{})
		previous = done
		group.Go(func() error {
			defer close(done)
			err := a.labelledLogs(ctx, c, t, opts, turn)
			if err == nil || ctx.Err() != nil || errors.Is(err, client.ErrNoWorker) || errors.Is(err, client.ErrNoServer) {
				return err
			}
			failed++
			a.printError(fmt.Errorf("%s: %w", t.ID, err))
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if unstarted > 0 {
		a.notef("%d of %d tasks had not started", unstarted, started+unstarted)
	}
	total := 0
	for _, n := range counts {
		total += n
	}
	var missing []error
	if forgotten := total - started - unstarted; forgotten > 0 {
		missing = append(missing, fmt.Errorf("the pool has forgotten %d of %d tasks, so their output is missing", forgotten, total))
	}
	if failed > 0 {
		missing = append(missing, fmt.Errorf("the output of %d of %d tasks is missing or incomplete", failed, started))
	}
	return errors.Join(missing...)
}

// labelledLogs prints a task's output with its id on each line. It asks for the output
// at once, but neither writes nor returns before turn is closed.
func (a *app) labelledLogs(ctx context.Context, c *client.Client, t api.TaskStatus, opts client.OutputOptions, turn <-chan struct{}) error {
	stdout, stderr, flush := output.Labelled(t.ID, a.stdout, a.stderr)
	if a.json() {
		stdout, stderr, flush = a.outputStreams(&outputLine{Task: t.ID, Attempt: t.Attempt})
	}
	opts.Attempt = t.Attempt
	_, err := c.Output(ctx, t.ID, inTurn{turn, stdout}, inTurn{turn, stderr}, opts)
	<-turn
	flush()
	return err
}

// inTurn is a writer that waits for a channel to close.
type inTurn struct {
	turn <-chan struct{}
	w    io.Writer
}

func (t inTurn) Write(p []byte) (int, error) {
	<-t.turn
	return t.w.Write(p)
}
