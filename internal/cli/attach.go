package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/billet-sched/billet/internal/scheduler/gcpace"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// attach copies a task's output until the task ends. If ctx ends first, it cancels the
// task and keeps copying until the task has stopped. It calls onPlaced before the output of each attempt.
func (a *app) attach(ctx context.Context, c *client.Client, id string, onPlaced func()) (api.TaskStatus, error) {
	// The heap is so small that every chunk of heavy output would start a collection.
	gcpace.Start()
	placed, stop := a.followPending(ctx, c, id)
	defer stop()
	stdout := a.stdout
	if a.json() {
		stdout = a.stderr
	}
	copying, stopCopying := context.WithCancel(context.WithoutCancel(ctx))
	defer stopCopying()
	var task api.TaskStatus
	var copyErr error
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		onAttempt := func(n int) {
			placed()
			onPlaced()
			if n > 1 {
				a.notef("task %s: attempt %d", id, n)
			}
		}
		task, copyErr = c.Output(copying, id, stdout, a.stderr, client.OutputOptions{Attempt: 1, Follow: true, OnAttempt: onAttempt})
		if errors.Is(copyErr, client.ErrUnavailable) && !errors.Is(copyErr, client.ErrIncomplete) {
			// The last attempt has been copied whole.
			a.notef("some output of an earlier attempt may be missing: %v", copyErr)
			copyErr = nil
		}
	}()
	select {
	case <-copied:
		if ctx.Err() == nil || task.State.Final() {
			return task, copyErr
		}
		// Standard output was closed, as in "billet run -- yes | head".
		return task, errors.Join(copyErr, c.Cancel(copying, id))
	case <-ctx.Done():
	}
	if _, bySignal := errors.AsType[signalled](context.Cause(ctx)); bySignal {
		a.notef("cancelling task %s; interrupt again to leave at once", id)
	}
	if err := c.Cancel(copying, id); err != nil {
		stopCopying()
		<-copied
		return task, fmt.Errorf("cancel task %s: %w", id, err)
	}
	<-copied
	return task, copyErr
}
