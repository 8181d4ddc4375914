package agent

import (
	"context"

	"github.com/billet-sched/billet/internal/agent/inputs"
	"github.com/billet-sched/billet/internal/agent/link"
	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/files"
	"github.com/billet-sched/billet/internal/platform/uptime"
	"github.com/billet-sched/billet/internal/protocol"
)

// replicaTransfer returns a transfer that calls one of the Fetcher's methods for a replica's directory.
func (a *agent) replicaTransfer(of protocol.Replica, do func(context.Context, inputs.Request, string) error) *transfer {
	dir := a.dir.Partition(of.Service, of.Partition)
	return &transfer{
		doing: fetchingInputs,
		work: func(ctx context.Context, progress files.Progress) error {
			return a.fetchError(do(ctx, a.inputsRequest(of.Key, of.Owner, of.Inputs, progress), dir))
		},
		progress: func(text string) { a.reconciler.Replicas.Fetching(of.Key, text) },
	}
}

// prefetch brings a version's image and inputs to the host, while the process of the last version may still run.
func (a *agent) prefetch(of protocol.Replica) {
	t := a.replicaTransfer(of, a.inputs.Prefetch)
	if len(of.Inputs) == 0 {
		t.work = nil
	}
	pulled := a.addImage(t, replicaImage(of.Key, of))
	a.addMounts(t, protocol.ExecSpec{Image: of.Image, Mounts: of.Mounts})
	t.finish = func(err error) {
		if t.cancelled {
			if a.transfers.active[of.Key] == nil {
				a.dropFetched(of.Key)
			}
			return
		}
		if err == nil && pulled.digest != "" {
			a.reconciler.Replicas.Resolved(uptime.Now(), of.Key, of.Version, pulled.digest)
			return
		}
		end := replica.End{OK: err == nil, HostFault: inputs.HostFault(err)}
		if err != nil {
			end.Reason = link.BoundedReason(err.Error())
		}
		a.reconciler.Replicas.Fetched(uptime.Now(), of.Key, of.Version, end)
	}
	a.transfers.start(of.Key, t)
}

// dropFetched is for a replica that has been removed, or has neither inputs nor an image any more.
func (a *agent) dropFetched(key string) {
	if !a.transfers.stop(key) {
		a.inputs.Release(key)
		a.images.Release(key)
	}
}

// startMain starts a replica's command, once its directory holds its inputs and no earlier version's.
func (a *agent) startMain(spec supervisor.Spec, of protocol.Replica) error {
	switch {
	case len(of.Inputs) == 0 && of.Image == "":
		a.dropFetched(of.Key)
	case len(of.Inputs) == 0:
		a.inputs.Release(of.Key)
	case of.Image == "":
		a.images.Release(of.Key)
	}
	installs := len(of.Inputs) > 0 || a.inputs.HasInputs(spec.Dir)
	if !installs && of.Image == "" {
		return a.startProcess(spec, of.Resources)
	}
	a.installing[spec.Key] = &spec
	t := a.replicaTransfer(of, a.inputs.Install)
	if !installs {
		t.work = nil
	}
	// The run holds its image itself, since the replica's hold passes to the next version while this one still runs.
	pulled := a.addImage(t, replicaImage(spec.Key, of))
	a.addMounts(t, spec.ExecSpec)
	// Even a stopped run ends only here, so that the next cannot write to the directory beside it.
	t.finish = func(err error) {
		delete(a.installing, spec.Key)
		a.reconciler.Replicas.Fetching(of.Key, "")
		if t.cancelled {
			a.observeRun(supervisor.Status{Key: spec.Key, Outcome: supervisor.Stopped, Reason: neverStarted})
			return
		}
		if err == nil {
			spec.Root = pulled.root
			err = a.startProcess(spec, of.Resources)
		}
		if err != nil {
			end := unprepared(spec.Key, err)
			end.Reason = link.BoundedReason(end.Reason)
			a.observeRun(end)
		}
	}
	a.transfers.start(spec.Key, t)
	return nil
}

// retag updates what the supervisor keeps of a run, or will once the run starts.
func (a *agent) retag(run replica.Run) {
	if spec := a.installing[run.ID]; spec != nil {
		spec.Tag = tagOf(run)
	} else {
		a.supervisor.Retag(run.ID, tagOf(run))
	}
}
