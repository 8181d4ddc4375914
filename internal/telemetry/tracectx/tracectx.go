// Package tracectx converts between contexts and W3C traceparent strings. It is
// apart from package telemetry so that the client does not link an exporter.
package tracectx

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// Scope names Billet's instrumentation.
const Scope = "github.com/billet-sched/billet"

const key = "traceparent"

// With returns ctx with traceparent as its remote parent. A malformed or empty
// one leaves ctx as it is.
func With(ctx context.Context, traceparent string) context.Context {
	if traceparent == "" {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{key: traceparent})
}

// Of returns the traceparent of the span in ctx, or "".
func Of(ctx context.Context) string {
	if !trace.SpanContextFromContext(ctx).IsValid() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[key]
}
