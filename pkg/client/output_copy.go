package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// agentRestartTimeouts multiplies the timeout for an agent that has fallen silent under a reader
// of an attempt that has ended.
const agentRestartTimeouts = 5

var streamNames = [2]string{"stdout", "stderr"}

// copyAll writes each piece of output while the next is being fetched.
func (r *outputReader) copyAll(ctx context.Context, q protocol.ReadOutputRequest) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pieces := make(chan *protocol.Output, 1)
	var fetchErr, writeErr error
	go func() {
		defer close(pieces)
		fetchErr = r.fetchAll(ctx, q, pieces)
	}()
	for piece := range pieces {
		if writeErr != nil {
			continue
		}
		if writeErr = r.write(piece); writeErr != nil {
			cancel()
		}
	}
	if writeErr == nil {
		writeErr = cmp.Or(r.sayDropped(0), r.sayDropped(1))
	}
	if writeErr != nil {
		return fmt.Errorf("write the output of %s: %w", r.id, writeErr)
	}
	return fetchErr
}

func (r *outputReader) fetchAll(ctx context.Context, q protocol.ReadOutputRequest, pieces chan<- *protocol.Output) error {
	q.Wait = r.opts.Follow
	// A reader that does not follow stops at what had been printed when it began.
	var goal int64
	for first := true; ; first = false {
		out, err := r.fetch(ctx, q, !first || r.follower.sawItRun)
		if err != nil {
			return err
		}
		pieces <- out
		if out.Cut != "" {
			return errorOf(fmt.Sprintf("the output of %s may be incomplete: %s", r.id, out.Cut), ErrIncomplete)
		}
		if first {
			goal = cmp.Or(out.Printed, math.MaxInt64)
		}
		progressed := out.Stdout.Next > q.Stdout || out.Stderr.Next > q.Stderr
		q.Stdout, q.Stderr, q.Reader.Tail = max(q.Stdout, out.Stdout.Next), max(q.Stderr, out.Stderr.Next), 0
		if out.Done || !r.opts.Follow && (!progressed || q.Stdout+q.Stderr >= goal) {
			return nil
		}
	}
}

// fetch gets one piece. A silent agent may be restarting, so a follower keeps asking for as long
// as the pool believes that the attempt runs there. If the agent was there a moment ago, any
// reader also keeps asking for a while after the attempt's end.
func (r *outputReader) fetch(ctx context.Context, q protocol.ReadOutputRequest, wasThere bool) (*protocol.Output, error) {
	var retry backoff
	began := time.Now()
	for over := false; ; {
		reply, err := call(ctx, r.Client, protocol.OpOutput, &q, retryPolicy(r.opts.Follow))
		switch {
		case err == nil && reply.Output == nil:
			return nil, emptyReply(protocol.OpOutput)
		case err == nil && reply.Output.Error != "":
			return nil, errorOf(reply.Output.Error, ErrUnavailable)
		case err == nil:
			return reply.Output, nil
		case over || !errors.Is(err, ErrUnavailable) || !r.opts.Follow && !wasThere:
			return nil, err
		}
		patient := wasThere && time.Since(began) < agentRestartTimeouts*r.timeout
		switch {
		case !r.opts.Follow:
			over = !patient
		case q.Replica == "":
			// A replica needs no such look: once it is dropped, the query finds none.
			status, err := r.taskStatus(ctx)
			if err != nil {
				return nil, err
			}
			// An agent that has just returned to report the end gets one more try.
			givenUp := status.Attempt != q.Attempt || status.State == api.Pending || status.State == api.Lost
			over = givenUp || status.State.Final() && !patient
		}
		if err := retry.pause(ctx); err != nil {
			return nil, err
		}
	}
}

// write writes a piece's runs in their order.
func (r *outputReader) write(piece *protocol.Output) error {
	left := [2][]byte{piece.Stdout.Data, piece.Stderr.Data}
	r.unsaid[0] += piece.Stdout.Dropped
	r.unsaid[1] += piece.Stderr.Dropped
	r.dropped += piece.Stdout.Dropped + piece.Stderr.Dropped
	for i := 0; len(left[0])+len(left[1]) > 0; i++ {
		stream := i % 2
		n := len(left[stream])
		if i < len(piece.Runs) {
			n = min(n, piece.Runs[i])
		}
		if n <= 0 {
			continue
		}
		if err := r.writeRun(stream, left[stream][:n]); err != nil {
			return err
		}
		left[stream] = left[stream][n:]
	}
	return nil
}

func (r *outputReader) writeRun(stream int, data []byte) error {
	r.follower.writing.Store(true)
	defer r.follower.writing.Store(false)
	r.follower.wrote.Store(true)
	if err := r.sayDropped(stream); err != nil {
		return err
	}
	_, err := [2]io.Writer{r.stdout, r.stderr}[stream].Write(data)
	return err
}

// sayDropped tells of a gap in a stream once, though it may have taken several pieces to cross.
func (r *outputReader) sayDropped(stream int) error {
	n := r.unsaid[stream]
	if n == 0 {
		return nil
	}
	r.unsaid[stream] = 0
	_, err := fmt.Fprintf(r.stderr, "\n[billet: %d bytes of %s were dropped, by the host's limit on output or for lack of disk space]\n", n, streamNames[stream])
	return err
}
