package scheduler

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/pkg/bus"
)

func (qs *queries) output(q *query) *protocol.Answer {
	if q.Replica != "" {
		return qs.replicaOutput(q)
	}
	if qs.state.TaskState(q.Task) == "" {
		where, ok := qs.followers.recall(q)
		if !ok {
			return qs.noTask(q.Task)
		}
		return qs.outputAt(q, where)
	}
	where, ok := qs.state.Attempt(q.Task, q.Attempt)
	if !ok {
		return failure(protocol.NotFound, "task %s has had no attempt %d", q.Task, max(1, q.Attempt))
	}
	qs.followers.remember(q, where)
	return qs.outputAt(q, where)
}

func (qs *queries) replicaOutput(q *query) *protocol.Answer {
	where, ok := qs.state.Replica(q.Replica)
	if !ok {
		return failure(protocol.NotFound, "pool %s has no replica %q", qs.Pool, q.Replica)
	}
	return qs.outputAt(q, where)
}

func (qs *queries) outputAt(q *query, where core.Whereabouts) *protocol.Answer {
	if !qs.state.MayTouch(q.client, where.Owner) {
		return failure(protocol.Forbidden, "%s belongs to %s, and only its owner or an administrator may read its output", cmp.Or(q.Task, "the replica"), where.Owner)
	}
	return qs.later(q, func(ctx context.Context) *protocol.Answer { return qs.fetch(ctx, q, where) })
}

// fetch asks an attempt's host for its output, and passes that on as it is. It returns nil once it has.
func (qs *queries) fetch(ctx context.Context, q *query, where core.Whereabouts) *protocol.Answer {
	request := protocol.OutputRequest{Key: where.Key, Stdout: q.Stdout, Stderr: q.Stderr, Wait: q.Wait, Ended: where.Ended, Ran: where.Ran, Reader: q.Reader}
	reply, err := within(ctx, protocol.MaxHold+protocol.MaxHold/2, func(ctx context.Context) (*nats.Msg, error) {
		return askOutput(ctx, qs.Conn, qs.pool, where.Host, codec.MustMarshal(request))
	})
	if err == nil {
		err = codec.Check(reply.Data)
	}
	if err == nil {
		err = codec.Lend(outputAnswer{reply.Data}, func(data []byte) error { return qs.Conn.Publish(q.reply, data) })
	}
	if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("its agent does not answer")
	}
	if err != nil {
		return failure(protocol.Unavailable, "the output of %s is on host %s: %v", cmp.Or(q.Task, "the replica"), where.Host, err)
	}
	return nil
}

// outputAnswer encodes as a wire.Answer with only its Output.
type outputAnswer struct {
	Output codec.Raw `json:"output"`
}

// askOutput sends a host a request for output, and returns its answer. The reply
// subject names the host, so that no host needs a way into a worker's inbox, where
// it could pass for JetStream.
func askOutput(ctx context.Context, nc *nats.Conn, pool bus.Pool, host string, request []byte) (*nats.Msg, error) {
	sub, err := nc.SubscribeSync(pool.Chunk(host, rand.Text()))
	if err != nil {
		return nil, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	if err := nc.PublishRequest(pool.Output(host), sub.Subject, request); err != nil {
		return nil, err
	}
	return sub.NextMsgWithContext(ctx)
}
