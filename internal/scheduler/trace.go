package scheduler

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
)

// trace records a step once it is committed, so that no span shows a decision
// that did not stand. Each trace that the commit touches gets one `commit` span,
// each event of a replica one named after it, and each assignment a `place` span, which its order hands on to the agent.
func (w *writer) trace(ctx context.Context, effects core.Effects, events []api.Event, began, decided time.Time) {
	if _, off := w.Tracer.(noop.Tracer); off {
		return
	}
	committed := time.Now()
	seen := map[string]bool{"": true}
	for i := range events {
		if parent := events[i].Traceparent; !seen[parent] {
			seen[parent] = true
			_, span := w.Tracer.Start(tracectx.With(ctx, parent), "commit", trace.WithTimestamp(decided), trace.WithAttributes(
				attribute.Int64("billet.commit", int64(effects.Commit.Number)), attribute.Int("billet.changes", len(effects.Commit.Changes))))
			span.End(trace.WithTimestamp(committed))
		}
	}
	for i := range events {
		if e := &events[i]; e.Partition != nil && e.Traceparent != "" {
			_, span := w.Tracer.Start(tracectx.With(ctx, e.Traceparent), string(e.Kind), trace.WithTimestamp(began), trace.WithAttributes(
				attribute.String("billet.service", e.Service), attribute.Int("billet.partition", *e.Partition), attribute.String("billet.host", e.Host),
				attribute.String("billet.role", e.Role), attribute.String("billet.from", e.From), attribute.String("billet.reason", e.Reason)))
			span.End(trace.WithTimestamp(decided))
		}
	}
	placed := map[string]string{}
	for i := range events {
		if e := &events[i]; e.Kind == api.EventAssigned && e.Traceparent != "" {
			spanCtx, span := w.Tracer.Start(tracectx.With(ctx, e.Traceparent), "place", trace.WithTimestamp(began), trace.WithAttributes(
				attribute.String("billet.task", e.Task), attribute.String("billet.host", e.Host), attribute.Int("billet.attempt", e.Attempt)))
			span.End(trace.WithTimestamp(decided))
			placed[e.Task] = tracectx.Of(spanCtx)
		}
	}
	for _, order := range effects.Orders {
		for i, start := range order.Start {
			if parent, ok := placed[start.Task]; ok {
				order.Start[i].Traceparent = parent
			}
		}
	}
}

// newTrace starts the trace of a rebalance whose cause came with none.
func newTrace(ctx context.Context, cfg Config, cause string) string {
	ctx, span := cfg.Tracer.Start(ctx, "rebalance", trace.WithNewRoot(), trace.WithAttributes(
		attribute.String("billet.pool", cfg.Pool), attribute.String("billet.cause", cause)))
	span.End()
	return tracectx.Of(ctx)
}
