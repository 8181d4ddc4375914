package core

import (
	"pgregory.net/rapid"

	"github.com/billet-sched/billet/internal/scheduler/core/state/service"
	"github.com/billet-sched/billet/pkg/api"
)

// dataModel follows where each partition's data really is. Data flows from a leader whose
// host has not vanished to every replica that runs, and readiness says nothing about it.
type dataModel struct {
	w *world
	// holders has, for each partition whose data must not be lost, the directories that hold it.
	holders map[string]map[dataDirectory]bool
	events  int
}

type dataDirectory struct{ host, instance string }

func newDataModel(w *world) *dataModel {
	return &dataModel{w: w, holders: map[string]map[dataDirectory]bool{}}
}

// check demands that a partition keeps a copy, and that the top role goes only to a replica with the data.
func (m *dataModel) check(t *rapid.T) {
	w, givenUp := m.w, map[string]bool{}
	for _, e := range w.events[m.events:] {
		if e.Kind == api.EventPartitionResumed && e.Client != "" {
			givenUp[w.writer.replicated.Services.Partition(e.Service, *e.Partition).Name()] = true
		}
	}
	m.events = len(w.events)
	earlier := m.holders
	m.holders = map[string]map[dataDirectory]bool{}
	for _, v := range w.writer.replicated.Services.All() {
		for _, p := range v.Wanted() {
			switch holders := earlier[p.Name()]; {
			case v.Spec().TotalLossPolicy() != api.WaitForCopy:
			case holders != nil && !givenUp[p.Name()]:
				m.holders[p.Name()] = holders
				m.checkPartition(t, p)
				m.flow(p)
			case p.Any((*service.Replica).InSync):
				m.begin(p)
				m.flow(p)
			}
		}
	}
}

// begin takes the pool's word for where the first data is.
func (m *dataModel) begin(p *service.Partition) {
	m.holders[p.Name()] = map[dataDirectory]bool{}
	for _, r := range p.Replicas() {
		if r.InSync() {
			m.holders[p.Name()][dataDirectory{r.Host().ID(), r.Directory()}] = true
		}
	}
}

func (m *dataModel) checkPartition(t *rapid.T, p *service.Partition) {
	holders := m.holders[p.Name()]
	if !p.Any(func(r *service.Replica) bool {
		return !r.Stopping() && holders[dataDirectory{r.Host().ID(), r.Directory()}]
	}) {
		t.Fatalf("%s has dropped the last replica with its data", p.Name())
	}
	for _, r := range p.Replicas() {
		if r.Top() && !holders[dataDirectory{r.Host().ID(), r.Host().Instance()}] {
			t.Fatalf("%s is led on %s, which lacks its data", p.Name(), r.Host().ID())
		}
		if r.Top() && p.OutOfReach() {
			t.Fatalf("%s waits, and is led on %s", p.Name(), r.Host().ID())
		}
	}
}

func (m *dataModel) flow(p *service.Partition) {
	w, holders := m.w, m.holders[p.Name()]
	directory := func(r *service.Replica) dataDirectory {
		return dataDirectory{r.Host().ID(), w.beats[r.Host().ID()].Instance}
	}
	gives := func(r *service.Replica) bool {
		return (r.Top() || p.Service().Tops() == 0) && !w.silent[r.Host().ID()] && holders[directory(r)]
	}
	if !p.Any(gives) {
		return
	}
	for _, r := range p.Replicas() {
		// What a replica has reported of itself is true of the directory that the pool knows.
		if r.Ready() {
			holders[dataDirectory{r.Host().ID(), r.Host().Instance()}] = true
		}
	}
}
