package core

import (
	"pgregory.net/rapid"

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
			givenUp[w.writer.partition(e.Service, *e.Partition).name()] = true
		}
	}
	m.events = len(w.events)
	earlier := m.holders
	m.holders = map[string]map[dataDirectory]bool{}
	for _, v := range w.writer.sortedServices() {
		for _, p := range v.wanted() {
			switch holders := earlier[p.name()]; {
			case v.spec.TotalLossPolicy() != api.WaitForCopy:
			case holders != nil && !givenUp[p.name()]:
				m.holders[p.name()] = holders
				m.checkPartition(t, p)
				m.flow(p)
			case p.any((*replica).inSync):
				m.begin(p)
				m.flow(p)
			}
		}
	}
}

// begin takes the pool's word for where the first data is.
func (m *dataModel) begin(p *partition) {
	m.holders[p.name()] = map[dataDirectory]bool{}
	for _, r := range p.replicas {
		if r.inSync() {
			m.holders[p.name()][dataDirectory{r.host.ID(), r.instance}] = true
		}
	}
}

func (m *dataModel) checkPartition(t *rapid.T, p *partition) {
	holders := m.holders[p.name()]
	if !p.any(func(r *replica) bool { return !r.stopping && holders[dataDirectory{r.host.ID(), r.instance}] }) {
		t.Fatalf("%s has dropped the last replica with its data", p.name())
	}
	for _, r := range p.replicas {
		if r.top && !holders[dataDirectory{r.host.ID(), r.host.instance}] {
			t.Fatalf("%s is led on %s, which lacks its data", p.name(), r.host.ID())
		}
		if r.top && p.outOfReach() {
			t.Fatalf("%s waits, and is led on %s", p.name(), r.host.ID())
		}
	}
}

func (m *dataModel) flow(p *partition) {
	w, holders := m.w, m.holders[p.name()]
	directory := func(r *replica) dataDirectory { return dataDirectory{r.host.ID(), w.beats[r.host.ID()].Instance} }
	gives := func(r *replica) bool {
		return (r.top || p.service.tops() == 0) && !w.silent[r.host.ID()] && holders[directory(r)]
	}
	if !p.any(gives) {
		return
	}
	for _, r := range p.replicas {
		// What a replica has reported of itself is true of the directory that the pool knows.
		if r.ready() {
			holders[dataDirectory{r.host.ID(), r.host.instance}] = true
		}
	}
}
