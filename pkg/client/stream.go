package client

import (
	"context"
	"errors"
	"iter"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// Position is where to start reading a stream: Now, Beginning, or the sequence
// of the first item wanted. To resume after an item, use its Seq plus one.
type Position uint64

const (
	// Now is fixed when Events or Activity is called, not when the loop over its
	// result begins. So call it, submit, and then read: nothing is missed.
	Now Position = 0
	// Beginning is the oldest item that the stream still holds.
	Beginning Position = 1
)

// Events yields the pool's events in order, each once, and waits for more. An error ends
// the sequence. It is a *TrimmedError if the stream no longer holds the next event, and
// the context's if that ended.
func (c *Client) Events(ctx context.Context, from Position) iter.Seq2[api.Event, error] {
	return follow(ctx, c, protocol.OpEvents, from, func(e *api.Event, m protocol.Message) { e.Traceparent = m.Traceparent })
}

// Activity yields the pool's activity records, as Events does events. But where
// records are no longer held, Seq only jumps.
func (c *Client) Activity(ctx context.Context, from Position) iter.Seq2[activity.Record, error] {
	return follow(ctx, c, protocol.OpActivity, from, func(r *activity.Record, m protocol.Message) { r.Seq = m.Seq })
}

// streamOp is protocol.OpEvents or protocol.OpActivity.
type streamOp = protocol.Op[*protocol.StreamRequest, protocol.StreamReply]

// follow yields a stream's items. complete gives each what its message carries outside the body.
func follow[T any](
	ctx context.Context, c *Client, op streamOp, from Position, complete func(*T, protocol.Message),
) iter.Seq2[T, error] {
	start := uint64(from)
	if from == Now {
		reply, err := call(ctx, c, op, &protocol.StreamRequest{}, untilTimeout)
		if err != nil {
			return func(yield func(T, error) bool) { yield(*new(T), err) }
		}
		start = max(reply.Next, uint64(Beginning))
	}
	return func(yield func(T, error) bool) {
		next := start
		for {
			messages, err := c.read(ctx, op, next)
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, m := range messages {
				if op == protocol.OpEvents && m.Seq > next && next != uint64(Beginning) {
					yield(*new(T), &TrimmedError{Wanted: next, Next: m.Seq})
					return
				}
				next = m.Seq + 1
				var item T
				// A message that cannot be read was not published by a worker, and must not stop every reader.
				if err := bus.Decode(m.Data, m.Encoding, &item); err != nil {
					continue
				}
				complete(&item, m)
				if !yield(item, nil) {
					return
				}
			}
		}
	}
}

// read is one long poll. A worker can be back before its streams are.
func (c *Client) read(ctx context.Context, op streamOp, from uint64) ([]protocol.Message, error) {
	var retry backoff
	for {
		reply, err := call(ctx, c, op, &protocol.StreamRequest{From: from, Wait: true}, untilCancelled)
		if err == nil {
			return reply.Messages, nil
		}
		if !errors.Is(err, ErrUnavailable) {
			return nil, err
		}
		if err := retry.pause(ctx); err != nil {
			return nil, err
		}
	}
}
