package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// control sends a request, and returns once a worker has decided on it. The noun names the
// request in errors, and unsent says that it had no effect. A rejection is a *RejectedError,
// which also matches ErrNotFound if the pool lacks what the request names.
func (c *Client) control(ctx context.Context, request protocol.ControlRequest, noun, unsent string) error {
	// Requests have a stream of their own, so this one could overtake the
	// submission that it is about. An answer shows that the worker is past that.
	if err := c.Ping(ctx); err != nil {
		return fmt.Errorf("%s: %w", unsent, err)
	}
	request.Version = protocol.Version
	msg, err := bus.NewMessage(c.pool.Control(c.name), request, api.MessagePack, tracectx.Of(ctx))
	if err != nil {
		return err
	}
	sequence, err := c.storeInInbox(ctx, msg, time.Now())
	if errors.Is(err, ErrUnconfirmed) {
		return fmt.Errorf("the %s may or may not have been stored, so send it again: %w", noun, err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", unsent, err)
	}
	position := protocol.Cursor{Control: sequence}
	c.noteStored(position)
	rejections, err := c.rejections(ctx, position)
	if err != nil {
		return fmt.Errorf("the %s is stored and takes effect once a worker reads it: %w", noun, err)
	}
	if len(rejections) == 0 {
		return nil
	}
	rejected := &RejectedError{Sequence: sequence, Reason: rejections[0].Reason}
	if rejections[0].Code == protocol.CodeNotFound {
		return errorOf(rejected.Error(), rejected, ErrNotFound)
	}
	return rejected
}

// tracedControl sends a request that may set off a rebalance, whose trace begins with its span.
func (c *Client) tracedControl(ctx context.Context, spanName string, request protocol.ControlRequest) error {
	ctx, span := c.tracer.Start(ctx, spanName, trace.WithSpanKind(trace.SpanKindProducer),
		trace.WithAttributes(attribute.String("billet.pool", string(c.pool))))
	defer span.End()
	err := c.control(ctx, request, "request", "nothing was changed")
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	return err
}
