package rpc

import (
	"context"
	"time"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/bus"
)

func (s *Server) events(c *Call, req *protocol.StreamRequest) (*protocol.StreamReply, error) {
	return inBackground(s, c, func(ctx context.Context) (*protocol.StreamReply, error) {
		return s.readStream(ctx, c, req, bus.Events, &s.NewEvents)
	})
}

func (s *Server) activity(c *Call, req *protocol.StreamRequest) (*protocol.StreamReply, error) {
	return inBackground(s, c, func(ctx context.Context) (*protocol.StreamReply, error) {
		return s.readStream(ctx, c, req, bus.Activity, &s.NewActivity)
	})
}

// readStream returns a page of a public stream. grown fires when there is more to read.
func (s *Server) readStream(
	ctx context.Context, c *Call, req *protocol.StreamRequest, stream bus.Stream, grown *wakeup.Broadcast,
) (*protocol.StreamReply, error) {
	if req.From == 0 {
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		last, err := s.Store.LastFrom(ctx, stream, 0)
		return &protocol.StreamReply{Next: last + 1}, err
	}
	for {
		more := grown.Next()
		reply, err := s.readPage(ctx, stream, req.From)
		if err != nil || len(reply.Messages) > 0 || !req.Wait {
			return reply, err
		}
		select {
		case <-more:
		case <-time.After(time.Until(c.deadline)):
			return reply, nil
		case <-ctx.Done():
			return reply, nil
		}
	}
}

func (s *Server) readPage(ctx context.Context, stream bus.Stream, from uint64) (*protocol.StreamReply, error) {
	ctx, cancel := context.WithTimeout(ctx, protocol.MaxHold)
	defer cancel()
	stored, err := s.Store.Read(ctx, stream, from, protocol.MaxPage, s.pageBytes())
	if err != nil {
		return nil, err
	}
	reply := &protocol.StreamReply{Next: from}
	for _, msg := range stored {
		reply.Next = msg.Seq + 1
		reply.Messages = append(reply.Messages, protocol.Message{
			Seq: msg.Seq, Encoding: bus.EncodingOf(msg.Header), Traceparent: bus.Traceparent(msg.Header), Data: msg.Data,
		})
	}
	return reply, nil
}
