package link

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
)

func spanName(kind replica.Kind) string {
	switch kind {
	case replica.Change:
		return "change role"
	case replica.Drop:
		return "drop replica"
	default:
		return "start replica"
	}
}

// Span begins the span of a run other than a check, under the trace of its order.
func (l *Link) Span(ctx context.Context, tracer trace.Tracer, start replica.Action) (context.Context, trace.Span) {
	// A span in the host's own context must not adopt a run that has no trace.
	ctx = tracectx.With(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), start.Replica.Traceparent)
	return tracer.Start(ctx, spanName(start.Run.Kind), trace.WithAttributes(
		attribute.String("billet.service", start.Replica.Service),
		attribute.Int("billet.partition", start.Replica.Partition),
		attribute.String("billet.role", start.Run.Role.Name),
		attribute.Int64("billet.epoch", int64(start.Run.Role.Epoch)),
		attribute.String("billet.host", l.Host),
	))
}
