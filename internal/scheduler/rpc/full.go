package rpc

import (
	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/naming"
	"github.com/billet-sched/billet/pkg/bus"
)

// FullNotice answers every query with why the pool can store nothing, while the
// loop, which would otherwise answer, is stuck on that.
type FullNotice struct {
	Conn *nats.Conn
	Pool bus.Pool
	sub  *nats.Subscription
}

// Post begins to answer with cause. It does nothing if cause is nil, or the notice is up already.
func (n *FullNotice) Post(cause error) {
	if n.sub != nil || cause == nil {
		return
	}
	full := failure(protocol.Full, "pool %s can store nothing: %v", n.Pool, cause)
	reply := codec.MustMarshal(protocol.FailureReply{Failure: full})
	// Without a connection there is nobody to tell, and the next call tries again.
	n.sub, _ = n.Conn.Subscribe(n.Pool.Query("*", "*"), func(msg *nats.Msg) {
		if _, client := naming.Sender(msg.Subject); ownsReply(client, msg.Reply) {
			_ = msg.Respond(reply) // The client asks again.
		}
	})
}

// Withdraw stops answering.
func (n *FullNotice) Withdraw() {
	if n.sub != nil {
		_ = n.sub.Unsubscribe() // It fails only on a closed connection.
	}
}
