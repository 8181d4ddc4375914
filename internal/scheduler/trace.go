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
// each event of a replica one named after it, and each assignment a `place` span,
// which its order hands on to the agent.
func (w *writer) trace(ctx context.Context, effects core.Effects, events []api.Event, began, decided time.Time) {
	if _, off := w.Tracer.(noop.Tracer); off {
		return
	}
	committed := time.Now()
	traced := map[string]bool{}
	// placed has the traceparent of each task's `place` span.
	placed := map[string]string{}
	record := func(e *api.Event, name string, from, to time.Time, attributes ...attribute.KeyValue) context.Context {
		ctx, span := w.Tracer.Start(tracectx.With(ctx, e.Traceparent), name, trace.WithTimestamp(from), trace.WithAttributes(attributes...))
		span.End(trace.WithTimestamp(to))
		return ctx
	}
	for i := range events {
		e := &events[i]
		if e.Traceparent == "" {
			continue
		}
		if !traced[e.Traceparent] {
			traced[e.Traceparent] = true
			record(e, "commit", decided, committed,
				attribute.Int64("billet.commit", int64(effects.Commit.Number)), attribute.Int("billet.changes", len(effects.Commit.Changes)))
		}
		switch {
		case e.Partition != nil:
			record(e, string(e.Kind), began, decided,
				attribute.String("billet.service", e.Service), attribute.Int("billet.partition", *e.Partition), attribute.String("billet.host", e.Host),
				attribute.String("billet.role", e.Role), attribute.String("billet.from", e.From), attribute.String("billet.reason", e.Reason))
		case e.Kind == api.EventAssigned:
			placed[e.Task] = tracectx.Of(record(e, "place", began, decided,
				attribute.String("billet.task", e.Task), attribute.String("billet.host", e.Host), attribute.Int("billet.attempt", e.Attempt)))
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
