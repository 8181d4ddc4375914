package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// agentRestartTimeouts is how many of the client's timeouts a reader waits for an agent
// that has fallen silent, once the attempt has ended.
const agentRestartTimeouts = 5

// These index what is kept for each of the two streams.
const stdoutIndex, stderrIndex = 0, 1

// copyAll writes each piece of output while the next is being fetched.
func (r *outputReader) copyAll(ctx context.Context, req protocol.ReadOutputRequest) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pieces := make(chan *protocol.Output, 1)
	var fetchErr, writeErr error
	go func() {
		defer close(pieces)
		fetchErr = r.fetchAll(ctx, req, pieces)
	}()
	for piece := range pieces {
		if writeErr != nil {
			continue
		}
		writeErr = r.write(piece)
		if writeErr != nil {
			cancel()
		}
	}
	if writeErr == nil {
		writeErr = cmp.Or(r.reportDropped(stdoutIndex), r.reportDropped(stderrIndex))
	}
	if writeErr != nil {
		return fmt.Errorf("write the output of %s: %w", r.id, writeErr)
	}
	return fetchErr
}

func (r *outputReader) fetchAll(ctx context.Context, req protocol.ReadOutputRequest, pieces chan<- *protocol.Output) error {
	req.Wait = r.opts.Follow
	// A reader that does not follow stops at what had been printed when it began.
	var goal int64
	for first := true; ; first = false {
		out, err := r.fetch(ctx, req, !first || r.follower.agentWasThere)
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
		progressed := out.Stdout.Next > req.Stdout || out.Stderr.Next > req.Stderr
		req.Stdout = max(req.Stdout, out.Stdout.Next)
		req.Stderr = max(req.Stderr, out.Stderr.Next)
		req.Reader.Tail = 0
		caughtUp := !progressed || req.Stdout+req.Stderr >= goal
		if out.Done || caughtUp && !r.opts.Follow {
			return nil
		}
	}
}

// fetch gets one piece. A silent agent may be restarting, so a follower keeps asking for as long
// as the pool believes that the attempt runs there. If the agent was there a moment ago, any
// reader also keeps asking for a while after the attempt's end.
func (r *outputReader) fetch(ctx context.Context, req protocol.ReadOutputRequest, wasThere bool) (*protocol.Output, error) {
	var retry backoff
	began := time.Now()
	lastTry := false
	for {
		reply, err := call(ctx, r.Client, protocol.OpOutput, &req, retryPolicy(r.opts.Follow))
		switch {
		case err == nil && reply.Output == nil:
			return nil, emptyReply(protocol.OpOutput)
		case err == nil && reply.Output.Error != "":
			return nil, errorOf(reply.Output.Error, ErrUnavailable)
		case err == nil:
			return reply.Output, nil
		case lastTry || !errors.Is(err, ErrUnavailable) || !r.opts.Follow && !wasThere:
			return nil, err
		}
		mayBeRestarting := wasThere && time.Since(began) < agentRestartTimeouts*r.timeout
		switch {
		case !r.opts.Follow:
			lastTry = !mayBeRestarting
		case req.Replica == "":
			// A replica needs no such look: once it is dropped, the query finds none.
			status, err := r.taskStatus(ctx)
			if err != nil {
				return nil, err
			}
			// An agent that has just returned to report the end gets one more try.
			ended, lost := attemptEnd(status, req.Attempt)
			lastTry = lost || ended && !mayBeRestarting
		}
		if err := retry.pause(ctx); err != nil {
			return nil, err
		}
	}
}

// attemptEnd reports whether an attempt has ended, and whether the pool ended it with no word from its process.
func attemptEnd(status api.TaskStatus, number int) (ended, lost bool) {
	if number == status.Attempt && status.State != api.Pending {
		return status.State.Final(), status.State == api.Lost
	}
	exited := slices.ContainsFunc(status.Retried, func(a api.Attempt) bool { return a.Number == number && a.ExitCode != nil })
	return true, !exited
}

// write writes a piece's runs in their order.
func (r *outputReader) write(piece *protocol.Output) error {
	left := [2][]byte{piece.Stdout.Data, piece.Stderr.Data}
	r.fromStore = piece.Stored
	r.unreported[stdoutIndex] += piece.Stdout.Dropped
	r.unreported[stderrIndex] += piece.Stderr.Dropped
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
	if err := r.reportDropped(stream); err != nil {
		return err
	}
	w := r.stdout
	if stream == stderrIndex {
		w = r.stderr
	}
	_, err := w.Write(data)
	return err
}

// reportDropped tells of a gap in a stream once, though it may have taken several pieces to cross.
func (r *outputReader) reportDropped(stream int) error {
	n := r.unreported[stream]
	if n == 0 {
		return nil
	}
	r.unreported[stream] = 0
	name := "stdout"
	if stream == stderrIndex {
		name = "stderr"
	}
	cause := "the host's limit on output or for lack of disk space"
	if r.fromStore {
		cause = "the host's or the pool's limits on output"
	}
	_, err := fmt.Fprintf(r.stderr, "\n[billet: %d bytes of %s were dropped, by %s]\n", n, name, cause)
	return err
}
