package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/agent/link"
	"github.com/billet-sched/billet/internal/agent/output"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

const (
	// maxReaders bounds the requests for output being served. As many again can
	// wait their turn, and NATS drops the rest.
	maxReaders = 1024
	// outputOverhead is more than a reply encodes to, beside its data and its runs. A run takes up to runSize.
	outputOverhead = 1024
	runSize        = 5
	// followerWait is how long a new attempt keeps its output for a follower to arrive, and
	// followerLease how long it does for one that has fallen silent.
	followerWait  = 3 * time.Second
	followerLease = 30 * time.Second
)

func (a *agent) serveOutput(ctx context.Context, requests <-chan *nats.Msg) {
	var readers sync.WaitGroup
	defer readers.Wait()
	readers.Go(func() { a.callers.excuse(ctx, a.store.Answers, a.supervisor.ExcuseCallers) })
	slots := make(chan struct{}, maxReaders)
	for {
		select {
		case <-ctx.Done():
			return
		case msg := <-requests:
			slots <- struct{}{}
			readers.Go(func() {
				a.answer(ctx, msg)
				<-slots
			})
		}
	}
}

func (a *agent) answer(ctx context.Context, msg *nats.Msg) {
	var request protocol.OutputRequest
	var reply protocol.Output
	err := codec.Unmarshal(msg.Data, &request)
	if err == nil {
		if a.link.Refused() && !a.supervisor.Tried(request.Key) {
			// The agent that the pool accepted under this name has the answer.
			return
		}
		if request.Session != nil {
			a.answerSession(ctx, msg, *request.Session, request.Ended)
			return
		}
		reply, err = a.readOutput(ctx, request)
	}
	if err != nil {
		reply = protocol.Output{Error: err.Error()}
	}
	_ = codec.Lend(reply, msg.Respond)
	output.Recycle(reply.Stdout.Data)
	output.Recycle(reply.Stderr.Data)
}

func (a *agent) readOutput(ctx context.Context, request protocol.OutputRequest) (protocol.Output, error) {
	var wait time.Duration
	if request.Wait {
		wait = protocol.MaxHold
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	from := output.Offsets{Stdout: request.Stdout, Stderr: request.Stderr}
	if request.Reader.Tail > 0 {
		from = a.supervisor.Tail(request.Key, request.Reader.Tail)
	}
	nothing := protocol.Output{
		Stdout: protocol.Chunk{Next: from.Stdout},
		Stderr: protocol.Chunk{Next: from.Stderr},
	}
	switch {
	case request.Reader.Leave:
		a.follow(request, from, 0)
		return nothing, nil
	case request.Reader.Renew:
		a.follow(request, from, followerLease)
		return nothing, nil
	}
	for {
		started := a.started.Next()
		a.follow(request, from, followerLease)
		out, err := a.supervisor.Read(ctx, request.Key, from, chunkLimit(transport.PartSize(a.Conn)))
		if out.Done {
			a.follow(request, from, 0)
		}
		if !errors.Is(err, output.ErrUnknownAttempt) {
			return outputOf(out), err
		}
		if request.Ended && request.Ran {
			return protocol.Output{}, fmt.Errorf("the output is gone from host %s, "+
				"whose agent removes old directories as its --keep flags say, or when its disk is short", a.Host.ID)
		}
		// The attempt ended without a process, or its order is still on its way.
		if request.Ended {
			nothing.Done = true
			return nothing, nil
		}
		select {
		case <-started:
		case <-ctx.Done():
			return nothing, nil
		}
	}
}

// chunkLimit returns how much data fits in a message of some size, however it is ordered.
func chunkLimit(message int) int {
	room := message - outputOverhead
	// A run has at least one byte of data.
	return max(room-output.MaxRuns*runSize, room/(1+runSize), 1)
}

func (a *agent) follow(request protocol.OutputRequest, read output.Offsets, lease time.Duration) {
	if request.Reader.Follower != "" {
		a.supervisor.Follow(output.Follower{Key: request.Key, ID: request.Reader.Follower, Read: read, For: lease})
	}
}

func outputOf(page output.Page) protocol.Output {
	return protocol.Output{
		Stdout:  chunk(page.Stdout),
		Stderr:  chunk(page.Stderr),
		Runs:    page.Runs,
		Printed: page.Printed,
		Done:    page.Done,
		Cut:     link.BoundedReason(page.Cut),
	}
}

func chunk(c output.Chunk) protocol.Chunk {
	return protocol.Chunk{Dropped: c.Dropped, Data: c.Data, Next: c.Next}
}
