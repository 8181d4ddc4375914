package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/billet-sched/billet/internal/scheduler/gcpace"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/client"
)

// attend copies a task's output until it ends. If ctx ends first it cancels the
// task, and stays for what that prints as it stops.
func (a *app) attend(ctx context.Context, c *client.Client, id string) (api.TaskStatus, error) {
	// With so small a heap, each piece of a flood would start a collection.
	gcpace.Start()
	placed, stop := a.followPending(ctx, c, id)
	defer stop()
	stdout := a.stdout
	if a.json() {
		stdout = a.stderr
	}
	staying, leave := context.WithCancel(context.WithoutCancel(ctx))
	defer leave()
	var task api.TaskStatus
	var copyErr error
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		task, copyErr = c.Output(staying, id, stdout, a.stderr, client.OutputOptions{Attempt: 1, Follow: true, OnAttempt: func(n int) {
			if placed(); n > 1 {
				a.notef("task %s: attempt %d", id, n)
			}
		}})
		if errors.Is(copyErr, client.ErrUnavailable) && !errors.Is(copyErr, client.ErrIncomplete) {
			// The attempt that counts has been copied whole.
			a.notef("some output of an earlier attempt may be missing: %v", copyErr)
			copyErr = nil
		}
	}()
	select {
	case <-copied:
		if ctx.Err() == nil || task.State.Final() {
			return task, copyErr
		}
		// Its reader has gone, as in "billet run -- yes | head".
		return task, errors.Join(copyErr, c.Cancel(staying, id))
	case <-ctx.Done():
	}
	if _, bySignal := errors.AsType[signalled](context.Cause(ctx)); bySignal {
		a.notef("cancelling task %s; interrupt again to leave at once", id)
	}
	if err := c.Cancel(staying, id); err != nil {
		leave()
		<-copied
		return task, fmt.Errorf("cancel task %s: %w", id, err)
	}
	<-copied
	return task, copyErr
}
