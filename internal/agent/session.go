package agent

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// answerSession passes a caller's request to the supervisor. If that fails it stays silent, and the caller asks again.
func (a *agent) answerSession(ctx context.Context, msg *nats.Msg, request protocol.SessionRequest, ended bool) {
	a.callers.heard.Store(true)
	ctx, cancel := context.WithTimeout(ctx, 2*protocol.MaxHold)
	defer cancel()
	request.Read = min(request.Read, transport.PartSize(a.Conn)-protocol.SessionOverhead)
	held := time.After(protocol.MaxHold)
	for {
		started := a.started.Next()
		state, err := a.supervisor.Session(ctx, request)
		if err != nil {
			return
		}
		switch {
		case state.Unstarted && ended:
			state = protocol.SessionState{Ended: true}
		case state.Unstarted:
			// Its order is still on its way.
			select {
			case <-started:
				continue
			case <-held:
			}
		}
		_ = codec.Lend(state, msg.Respond)
		return
	}
}

// callers tells callers that are silent from a pool that passes nothing on.
type callers struct {
	// heard means that the host may have had a caller since the last check.
	heard atomic.Bool
}

// excuse keeps callers from counting as gone while no writer can be reached, since their requests come through one.
// It asks for a writer only from when their requests stop until one has answered, so a host without callers sends nothing.
func (c *callers) excuse(ctx context.Context, writerAnswers func(context.Context) bool, excuse func()) {
	const interval = protocol.CallerTimeout / 6
	for inDoubt := false; wakeup.Sleep(ctx, interval); {
		if c.heard.Swap(false) {
			inDoubt = true
		} else if inDoubt {
			asking, cancel := context.WithTimeout(ctx, interval)
			inDoubt = !writerAnswers(asking)
			cancel()
			if inDoubt {
				excuse()
			}
		}
	}
}
