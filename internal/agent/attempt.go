package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/link"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
)

var outcomes = map[supervisor.Outcome]protocol.Outcome{
	supervisor.Exited:   protocol.Exited,
	supervisor.Stopped:  protocol.Stopped,
	supervisor.TimedOut: protocol.TimedOut,
	supervisor.Lost:     protocol.Lost,
	// Nothing ran and the task is not to blame, so it should not use up a retry.
	supervisor.HostFault: protocol.Declined,
}

// adopt squares the journal with what the runner knows. The runner does not sync
// its files, so their absence proves something only if the machine has stayed up.
func (a *agent) adopt(stored reconcile.State, known []supervisor.Status, sameBoot bool) {
	a.adoptReplicas(stored, known)
	a.observe(known)
	missing := maps.Clone(stored.Entries)
	for _, status := range known {
		delete(missing, status.Key)
		var run replica.Run
		if codec.Unmarshal(status.Note, &run) == nil && run.Kind != replica.Check {
			a.runner.AdoptLog(status.Key, run.Key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(missing)) {
		a.desk.Missing(key, sameBoot && !a.runner.Tried(key))
	}
}

func (a *agent) start(ctx context.Context, attempt protocol.Attempt) error {
	// A span in the agent's own context must not adopt an attempt that has no trace.
	ctx = tracectx.With(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), attempt.Traceparent)
	ctx, span := a.Tracer.Start(ctx, "run", trace.WithAttributes(
		attribute.String("billet.task", attempt.Task),
		attribute.Int("billet.attempt", attempt.Number),
		attribute.String("billet.host", a.Host.ID),
	))
	a.spans[attempt.Key] = span
	a.Log.Debug().Str("key", attempt.Key).Str("task", attempt.Task).Int("attempt", attempt.Number).Msg("starting")
	return a.run(supervisor.Spec{
		Key: attempt.Key,
		Spec: driver.Spec{
			ExecSpec:  attempt.ExecSpec,
			Env:       a.taskEnvironment(attempt, tracectx.Of(ctx)),
			KillGrace: a.KillGrace,
		},
		OutputLimit:  a.OutputLimit,
		FollowerWait: followerWait,
	}, attempt.Resources)
}

func (a *agent) observe(updates []supervisor.Status) {
	for _, s := range updates {
		if s.OutputError != "" {
			s.Reason = driver.JoinReasons(s.Reason, "part of its output is not kept: "+s.OutputError)
		}
		s.Reason = link.Reason(s.Reason)
		if len(s.Note) > 0 {
			a.observeRun(s)
			continue
		}
		a.desk.Observe(protocol.Report{
			Key: s.Key, Started: s.PID != 0, Outcome: outcomes[s.Outcome], ExitCode: s.ExitCode, RunTime: runTime(s), Reason: s.Reason,
		})
		if s.Over() {
			a.ended(s)
		}
	}
}

// runTime returns zero if it is unknown.
func runTime(s supervisor.Status) time.Duration {
	if s.RunTime > 0 || s.PID == 0 || !s.Over() || s.Outcome == supervisor.Lost {
		return s.RunTime
	}
	// The first release's supervisor keeps only the host's wall clock.
	return max(0, s.Ended.Sub(s.Started))
}

func (a *agent) ended(s supervisor.Status) {
	event := a.Log.Debug()
	if s.Outcome == supervisor.Lost {
		event = a.Log.Warn()
	}
	event.Str("key", s.Key).Str("outcome", string(s.Outcome)).Str("reason", s.Reason).Msg("attempt ended")
	if s.OutputError != "" {
		a.Log.Warn().Str("key", s.Key).Str("error", s.OutputError).Msg("some output could not be stored")
	}

	span, ok := a.spans[s.Key]
	if !ok {
		return
	}
	delete(a.spans, s.Key)
	span.SetAttributes(attribute.String("billet.outcome", string(outcomes[s.Outcome])))
	if s.ExitCode != nil {
		span.SetAttributes(attribute.Int("process.exit.code", *s.ExitCode))
	}
	if s.Reason != "" && s.Outcome != supervisor.Stopped {
		span.SetStatus(codes.Error, s.Reason)
	}
	span.End()
}

// endSpans ends the spans of attempts that outlive the agent, so that the spans
// which the tasks make themselves still have a parent.
func (a *agent) endSpans() {
	for _, span := range a.spans {
		span.SetAttributes(attribute.String("billet.outcome", "detached"))
		span.End()
	}
}
