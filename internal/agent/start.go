package agent

import (
	"context"
	"fmt"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/driver/process/oom"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
)

// startProcess starts a process of a task or a replica, under its request.
func (a *agent) startProcess(spec supervisor.Spec, request api.Resources) error {
	for name := range spec.ExecSpec.Env {
		// With an '=' in it, a name could pass for one of those that the agent sets.
		if before, _, found := strings.Cut(name, "="); found || name == "" {
			return fmt.Errorf("its env has a variable with no proper name, which begins %q", before)
		}
	}
	spec.TempBase = a.tempBase
	spec.DiskLimit = a.diskLimit(request)
	spec.OOMScoreAdj = oom.ScoreAdj(int64(request[api.Memory]), a.machine.TotalMemory)
	return a.supervisor.Start(spec)
}

// startTask hands a task's attempt to the supervisor.
func (a *agent) startTask(ctx context.Context, attempt protocol.Attempt, root *driver.Image) error {
	// A span in the agent's own context must not adopt an attempt that has no trace.
	ctx = tracectx.With(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), attempt.Traceparent)
	ctx, span := a.Tracer.Start(ctx, "run", trace.WithAttributes(
		attribute.String("billet.task", attempt.Task),
		attribute.Int("billet.attempt", attempt.Number),
		attribute.String("billet.host", a.Host.ID),
	))
	a.spans[attempt.Key] = span
	a.Log.Debug().Str("key", attempt.Key).Str("task", attempt.Task).Int("attempt", attempt.Number).Msg("starting")
	user := a.userFor(attempt.Owner)
	return a.startProcess(supervisor.Spec{
		Key: attempt.Key,
		Spec: driver.Spec{
			ExecSpec:  attempt.ExecSpec,
			Owner:     attempt.Owner,
			User:      user,
			Root:      root,
			Env:       a.taskEnvironment(attempt, user, tracectx.Of(ctx)),
			KillGrace: a.KillGrace,
			Container: a.containerFor(attempt.Image, attempt.GPUs),
			Limits:    a.taskLimits(attempt),
		},
		OutputLimit:  a.OutputLimit,
		FollowerWait: followerWait,
	}, attempt.Resources)
}
