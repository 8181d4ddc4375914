package core

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/billet-sched/billet/internal/protocol"
	"github.com/billet-sched/billet/pkg/api"
)

// fakeAgent runs replicas as the protocol says, whenever it is told to act.
type fakeAgent struct {
	// inbox holds the orders that it has not acted on.
	inbox    []protocol.Order
	replicas map[string]*fakeReplica
	// term is the one that the last order named.
	term string
	// slow agents act only on demand. A broken partition, or "*", never gets ready.
	slow   bool
	broken map[string]bool
	dirty  bool
	// checkFailed means that its ready replicas have failed their last check.
	checkFailed bool
	// restarts is what each of its replicas reports.
	restarts int
	gone     []string
}

type fakeReplica struct {
	protocol.Replica
	wasReady, declined bool
	asOf               uint64
}

func (w *world) agent(id string) *fakeAgent {
	if w.agents[id] == nil {
		w.agents[id] = &fakeAgent{replicas: map[string]*fakeReplica{}, broken: map[string]bool{}}
	}
	return w.agents[id]
}

// leads reports whether a replica acts in its top role.
func (w *world) leads(id string, r *fakeReplica) bool {
	beat := w.beats[id]
	return r.Fallback != "" && w.agent(id).term == beat.Term && w.now.Sub(w.lastBeat[id]) < protocol.LeaseBeats*beat.Interval
}

// act has an agent take its orders and report. It returns false if there was nothing to do.
func (w *world) act(id string) bool {
	a := w.agent(id)
	if w.silent[id] || len(a.inbox) == 0 && !a.dirty {
		return false
	}
	for _, o := range a.inbox {
		known := a.replicas
		a.term = o.Term
		if o.Full {
			a.replicas = map[string]*fakeReplica{}
		}
		for _, r := range o.Replicas {
			before := cmp.Or(known[r.Key], &fakeReplica{declined: r.Known})
			now := &fakeReplica{Replica: r, wasReady: before.wasReady, declined: before.declined, asOf: before.asOf}
			if known[r.Key] == nil || now.asOf < r.Recheck || o.Full && len(r.Command) > 0 {
				now.asOf = o.Number
			}
			a.replicas[r.Key] = now
		}
		for _, key := range o.Drop {
			delete(a.replicas, key)
		}
		a.gone = append(a.gone, o.Drop...)
	}
	m := Control{Sender: id}
	for _, key := range a.gone {
		m.Replicas = append(m.Replicas, protocol.ReplicaReport{Key: key, State: protocol.ReplicaGone})
	}
	a.inbox, a.dirty, a.gone = nil, false, nil
	for _, key := range slices.Sorted(maps.Keys(a.replicas)) {
		r := a.replicas[key]
		if r.declined {
			m.Replicas = append(m.Replicas, protocol.ReplicaReport{Key: key, State: protocol.ReplicaDeclined, Reason: "it was dropped here"})
			continue
		}
		report := protocol.ReplicaReport{Key: key, State: api.ReplicaReady, Epoch: r.Epoch, Version: r.Version, Restarts: a.restarts}
		switch broken := a.broken["*"] || a.broken[r.Service] || slices.Contains(r.Command, "broken"); {
		case broken && r.wasReady:
			report.State, report.Reason = api.ReplicaFailing, "exited with code 1"
		case broken:
			report.State = api.ReplicaStarting
		default:
			r.wasReady, report.AsOf = true, r.asOf
			report.CheckFailed = a.checkFailed
		}
		if r.Fallback != "" && !w.leads(id, r) {
			report.Epoch = 0
		}
		m.Replicas = append(m.Replicas, report)
	}
	if len(m.Replicas) > 0 {
		w.control(m)
	}
	return true
}

// answer has an agent send the heartbeat that the writer has called for, if it has.
func (w *world) answer(id string) bool {
	called := !w.silent[id] && w.writer.writer.replicas.AwaitsEcho(w.writer.replicated.Hosts.Get(id)) && w.writer.writer.step.Agent(w.writer.replicated.Hosts.Get(id)).Echo != w.beats[id].Token &&
		w.writer.replicated.Hosts.Get(id).Instance() == w.beats[id].Instance
	if called {
		w.beat(id)
	}
	return called
}

// crash has the processes of a host's replicas end, and go on ending until the host is mended.
func (w *world) crash(id string) {
	a := w.agent(id)
	a.broken["*"], a.dirty = true, true
	a.restarts++
}

// wipe starts a host's agent afresh, in another data directory.
func (w *world) wipe(id, instance string) {
	w.beats[id] = &protocol.Heartbeat{Host: w.beats[id].Host, Instance: instance, Resync: true, Interval: w.writer.cfg.BeatInterval(), Term: instance}
	delete(w.agents, id)
}

// solve works out the rebalance that is due, if one is.
func (w *world) solve() bool {
	job := w.writer.NextJob(w.now)
	if job == nil {
		return false
	}
	result, err := job.Solve(context.Background())
	if err != nil {
		w.fatalf("%v", err)
	}
	w.step(func(s *State) { s.Solved(job, result, nil) })
	return true
}

// quiesce lets the solver and every agent that is not slow go on until nothing happens.
func (w *world) quiesce() {
	for round := 0; ; round++ {
		busy := w.solve()
		for _, id := range w.hostOrder {
			busy = !w.agent(id).slow && w.act(id) || busy
			busy = w.answer(id) || busy
		}
		if !busy {
			return
		}
		if round > 500 {
			w.fatalf("the pool does not come to rest")
		}
	}
}
