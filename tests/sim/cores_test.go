package sim

import (
	"maps"
	"slices"
	"strings"

	"github.com/billet-sched/billet/internal/agent/machine/cores"
	"github.com/billet-sched/billet/internal/agent/reconcile"
	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// This file checks that a host always has the dedicated cores that the pool has booked on it.

// slot is a resource that keeps tasks without cpu off the hosts of replicas.
const slot = "slot"

// topologies are those of the first hosts, which offer 2, 3, 4 and 2 cpu.
var topologies = map[string]cores.Topology{
	"h0": {All: cores.Set{0, 1}, Nodes: [][]cores.Set{{{0, 1}}}},
	"h1": {All: cores.Set{0, 1, 2}, Nodes: [][]cores.Set{{{0, 1}}}},
	"h2": {All: cores.Set{0, 1, 2, 3}, Nodes: [][]cores.Set{{{0, 2}}, {{1, 3}}}},
	"h3": {All: cores.Set{0}, Nodes: [][]cores.Set{{{0}}}},
}

func offerCores(host *api.Host) {
	if topology, has := topologies[host.ID]; has {
		host.CPUs = topology.CPUs()
		host.CPUsPerCore = topology.CoreSize()
		host.Features = append(host.Features, protocol.FeatureDedicatedCores)
		host.Capacity[slot] = 100_000
	}
}

// drawCores gives some tasks dedicated cores, and has others ask for no cpu, which still keeps a host's last core from them.
func (w *world) drawCores(t *api.Task) {
	switch turn := len(w.jobs) % 7; {
	case t.Count >= largeArray:
	case turn == 1 || turn == 4:
		t.DedicatedCores = true
		if t.Gang == "" {
			t.Resources[api.CPU] = api.Quantity(1+len(w.jobs)%3) * api.Core
		}
	case turn == 3:
		t.Resources = api.Resources{api.CPU: 0, slot: 1000}
	}
}

// takeCores chooses the cores of a process that is starting, as its supervisor would.
func (a *agent) takeCores(p *process) {
	topology, has := topologies[a.name]
	free := topology.All
	shares := !p.DedicatedCores
	for _, other := range a.processes {
		if other.report.Outcome == "" {
			free = free.Minus(other.cores)
			shares = shares || !other.DedicatedCores
		}
	}
	if p.DedicatedCores {
		a.seen["starts on dedicated cores"]++
		p.cores = topology.Choose(int(p.Resources[api.CPU]/api.Core), free)
		if p.cores == nil {
			a.failf("%s has no cores for %s", a.name, p.Task)
		}
	}
	if has && shares && len(free.Minus(p.cores)) == 0 {
		a.failf("%s has work that is left without a CPU when %s starts", a.name, p.Task)
	}
}

// checkDeclines demands that a host lacks cpu for an attempt only while it runs some that the pool has not booked.
func (a *agent) checkDeclines(changed []reconcile.Entry) {
	unbooked := func(e reconcile.Entry) bool {
		record := a.byKey[e.Key]
		return !e.Ended() && (record == nil || !record.active)
	}
	for _, r := range changed {
		forCPU := r.Outcome == protocol.Declined && (strings.Contains(r.Reason, "cpu") || strings.Contains(r.Reason, "core"))
		if forCPU && !a.rolledBack && !slices.ContainsFunc(slices.Collect(maps.Values(a.journal.Entries)), unbooked) {
			a.failf("%s declines %s: %s", a.name, r.Key, r.Reason)
		}
	}
}
