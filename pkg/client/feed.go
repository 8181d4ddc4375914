package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/billet-sched/billet/internal/platform/peek"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// How much of an input is kept for another attempt. Any task may get one, as when its host is drained.
const (
	keptForRetries = 1 << 30
	keptOtherwise  = 16 << 20
)

// Feed sends input to a task that was submitted with Stdin, and must have its ID. It returns once the task
// or ctx has ended. Run it beside Output. For a terminal, resized gives the window's new sizes, and the end of
// ctx hangs it up. Otherwise resized may be nil.
//
// Of a file, a socket or, on Linux, a pipe, Feed consumes only what the task has read. It reads any other reader
// ahead, and may leave one Read waiting. If Feed stops or a Read fails, a task that reads on fails.
//
// Each attempt gets the input from its start. If that is no longer to be had, Feed cancels the task. The error matches
// errors.ErrUnsupported if an optional input was not sent, because the host's agent is of an earlier release.
func (c *Client) Feed(ctx context.Context, task api.Task, input io.Reader, resized <-chan api.Terminal) error {
	if task.Stdin == nil || task.ID == "" {
		return errors.New("only a task with an ID and Stdin can be fed")
	}
	stream := peek.New(input, keptOf(task))
	defer stream.Close()
	var unsupported error
	for past := ""; ; {
		f := &feeder{session: &session{c: c, task: task.ID, past: past, caller: task.Stdin.From}, stream: stream}
		final, err := f.feedAttempt(ctx, task.Stdin.Terminal != nil, resized)
		if errors.Is(err, errors.ErrUnsupported) {
			unsupported = err
		} else if err != nil {
			return fmt.Errorf("task %s: %w", task.ID, err)
		}
		if final || ctx.Err() != nil {
			return unsupported
		}
		past = f.key
	}
}

func keptOf(task api.Task) int64 {
	switch {
	case task.Stdin.Terminal != nil:
		// What was typed answered what was shown, and may be a password.
		return 0
	case task.Retries > 0 || task.Preemptible:
		return keptForRetries
	}
	return keptOtherwise
}

// feedAttempt feeds the task's next attempt to its end, and reports true if there is none.
func (f *feeder) feedAttempt(ctx context.Context, terminal bool, resized <-chan api.Terminal) (final bool, err error) {
	if f.past != "" {
		if final, err := f.rewind(ctx); final || err != nil || ctx.Err() != nil {
			return final, err
		}
	}
	var controlling sync.WaitGroup
	defer controlling.Wait()
	attempt, stop := context.WithCancel(ctx)
	defer stop()
	for {
		reply, err := f.step(ctx)
		if reply != nil && reply.Key != "" && f.key == "" {
			f.key = reply.Key
		}
		switch {
		case ctx.Err() != nil && err != nil && !errors.Is(err, errors.ErrUnsupported):
			return false, f.stop(ctx, terminal)
		case err != nil && reply == nil:
			f.leave(ctx, err.Error())
			return false, err
		case err != nil:
			return false, err
		case reply.Final || reply.State.Ended:
			return reply.Final, nil
		case f.answered && resized != nil:
			sizes := resized
			controlling.Go(func() { _ = f.control(attempt, sizes, nil) })
			resized = nil
		}
	}
}

// rewind waits for another attempt and goes back to the start for it. It reports true if there is none.
func (f *feeder) rewind(ctx context.Context) (final bool, _ error) {
	for {
		reply, err := f.ask(ctx, protocol.SessionRequest{}, untilCancelled)
		switch {
		case ctx.Err() != nil || errors.Is(err, ErrNotFound):
			return true, nil
		case reply == nil:
			return false, err
		case reply.Final:
			return true, nil
		case reply.Key == "":
			continue
		}
		if err := f.stream.Rewind(); err != nil {
			err = fmt.Errorf("it is cancelled, because its next attempt cannot be given the same standard input: %w", err)
			return false, errors.Join(err, f.c.Cancel(ctx, f.task))
		}
		return false, nil
	}
}

// stop is for the end of the context. Only a host that takes no input at all is worth an error then.
func (f *feeder) stop(ctx context.Context, terminal bool) error {
	if terminal {
		f.leave(ctx, reasonLeft)
	} else if err := f.settle(ctx); errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
