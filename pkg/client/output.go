package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// ErrIncomplete means that some of a task's output could not be copied.
var ErrIncomplete = errors.New("incomplete")

// OutputOptions chooses what Output copies.
type OutputOptions struct {
	// Attempt counts from 1. Zero means the latest.
	Attempt int
	// Follow waits for the attempt to start and end, and goes on with each later
	// attempt until the task has ended. The task is slowed rather than let get so
	// far ahead that the host would drop what has not been copied.
	Follow bool
	// Tail, if above zero, begins with the last so many bytes of both streams together.
	// Such a reader never slows the task.
	Tail int64
	// OnAttempt, if set, is called with each attempt's number before its output.
	OnAttempt func(attempt int)
}

// Output copies what a task printed to stdout and stderr, in the order written. A task
// that has not started has no output, which is no error.
//
// It returns the task's status, which is final after following, and still good with
// either of these errors:
//
//   - ErrIncomplete: some output is missing. Where the host has dropped bytes, a line
//     on stderr says how many.
//   - ErrUnavailable: the host that ran an attempt cannot give its output, and the pool has not
//     stored it. This matches ErrIncomplete too, unless a later attempt replaced that one.
func (c *Client) Output(ctx context.Context, id string, stdout, stderr io.Writer, opts OutputOptions) (api.TaskStatus, error) {
	if opts.Attempt < 0 {
		return api.TaskStatus{}, fmt.Errorf("attempt %d: attempts count from 1", opts.Attempt)
	}
	status, err := c.status(ctx, &protocol.StatusRequest{Task: id, Wait: opts.Follow}, retryPolicy(opts.Follow))
	if err != nil {
		return status, err
	}
	if status.Counts != nil {
		return status, fmt.Errorf("%s is an array: pick one of its tasks, as in %s", id, api.MemberID(id, 0))
	}
	r := &outputReader{Client: c, id: id, stdout: stdout, stderr: stderr, opts: opts}
	attempt := cmp.Or(opts.Attempt, status.Attempt, 1)
	switch {
	case opts.Follow:
		return r.followFrom(ctx, attempt, status)
	case attempt <= status.Attempt:
		err := r.copy(ctx, attempt)
		if err != nil && !isMissing(err) {
			return status, err
		}
		return status, r.missingError(err)
	case opts.Attempt > 0:
		return status, errorOf(fmt.Sprintf("task %s has no attempt %d: it has had %d", id, attempt, status.Attempt), ErrNotFound)
	}
	return status, nil
}

// ReplicaOutput copies what a replica has printed, as Output does for a task. The
// id is that of its api.ReplicaStatus. With follow it goes on, through restarts,
// until the replica is dropped.
//
// A replica's log rolls for as long as it lives, and no reader slows it. So bytes that
// the host has dropped are no error, though a line on stderr says how many they were.
func (c *Client) ReplicaOutput(ctx context.Context, id string, stdout, stderr io.Writer, follow bool) error {
	r := &outputReader{Client: c, id: "replica " + id, stdout: stdout, stderr: stderr, opts: OutputOptions{Follow: follow}}
	if !follow {
		return r.copyAll(ctx, protocol.ReadOutputRequest{Replica: id})
	}
	// This tells an id that is unknown from one that is dropped while it is followed.
	probe := protocol.ReadOutputRequest{Replica: id, Reader: protocol.OutputReader{Renew: true}}
	if _, err := call(ctx, c, protocol.OpOutput, &probe, untilCancelled); err != nil && !errors.Is(err, ErrUnavailable) {
		return err
	}
	if err := r.copyAll(ctx, protocol.ReadOutputRequest{Replica: id}); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

// outputReader is one call of Output or ReplicaOutput.
type outputReader struct {
	*Client
	id             string
	stdout, stderr io.Writer
	opts           OutputOptions
	follower       follower
	// dropped counts the bytes that hosts did not have.
	dropped int64
	// unreported counts, for stdout and stderr, the dropped bytes that no line on stderr has mentioned yet.
	unreported [2]int64
	// fromStore means that the latest piece came from the pool's store.
	fromStore bool
}

// isMissing reports whether an attempt's copy ended because the rest is not to be had.
func isMissing(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrIncomplete)
}

// missingError returns the error for all that is missing, given how the copy of the last attempt ended.
func (r *outputReader) missingError(last error) error {
	var dropped error
	if r.dropped > 0 {
		dropped = errorOf(fmt.Sprintf("the output of %s is incomplete: %d bytes are missing", r.id, r.dropped), ErrIncomplete)
	}
	if last != nil {
		last = errorOf(last.Error(), ErrIncomplete, last)
	}
	return errors.Join(dropped, last)
}

// followFrom copies an attempt and each later one, until the task has ended.
func (r *outputReader) followFrom(ctx context.Context, attempt int, status api.TaskStatus) (api.TaskStatus, error) {
	if r.opts.Tail <= 0 {
		stop := r.startFollower(ctx)
		defer stop()
	}
	// last is why output of the latest attempt is missing, and replaced the same for an earlier one.
	var last, replaced error
	for {
		var err error
		switch {
		case attempt <= status.Attempt:
			// A lost host takes its output with it, but the next attempt has its own.
			if last != nil {
				replaced = errorOf(last.Error(), ErrUnavailable)
				last = nil
			}
			r.follower.agentWasThere = !status.State.Final() || r.hasJustExited(status)
			err = r.copy(ctx, attempt)
			if isMissing(err) {
				last = err
				err = nil
			}
			attempt++
		case status.State.Final():
			return status, errors.Join(replaced, r.missingError(last))
		default:
			status, err = r.nextStatus(ctx, status)
		}
		if err != nil {
			return status, err
		}
	}
}

// hasJustExited reports whether a task's agent gave its exit code a moment ago, as that of a short
// task does before its submitter first looks. Clocks that differ change only how long a reader waits.
func (r *outputReader) hasJustExited(status api.TaskStatus) bool {
	return status.ExitCode != nil && status.Ended != nil && time.Since(*status.Ended) < r.timeout
}

// nextStatus waits briefly for a pending task to be placed, or another to end.
func (r *outputReader) nextStatus(ctx context.Context, last api.TaskStatus) (api.TaskStatus, error) {
	if final := r.follower.final.Load(); final != nil {
		return *final, nil
	}
	if last.State != api.Pending {
		reply, err := call(ctx, r.Client, protocol.OpWait, &protocol.WaitRequest{Tasks: []string{r.id}}, untilCancelled)
		if err != nil {
			return last, err
		}
		if len(reply.Tasks) > 0 {
			return reply.Tasks[0], nil
		}
	}
	return r.status(ctx, &protocol.StatusRequest{Task: r.id, Wait: true}, untilCancelled)
}

// copy writes one attempt's output: all of it when following, or what there is.
func (r *outputReader) copy(ctx context.Context, attempt int) error {
	if r.opts.OnAttempt != nil {
		r.opts.OnAttempt(attempt)
	}
	r.follower.attempt.Store(int64(attempt))
	reader := protocol.OutputReader{Follower: r.follower.name, Tail: r.opts.Tail}
	r.opts.Tail = 0
	err := r.copyAll(ctx, protocol.ReadOutputRequest{Task: r.id, Attempt: attempt, Reader: reader})
	if err != nil && !isMissing(err) {
		r.releaseHold(ctx, attempt)
	}
	return err
}
