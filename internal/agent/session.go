package agent

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// answerSession passes a caller's request to the supervisor. If that fails it stays silent, and the caller asks again.
func (a *agent) answerSession(ctx context.Context, msg *nats.Msg, request protocol.SessionRequest, ended bool) {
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

// excuseCallers keeps callers from counting as gone while the agent has no server, and so cannot hear them.
func (a *agent) excuseCallers(ctx context.Context) {
	for wakeup.Sleep(ctx, protocol.CallerTimeout/6) {
		if !a.Conn.IsConnected() {
			a.supervisor.ExcuseCallers()
		}
	}
}
