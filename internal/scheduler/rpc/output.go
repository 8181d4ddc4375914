package rpc

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/scheduler/core"
)

// agentTimeout allows for a request that the agent holds.
const agentTimeout = protocol.MaxHold * 3 / 2

// output passes on the output of an attempt or a replica, from its host or from the store.
func (s *Server) output(c *Call, req *protocol.ReadOutputRequest) (*protocol.OutputReply, error) {
	where, err := s.locateOutput(req)
	if err != nil {
		return nil, err
	}
	what := cmp.Or(req.Task, "the replica")
	if !s.State.MayTouch(c.client, where.Owner) {
		return nil, failure(protocol.Forbidden,
			"%s belongs to %s, and only its owner or an administrator may read its output", what, where.Owner)
	}
	request := protocol.OutputRequest{
		Key: where.Key, Ended: where.Ended, Ran: where.Ran,
		Stdout: req.Stdout, Stderr: req.Stderr, Wait: req.Wait, Reader: req.Reader,
	}
	return inBackground(s, c, func(ctx context.Context) (*protocol.OutputReply, error) {
		answer, err := s.fetchOutput(ctx, where, request)
		if err == nil {
			err = codec.Lend(rawOutputReply{answer}, func(data []byte) error { return s.Conn.Publish(c.replyTo, data) })
		}
		if err == nil {
			return nil, errAnswered
		}
		if errors.Is(err, nats.ErrNoResponders) || errors.Is(err, context.DeadlineExceeded) {
			err = errors.New("its agent does not answer")
		}
		return nil, failure(protocol.Unavailable, "the output of %s is on host %s: %v", what, where.Host, err)
	})
}

func (s *Server) locateOutput(req *protocol.ReadOutputRequest) (core.Whereabouts, error) {
	if req.Replica != "" {
		where, ok := s.State.Replica(req.Replica)
		if !ok {
			return where, s.notFound("replica", req.Replica)
		}
		return where, nil
	}
	key := followKey{req.Reader.Follower, req.Task, req.Attempt}
	if s.State.TaskState(req.Task) == "" {
		where, ok := s.followers.recall(key)
		if !ok {
			return where, s.notFound("task", req.Task)
		}
		return where, nil
	}
	where, ok := s.State.Attempt(req.Task, req.Attempt)
	if !ok {
		return where, failure(protocol.NotFound, "task %s has had no attempt %d", req.Task, max(1, req.Attempt))
	}
	s.followers.remember(key, where)
	return where, nil
}

// rawOutputReply encodes as a protocol.OutputReply, and saves decoding and copying the output.
type rawOutputReply struct {
	Output codec.Raw `json:"output"`
}

// fetchOutput returns an encoded protocol.Output.
func (s *Server) fetchOutput(ctx context.Context, where core.Whereabouts, request protocol.OutputRequest) ([]byte, error) {
	if where.Ended && !request.Reader.Renew && !request.Reader.Leave {
		return s.endedOutput(ctx, where, request)
	}
	return s.askHost(ctx, where.Host, request)
}

// askHost sends a host a request, and returns its answer. The host's reply subject names the
// host, so that no host needs a way into a worker's inbox, where it could pass for JetStream.
func (s *Server) askHost(ctx context.Context, host string, request protocol.OutputRequest) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, agentTimeout)
	defer cancel()
	sub, err := s.Conn.SubscribeSync(s.Pool.Chunk(host, rand.Text()))
	if err != nil {
		return nil, err
	}
	defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	if err := s.Conn.PublishRequest(s.Pool.Output(host), sub.Subject, codec.MustMarshal(request)); err != nil {
		return nil, err
	}
	answer, err := sub.NextMsgWithContext(ctx)
	if err != nil {
		return nil, err
	}
	return answer.Data, codec.Check(answer.Data)
}
