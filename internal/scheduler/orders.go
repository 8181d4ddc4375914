package scheduler

import (
	"context"

	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// orderBacklog is how many steps' orders may wait. The loop waits for room beyond that.
const orderBacklog = 16

// sendOrders encodes and publishes committed orders, in order, while the loop takes its next step.
func (w *writer) sendOrders(ctx context.Context) error {
	for {
		select {
		case orders := <-w.orders:
			for i := range orders {
				order := &orders[i]
				// A lost order shows in the host's next heartbeat, and is sent again then.
				if err := transport.PublishParts(w.Conn, w.pool.Orders(order.Host), codec.MustMarshal(order)); err != nil {
					w.Log.Debug().Err(err).Str("host", order.Host).Msg("cannot send an order")
				}
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
