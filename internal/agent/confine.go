package agent

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/agent/driver/cgroup"
	"github.com/billet-sched/billet/internal/agent/driver/process/oom"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/agent/supervisor"
	"github.com/billet-sched/billet/internal/agent/workdir"
	"github.com/billet-sched/billet/pkg/api"
)

// prepareCgroups must come before the supervisor starts, which inherits the agent's place.
func (a *agent) prepareCgroups() {
	supervisor.ReserveThreads()
	if a.NoCgroups {
		return
	}
	if err := cgroup.Own().Prepare(); err != nil {
		a.Log.Warn().Msg(err.Error())
	}
}

// run starts a process of a task or a replica, as the tasks' user and under its request.
func (a *agent) run(spec supervisor.Spec, request api.Resources) error {
	for name := range spec.ExecSpec.Env {
		// With an '=' in it, a name could pass for one of those that the agent sets.
		if before, _, found := strings.Cut(name, "="); found || name == "" {
			return fmt.Errorf("its env has a variable with no proper name, which begins %q", before)
		}
	}
	spec.User = a.user
	spec.OOMScoreAdj = oom.ScoreAdj(int64(request[api.Memory]), a.machine.TotalMemory)
	if !a.NoCgroups {
		spec.Limits = &cgroup.Limits{MilliCPU: int64(request[api.CPU]), Memory: int64(request[api.Memory])}
	}
	return a.runner.Start(spec)
}

// hireJanitor protects the directories of all that the journal holds. An attempt stays
// there until the pool has confirmed its end.
func (a *agent) hireJanitor(stored reconcile.State) {
	a.janitor = workdir.NewCleaner(a.dir, a.runner, *a.Retention, func(err error) {
		a.Log.Warn().Err(err).Msg("cannot remove an old directory")
	})
	a.retain(reconcile.Change{Put: slices.Collect(maps.Values(stored.Entries)), PutReplicas: slices.Collect(maps.Values(stored.Replicas))})
}

func (a *agent) retain(stored reconcile.Change) {
	for _, e := range stored.Put {
		a.janitor.PinAttempt(e.Key)
	}
	for _, r := range stored.PutReplicas {
		a.janitor.PinReplica(r.Key, r.Service, r.Partition)
	}
	for _, key := range slices.Concat(stored.Drop, stored.DropReplicas) {
		a.janitor.Unpin(key)
	}
}
