package sim

import (
	"fmt"
	"time"

	"github.com/billet-sched/billet/internal/agent/reconcile/replica"
	"github.com/billet-sched/billet/pkg/api"
)

const (
	serviceName, partitions = "db", 2
	leader                  = "leader"
)

// addService adds hosts that run nothing but replicas, as commands or as joined programs, and submits the service.
func (w *world) addService() {
	w.commands = w.chance(0.6)
	spec := api.Service{
		Name: serviceName, Partitions: partitions, Roles: []api.Role{{Name: leader, Count: 1}, {Name: "follower", Count: pick(w, 1, 1, 2)}},
		Delay: api.Duration(pick(w, 0, 0, 20*time.Second)), MinLive: pick(w, 0, 0, 2),
	}
	if w.commands {
		spec.Command, spec.Tags = []string{serviceName}, []string{serviceName}
		w.checks = w.chance(0.6)
	}
	if w.commands && len(w.agents)%2 == 0 {
		spec.Image = "tools"
	}
	if w.checks {
		spec.Ready = []string{"ping"}
	}
	for i := range 3 + w.IntN(2) {
		host := api.Host{ID: fmt.Sprint("p", i), Tags: spec.Tags}
		if !w.commands {
			host.Serves = []string{serviceName}
		}
		w.join(host)
	}
	w.after(time.Second, func() {
		w.service = new(job)
		w.deliver(w.service, api.Document{Services: []api.Service{spec}})
	})
}

func (a *agent) serves() bool { return len(a.host.Serves) > 0 }

func (a *agent) holdsReplicas() bool { return a.serves() || len(a.host.Tags) > 0 }

// call carries out what the reconciler asks. A command has no hooks, so it is restarted for each role.
func (a *agent) call(action replica.Action) {
	run := action.Run
	ends := func(within time.Duration, end replica.End) {
		a.after(a.upTo(within), a.own(&a.node, func() { a.endRun(run, end) }))
	}
	switch action.Op {
	case replica.Update, replica.Release, replica.Claim:
	case replica.Fetch:
		a.fetch(action.Replica)
	case replica.Revoke:
		delete(a.leads, run.Key)
	case replica.Stop, replica.Kill:
		if !a.serves() {
			ends(200*ms, replica.End{Stopped: true})
		}
	case replica.Start:
		a.runs[run.ID] = true
		if run.Kind == replica.Check {
			a.check(action)
			return
		}
		a.checkReplicaImage(action.Replica)
		if run.Role.Top() {
			a.checkLead(a, action)
			a.leads[run.Key] = action
			a.data[action.Replica.Partition].led[a.directoryOf(a.name, a.instance)] = true
		}
		if a.serves() {
			if run.Kind == replica.Main {
				a.data[action.Replica.Partition].proved[run.Key] = a.now
			}
			ends(200*ms, replica.End{OK: true})
			return
		}
		a.after(a.upTo(20*ms), a.own(&a.node, func() {
			a.reconciler.Replicas.Started(a.now, run.ID, 1)
			a.act()
		}))
		if a.now < stormFor && a.chance(0.15) {
			ends(15*time.Second, replica.End{Reason: "exited with code 1"})
		}
	}
}

// check runs a ready check. Now and then a host's checks fail for a while.
func (a *agent) check(action replica.Action) {
	run, began := action.Run, a.now
	if a.now < stormFor && a.chance(0.03) {
		a.failingUntil = a.now + a.upTo(20*time.Second)
	}
	a.after(a.upTo(pick(a.world, 20*ms, 20*ms, 2*time.Second)), a.own(&a.node, func() {
		if !a.runs[run.ID] {
			return // It was killed, and proves nothing.
		}
		if a.now < a.failingUntil {
			a.endRun(run, replica.End{Reason: "exited with code 1"})
			return
		}
		a.data[action.Replica.Partition].proved[run.Key] = began
		a.endRun(run, replica.End{OK: true})
	}))
}

func (a *agent) endRun(run replica.Run, end replica.End) {
	if !a.runs[run.ID] {
		return
	}
	delete(a.runs, run.ID)
	if !a.serves() && run.Kind == replica.Main {
		delete(a.leads, run.Key)
	}
	a.reconciler.Replicas.Ended(a.now, run.ID, end)
	a.act()
}

// leading reports whether a run's top role is still in force. A paused program checks its lease
// before it acts, and a command is taken to be fenced as promptly.
func (a *agent) leading(action replica.Action) bool {
	lease := a.reconciler.Replicas.Lease()
	return lease.Term == action.Run.Role.Term && a.now < lease.Expiry
}

// losePartition has every host of one partition vanish, one after the other.
func (w *world) losePartition(span time.Duration) {
	for number, replicas := range w.pool.Replicas(serviceName, w.IntN(partitions)) {
		w.logf("the hosts of partition %d vanish", number)
		apart := pick(w, ms, 6*time.Second)
		for _, r := range replicas {
			a, down := w.agent(r.Host), config.HostTimeout+w.upTo(span+10*time.Second)
			w.after(w.upTo(apart), func() {
				if w.now >= w.calmUntil {
					a.vanish(down)
				}
			})
		}
		return
	}
}
