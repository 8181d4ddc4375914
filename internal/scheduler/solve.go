package scheduler

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/platform/wakeup"
	"github.com/billet-sched/billet/internal/scheduler/core"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
)

// solve works out rebalances beside the loop, so that tasks keep flowing.
func (w *writer) solve(ctx context.Context) error {
	for {
		select {
		case job := <-w.jobs:
			began := time.Now()
			cause := trace.WithAttributes(attribute.String("billet.cause", job.Cause))
			_, span := w.Tracer.Start(tracectx.With(ctx, job.Trace), "solve", cause)
			result, err := job.Solve(ctx)
			span.SetAttributes(
				attribute.Int("billet.moves", len(result.Moves)),
				attribute.Int("billet.unplaced", len(result.Unplaced)),
			)
			span.End()
			if err != nil && ctx.Err() == nil {
				w.Log.Error().Err(err).Msg("cannot rebalance; replicas stay where they are")
			}
			send(ctx, w.urgent, input{weight: 1, feed: func(s *core.State) { s.Solved(job, result, err) }})
			// However often the pool changes, solving takes half a core at most.
			wakeup.Sleep(ctx, time.Since(began))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
