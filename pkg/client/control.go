package client

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/bus"
)

// control sends an operator's request, and returns once a worker has decided on it.
// The noun names the request in errors, and unsent says that it had no effect.
func (c *Client) control(ctx context.Context, request protocol.Request, noun, unsent string) error {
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
	seq, err := c.store(ctx, msg)
	if errors.Is(err, ErrUnconfirmed) {
		return fmt.Errorf("the %s may or may not have been stored, so send it again: %w", noun, err)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", unsent, err)
	}
	err = c.outcome(ctx, protocol.Cursor{Control: seq})
	if errors.Is(err, ErrStored) {
		return fmt.Errorf("the %s is stored and takes effect once a worker reads it: %w", noun, err)
	}
	return err
}

// change sends a request that may set off a rebalance, whose trace begins with its span.
func (c *Client) change(ctx context.Context, name string, request protocol.Request) error {
	ctx, span := c.tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindProducer),
		trace.WithAttributes(attribute.String("billet.pool", string(c.pool))))
	defer span.End()
	err := c.control(ctx, request, "request", "nothing was changed")
	if err != nil {
		span.SetStatus(codes.Error, err.Error())
	}
	return err
}

// orNotFound makes a rejection match ErrNotFound if lookUp does not find the request's subject either.
func orNotFound[T any](ctx context.Context, err error, lookUp func(context.Context, string) (T, error), name string) error {
	if isRejection(err) {
		if _, missing := lookUp(ctx, name); errors.Is(missing, ErrNotFound) {
			return errorOf(err.Error(), err, ErrNotFound)
		}
	}
	return err
}
