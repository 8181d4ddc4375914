package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/billet-sched/billet/internal/wire"
	"github.com/billet-sched/billet/pkg/api"
)

// OutputOptions chooses what Output copies.
type OutputOptions struct {
	// Attempt counts from 1. Zero means the latest.
	Attempt int
	// Follow waits for the attempt to start and end, and goes on with each later
	// attempt until the task has ended.
	Follow bool
	// OnAttempt, if set, is called with each attempt's number before its output.
	OnAttempt func(attempt int)
}

// Output copies what a task printed to stdout and stderr. Where the host's cap on
// output has removed some, a line on stderr says how much. A task that has not
// started has no output, which is no error.
//
// It returns the task's status, which is final after following. Output stays on
// the host that ran the attempt: if that cannot give it, the error matches
// ErrUnavailable, and the status is still good.
func (c *Client) Output(ctx context.Context, id string, stdout, stderr io.Writer, opts OutputOptions) (api.TaskStatus, error) {
	if opts.Attempt < 0 {
		return api.TaskStatus{}, fmt.Errorf("attempt %d: attempts count from 1", opts.Attempt)
	}
	status, err := c.status(ctx, wire.Query{Task: id, Wait: opts.Follow}, persistence(opts.Follow))
	if err != nil {
		return status, err
	}
	if status.Counts != nil {
		return status, fmt.Errorf("%s is an array: pick one of its tasks, as in %s", id, api.MemberID(id, 0))
	}
	r := outputReader{Client: c, id: id, stdout: stdout, stderr: stderr, opts: opts}
	attempt := cmp.Or(opts.Attempt, status.Attempt, 1)
	switch {
	case opts.Follow:
		return r.followFrom(ctx, attempt, status)
	case attempt <= status.Attempt:
		return status, r.copy(ctx, attempt)
	case opts.Attempt > 0:
		return status, errorOf(fmt.Sprintf("task %s has no attempt %d: it has had %d", id, attempt, status.Attempt), ErrNotFound)
	}
	return status, nil
}

// ReplicaOutput copies what a replica has printed, as Output does for a task. The
// id is that of its api.ReplicaStatus. With follow it goes on, through restarts,
// until the replica is dropped.
func (c *Client) ReplicaOutput(ctx context.Context, id string, stdout, stderr io.Writer, follow bool) error {
	r := outputReader{Client: c, id: "replica " + id, stdout: stdout, stderr: stderr, opts: OutputOptions{Follow: follow}}
	if !follow {
		return r.copyAll(ctx, wire.Query{Replica: id})
	}
	// This tells an id that is unknown from one that is dropped while it is followed.
	if _, err := c.ask(ctx, wire.OpOutput, wire.Query{Replica: id}, outlast); err != nil && !errors.Is(err, ErrUnavailable) {
		return err
	}
	if err := r.copyAll(ctx, wire.Query{Replica: id}); !errors.Is(err, ErrNotFound) {
		return err
	}
	return nil
}

type outputReader struct {
	*Client
	id             string
	stdout, stderr io.Writer
	opts           OutputOptions
}

func (r outputReader) followFrom(ctx context.Context, attempt int, status api.TaskStatus) (api.TaskStatus, error) {
	var unavailable error
	for {
		var err error
		switch {
		case attempt <= status.Attempt:
			// A lost host takes its output with it, but the next attempt has its own.
			if err = r.copy(ctx, attempt); errors.Is(err, ErrUnavailable) {
				unavailable, err = err, nil
			}
			attempt++
		case status.State.Final():
			return status, unavailable
		default:
			status, err = r.nextStatus(ctx, status)
		}
		if err != nil {
			return status, err
		}
	}
}

// nextStatus waits briefly for a pending task to be placed, or another to end.
func (r outputReader) nextStatus(ctx context.Context, last api.TaskStatus) (api.TaskStatus, error) {
	if last.State != api.Pending {
		answer, err := r.ask(ctx, wire.OpWait, wire.Query{Tasks: []string{r.id}}, outlast)
		if err != nil {
			return last, err
		}
		if len(answer.Tasks) > 0 {
			return answer.Tasks[0], nil
		}
	}
	return r.status(ctx, wire.Query{Task: r.id, Wait: true}, outlast)
}

// copy writes one attempt's output: all of it when following, or what there is.
func (r outputReader) copy(ctx context.Context, attempt int) error {
	if r.opts.OnAttempt != nil {
		r.opts.OnAttempt(attempt)
	}
	return r.copyAll(ctx, wire.Query{Task: r.id, Attempt: attempt})
}

func (r outputReader) copyAll(ctx context.Context, q wire.Query) error {
	for q.Wait = r.opts.Follow; ; {
		out, err := r.fetch(ctx, q)
		if err != nil {
			return err
		}
		if err := errors.Join(r.write(r.stdout, "stdout", out.Stdout), r.write(r.stderr, "stderr", out.Stderr)); err != nil {
			return fmt.Errorf("write the output of %s: %w", r.id, err)
		}
		progressed := out.Stdout.Next > q.Stdout || out.Stderr.Next > q.Stderr
		if out.Done || !r.opts.Follow && !progressed {
			return nil
		}
		q.Stdout, q.Stderr = max(q.Stdout, out.Stdout.Next), max(q.Stderr, out.Stderr.Next)
	}
}

// fetch gets one piece. A follower keeps asking a silent host for as long as the
// pool believes that the attempt runs there, since its agent may be restarting.
func (r outputReader) fetch(ctx context.Context, q wire.Query) (*wire.Output, error) {
	var retry retrier
	for over := false; ; {
		answer, err := r.ask(ctx, wire.OpOutput, q, persistence(r.opts.Follow))
		switch {
		case err == nil && answer.Output == nil:
			return nil, incomplete(wire.OpOutput)
		case err == nil && answer.Output.Error != "":
			return nil, errorOf(answer.Output.Error, ErrUnavailable)
		case err == nil:
			return answer.Output, nil
		case over || !r.opts.Follow || !errors.Is(err, ErrUnavailable):
			return nil, err
		}
		// A replica needs no such look: once it is dropped, the query finds none.
		if q.Replica == "" {
			status, err := r.status(ctx, wire.Query{Task: r.id}, outlast)
			if err != nil {
				return nil, err
			}
			// An agent that has just returned to report the end gets one more try.
			over = status.Attempt != q.Attempt || status.State == api.Pending || status.State.Final()
		}
		if err := retry.pause(ctx); err != nil {
			return nil, err
		}
	}
}

func (r outputReader) write(w io.Writer, stream string, chunk wire.Chunk) error {
	if chunk.Dropped > 0 {
		if _, err := fmt.Fprintf(r.stderr, "\n[billet: %d bytes of %s were dropped by the cap on output]\n", chunk.Dropped, stream); err != nil {
			return err
		}
	}
	if len(chunk.Data) == 0 {
		return nil
	}
	_, err := w.Write(chunk.Data)
	return err
}
