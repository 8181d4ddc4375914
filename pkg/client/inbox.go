package client

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/transport"
)

// timePerByte allows for sending and syncing a large message at 1 MB a second.
const timePerByte = time.Microsecond

// storeInInbox publishes a message to one of the pool's two input streams, submissions or control,
// and returns its sequence. It sends the message again while the outcome is unknown, so a repeat
// must be harmless. Its timeout starts at since.
func (c *Client) storeInInbox(ctx context.Context, msg *nats.Msg, since time.Time) (uint64, error) {
	var retry backoff
	// unsure is set once a try may have arrived without being acknowledged.
	unsure := false
	for {
		if err := ctx.Err(); err != nil {
			return 0, unconfirmedIf(unsure, err)
		}
		reply, err := c.request(ctx, msg, replyTimeout+time.Duration(len(msg.Data))*timePerByte)
		if err == nil {
			sequence, err := transport.Acknowledgement(reply)
			return sequence, unconfirmedIf(unsure, c.explainFull(msg.Subject, err))
		}
		unsure = unsure || mayHaveArrived(err)
		if !isOutage(err) || time.Since(since) > c.outageLimit() {
			if errors.Is(err, nats.ErrTimeout) {
				err = c.explainTimeout(ctx, err)
			}
			return 0, unconfirmedIf(unsure, err)
		}
		if err := retry.pause(ctx); err != nil {
			return 0, unconfirmedIf(unsure, err)
		}
	}
}

// explainTimeout asks a worker why the inbox is silent, which it is once the server has failed to write.
func (c *Client) explainTimeout(ctx context.Context, timeout error) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout/2)
	defer cancel()
	err := c.Ping(ctx)
	switch {
	case errors.Is(err, ErrFull):
		return err
	case err == nil:
		return errorOf("a worker answers, but the NATS server does not acknowledge: see its log, since its disk may be full", timeout)
	}
	return timeout
}

func mayHaveArrived(err error) bool {
	unsent := []error{nats.ErrNoResponders, nats.ErrReconnectBufExceeded, nats.ErrMaxPayload, nats.ErrPermissionViolation}
	return !slices.ContainsFunc(unsent, func(kind error) bool { return errors.Is(err, kind) })
}

func unconfirmedIf(unsure bool, err error) error {
	if err == nil || !unsure {
		return err
	}
	return errorOf(err.Error(), err, ErrUnconfirmed)
}

// rejections waits for the decision on a stored message, and returns what was
// rejected of it. The error matches ErrStored.
func (c *Client) rejections(ctx context.Context, message protocol.Cursor) ([]protocol.Rejection, error) {
	reply, err := call(ctx, c, protocol.OpOutcome, &protocol.OutcomeRequest{Of: message}, untilTimeout)
	if err != nil {
		return nil, errorOf(err.Error(), err, ErrStored)
	}
	return reply.Rejections, nil
}
