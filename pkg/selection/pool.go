// Package selection decides where one task goes, and says why. A Pool holds hosts in
// memory and places tasks on them with a worker's own filters, planners and indexes, so a
// placement looks at few hosts however many there are.
//
// It is pure, and equal calls give equal results. Nothing waits here, so a task's queue,
// priority and After play no part. Package solver places the replicas of services.
package selection

import (
	"fmt"

	"github.com/billet-sched/billet/internal/placement"
	"github.com/billet-sched/billet/internal/placement/fleet"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/solver"
)

// Pool is some hosts and the tasks on them. It keeps the maps and lists of the hosts and
// tasks that it is given, so those must not change. It is not safe for concurrent use.
type Pool struct {
	index *placement.Index
	// placed has each task's host.
	placed map[string]*fleet.Host
	// A diagnosis looks at every host, so it is cached until renewEvery placements have been made.
	diagnoses              map[diagnosisKey]placement.Diagnosis
	placements, renewEvery int
}

// diagnosisKey is equal for two tasks that the same hosts refuse for the same causes.
type diagnosisKey struct {
	work  fleet.Work
	shape string
}

// NewPool returns a pool of empty hosts. Invalid hosts or settings give an api.Faults.
func NewPool(hosts []api.Host, settings api.Settings) (*Pool, error) {
	if err := (api.Document{Hosts: hosts, Settings: &settings}).Validate(api.ForPlan); err != nil {
		return nil, err
	}
	p := &Pool{
		index:      placement.NewIndex(),
		placed:     map[string]*fleet.Host{},
		diagnoses:  map[diagnosisKey]placement.Diagnosis{},
		renewEvery: 1 + len(hosts)/8,
	}
	p.index.Configure(settings)
	for _, spec := range hosts {
		p.index.Update(fleet.NewHost(spec))
	}
	return p, nil
}

// Release frees what a task holds. The pool forgets the task, so its id can be used again.
func (p *Pool) Release(task string) error {
	h := p.placed[task]
	if h == nil {
		return fmt.Errorf("release task %q: it is on no host", task)
	}
	owner := h.Claim(task).Owner
	p.index.Release(h, task)
	p.index.Forget(h, owner)
	delete(p.placed, task)
	clear(p.diagnoses)
	return nil
}

// Hosts returns where each host stands, in order of id.
func (p *Pool) Hosts() (hosts []api.HostStatus) {
	for _, h := range p.index.Hosts() {
		hosts = append(hosts, h.Status())
	}
	return hosts
}

// SolverHosts returns the hosts for a solver.Problem that places replicas around the tasks.
func (p *Pool) SolverHosts() (hosts []solver.Host) {
	for _, h := range p.index.Hosts() {
		host := solver.Host{Host: *h.Spec(), Fixed: h.TaskLoad(), FixedTasks: h.Tasks(), Closed: h.Closed()}
		host.Capacity = h.Effective()
		hosts = append(hosts, host)
	}
	return hosts
}
