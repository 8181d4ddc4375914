package agent

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/codes"

	"github.com/billet-sched/billet/internal/agent/driver"
	"github.com/billet-sched/billet/internal/agent/machine/diskspace"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/platform/uptime"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/internal/protocol/codec"
	"github.com/billet-sched/billet/internal/telemetry/tracectx"
	"github.com/billet-sched/billet/pkg/api"
)

// helperGrace is the time from SIGTERM to SIGKILL for a hook or a check that times out.
const helperGrace = 100 * time.Millisecond

// adoptReplicas takes over the replicas' processes, which are those with a note.
func (a *agent) adoptReplicas(stored reconcile.State, known []supervisor.Status) {
	a.reconciler.Replicas.Begin(uptime.Now(), replica.Config{Seed: rand.Text()})
	for key, r := range stored.Replicas {
		a.supervisor.OpenLog(key, a.OutputLimit)
		a.supervisor.LimitDisk(key, a.diskLimit(r.Resources))
	}
	// Those that run come last, to take the place of any that a crash left unreleased.
	for _, over := range []bool{true, false} {
		for _, s := range known {
			var run replica.Run
			if !s.OfReplica() || s.Over() != over {
				continue
			}
			if err := codec.Unmarshal(s.Note, &run); err != nil {
				a.Log.Warn().Err(err).Int("pid", s.PID).Msg("stopping a replica's process whose note cannot be read")
				a.supervisor.Stop(s.Key)
				continue
			}
			a.reconciler.Replicas.Adopt(run)
		}
	}
}

func (a *agent) setDeadline(lease replica.Lease) {
	a.supervisor.SetDeadline(supervisor.Deadline{Term: lease.Term, At: lease.KillAt})
}

// actOnReplicas reports false if a run has ended at once, which calls for another decision.
func (a *agent) actOnReplicas(ctx context.Context, effects reconcile.Effects) (settled bool) {
	settled = true
	if stored := effects.Store; stored != nil {
		for _, r := range stored.PutReplicas {
			a.supervisor.OpenLog(r.Key, a.OutputLimit)
			a.supervisor.LimitDisk(r.Key, a.diskLimit(r.Resources))
		}
		for _, key := range stored.DropReplicas {
			a.supervisor.CloseLog(key)
			a.dropFetched(key)
		}
	}
	for _, action := range effects.Actions {
		switch run := action.Run; action.Op {
		case replica.Start:
			if err := a.startRun(ctx, action); err != nil {
				settled = false
				outcome := supervisor.Exited
				if diskspace.IsFull(err) {
					outcome = supervisor.HostFault
				}
				a.observeRun(supervisor.Status{Key: run.ID, Outcome: outcome, Reason: err.Error()})
			}
		case replica.Fetch:
			a.prefetch(action.Replica)
		case replica.Update:
			a.retag(run)
			if run.Up {
				a.endSpan(run.ID, "")
			}
		case replica.Stop:
			a.transfers.stop(run.ID)
			a.supervisor.Stop(run.ID)
		case replica.Kill:
			a.transfers.stop(run.ID)
			a.supervisor.Kill(run.ID)
		case replica.Release:
			a.supervisor.Forget(run.ID)
			a.images.Release(run.ID)
		case replica.Claim:
			of := action.Replica
			if err := a.dir.NotePartitionOwner(of.Service, of.Partition, of.Owner); err != nil {
				a.Log.Warn().Err(err).Str("key", of.Key).Msg("cannot note the owner of a replica's directory")
			}
		case replica.Revoke:
		}
	}
	for _, r := range effects.ReplicaReports {
		level := zerolog.DebugLevel
		if r.State == api.ReplicaFailing || r.State == protocol.ReplicaDeclined {
			level = zerolog.WarnLevel
		}
		a.Log.WithLevel(level).Str("key", r.Key).Uint64("epoch", r.Epoch).Str("reason", r.Reason).Msg("a replica is " + string(r.State))
	}
	return settled
}

func tagOf(run replica.Run) supervisor.Tag {
	return supervisor.Tag{Term: run.Fence, Note: codec.MustMarshal(run)}
}

func (a *agent) startRun(ctx context.Context, start replica.Action) error {
	run := start.Run
	of := start.Replica
	start.Replica.Env = withoutRegistryAuth(of.Image, of.Env)
	spec := supervisor.Spec{
		Key: run.ID,
		Spec: driver.Spec{
			ExecSpec:  protocol.ExecSpec{Env: start.Replica.Env, Timeout: start.Timeout, Image: of.Image},
			Owner:     of.Owner,
			Dir:       a.dir.Partition(of.Service, of.Partition),
			KillGrace: helperGrace,
			Limits:    a.limits(of.Resources, of.GPUs),
		},
		Beside: start.Main,
		Log:    of.Key,
		Tag:    tagOf(run),
	}
	switch run.Kind {
	case replica.Main:
		if err := a.claimDirectory(of); err != nil {
			return err
		}
		spec.Command = of.Command
		spec.Entrypoint = of.Entrypoint
		spec.Mounts = of.Mounts
		spec.Container = a.containerFor(of.Image, of.GPUs)
		spec.KillGrace = a.KillGrace
	case replica.Change:
		spec.Command = of.OnRoleChange
	default:
		// The output of checks would soon push out the replica's own.
		spec.Command = of.Ready
		spec.Log = ""
	}
	traceparent := of.Traceparent
	if run.Kind != replica.Check {
		ctx, a.spans[run.ID] = a.link.Span(ctx, a.Tracer, start)
		traceparent = tracectx.Of(ctx)
	}
	if run.Kind == replica.Main {
		return a.beginMain(spec, of, func(spec supervisor.Spec) error {
			spec.Env = a.replicaEnvironment(start, spec.User, spec.Dir, traceparent)
			return a.startMain(spec, of)
		})
	}
	user, running := a.replicaUsers[start.Main]
	if !running {
		return errors.New("its replica is not running")
	}
	spec.User = user
	spec.Env = a.replicaEnvironment(start, spec.User, spec.Dir, traceparent)
	return a.startProcess(spec, of.Resources)
}

// claimDirectory keeps another owner's data from a replica that is about to start.
func (a *agent) claimDirectory(of protocol.Replica) error {
	if of.Owner == "" {
		return nil // The first release's workers name none.
	}
	aside, err := a.cleaner.ClaimPartition(of.Service, of.Partition, of.Owner, of.Inherit)
	if aside != "" {
		a.Log.Warn().Str("service", of.Service).Str("moved_to", aside).
			Msg("set aside the directory of an earlier service with this name")
	}
	if err != nil {
		return fmt.Errorf("prepare its directory: %w", err)
	}
	return nil
}

func (a *agent) observeRun(s supervisor.Status) {
	if s.PID != 0 {
		a.reconciler.Replicas.Started(uptime.Now(), s.Key, s.PID)
	}
	if !s.Over() {
		a.replicaUsers[s.Key] = a.userOf(s)
		return
	}
	delete(a.replicaUsers, s.Key)
	a.endRun(s.Key, replica.End{
		OK:        s.Outcome == supervisor.Exited && s.Reason == "",
		Stopped:   s.Outcome == supervisor.Stopped,
		HostFault: s.Outcome == supervisor.HostFault,
		Reason:    s.Reason,
	})
}

func (a *agent) endRun(id string, end replica.End) {
	a.reconciler.Replicas.Ended(uptime.Now(), id, end)
	if end.Stopped {
		end.Reason = ""
	}
	a.endSpan(id, end.Reason)
}

// endSpan ends a run's span, if that is still open. A start lasts until the replica is ready.
func (a *agent) endSpan(id, failure string) {
	if span, ok := a.spans[id]; ok {
		delete(a.spans, id)
		if failure != "" {
			span.SetStatus(codes.Error, failure)
		}
		span.End()
	}
}
