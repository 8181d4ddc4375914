package agent

import (
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/link"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
)

// adopt compares the journal with what the supervisor knows. The supervisor does not sync
// its files, so their absence proves something only if the machine has stayed up.
func (a *agent) adopt(stored reconcile.State, known []supervisor.Status, sameBoot bool) {
	a.adoptReplicas(stored, known)
	if !sameBoot {
		a.distrustOutputs(known)
	}
	a.observe(known)
	missing := maps.Clone(stored.Entries)
	for _, status := range known {
		delete(missing, status.Key)
		var run replica.Run
		if codec.Unmarshal(status.Note, &run) == nil && run.Kind != replica.Check {
			a.supervisor.AdoptLog(status.Key, run.Key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(missing)) {
		a.reconciler.Missing(key, sameBoot && !a.supervisor.Tried(key))
	}
}

// observe passes the supervisor's updates on to the reconcilers.
func (a *agent) observe(updates []supervisor.Status) {
	for _, s := range updates {
		if s.OutputError != "" {
			s.Reason = driver.JoinReasons(s.Reason, "part of its output is not kept: "+s.OutputError)
		}
		s.Reason = link.BoundedReason(s.Reason)
		if s.OfReplica() {
			a.observeRun(s)
		} else if !a.storeOutputs(s) {
			a.observeTask(s, "")
		}
	}
}

// observeTask passes on the state of a task's attempt, with the manifest of any outputs that it has stored.
func (a *agent) observeTask(s supervisor.Status, outputs protocol.Digest) {
	a.reconciler.Observe(protocol.Report{
		Key:      s.Key,
		Started:  s.PID != 0,
		Outcome:  outcomeOf(s),
		ExitCode: s.ExitCode,
		RunTime:  runTime(s),
		Outputs:  outputs,
		Reason:   link.BoundedReason(s.Reason),
	})
	if s.Silent {
		a.shipper.NoteSilent(s.Key)
	}
	if s.Over() {
		a.endFiles(s)
		a.logAndTraceEnd(s)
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

func (a *agent) logAndTraceEnd(s supervisor.Status) {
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
	span.SetAttributes(attribute.String("billet.outcome", string(outcomeOf(s))))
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

// outcomeOf translates the supervisor's outcome for the pool. It is empty for an attempt that still runs.
func outcomeOf(s supervisor.Status) protocol.Outcome {
	switch s.Outcome {
	case supervisor.Exited:
		return protocol.Exited
	case supervisor.Stopped:
		return protocol.Stopped
	case supervisor.TimedOut:
		return protocol.TimedOut
	case supervisor.Lost:
		return protocol.Lost
	case supervisor.HostFault:
		// Nothing ran and the task is not to blame, so it should not use up a retry.
		return protocol.Declined
	}
	return ""
}
