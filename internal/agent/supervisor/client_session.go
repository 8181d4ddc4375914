package supervisor

import (
	"context"
	"math/rand/v2"

	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/internal/protocol"
)

// sessionRevision is the first revision whose supervisors serve sessions.
const sessionRevision = 2

// sessionCall is a caller's request on its way to the supervisor. Its ID is random,
// since the answer to an earlier agent's call may come to this one.
type sessionCall struct {
	ID      uint64                  `json:"id"`
	Request protocol.SessionRequest `json:"request"`
}

type sessionAnswer struct {
	ID    uint64                `json:"id"`
	State protocol.SessionState `json:"state"`
}

// Session passes a caller's request to the supervisor, which may hold it for protocol.MaxHold.
// A supervisor that dies gives no answer, so ctx must have a deadline.
func (c *Client) Session(ctx context.Context, request protocol.SessionRequest) (protocol.SessionState, error) {
	if err := workdir.CheckName(request.Key); err != nil {
		return protocol.SessionState{}, err
	}
	call := &sessionCall{ID: rand.Uint64(), Request: request}
	answer := make(chan protocol.SessionState, 1)
	c.calls.Store(call.ID, answer)
	defer c.calls.Delete(call.ID)
	if !c.sendCall(call) {
		return protocol.SessionState{Refusal: "it was started before the host's agent was upgraded"}, nil
	}
	select {
	case state := <-answer:
		return state, nil
	case <-ctx.Done():
		return protocol.SessionState{}, ctx.Err()
	}
}

// sendCall reports false if the supervisor that has the call's key serves no sessions.
func (c *Client) sendCall(call *sessionCall) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := call.Request.Key
	switch {
	case c.retired == nil || !c.retired.running[key] && !c.retiredWritesTo(key):
		c.commands.put(command{Call: call})
	case c.retired.revision >= sessionRevision:
		c.retired.commands.put(command{Call: call})
	default:
		return false
	}
	return true
}

func (c *Client) deliver(answer sessionAnswer) {
	if waiting, ok := c.calls.LoadAndDelete(answer.ID); ok {
		waiting.(chan protocol.SessionState) <- answer.State
	}
}

// ExcuseCallers gives every caller its whole timeout again. It is for while none can reach the host.
func (c *Client) ExcuseCallers() { c.send(command{Excuse: true}) }
