// Package plan places a document's work on the document's own hosts, through
// the selection and the solver that a worker uses. It is pure.
package plan

import (
	"cmp"
	"context"
	"fmt"

	"github.com/billet-sched/billet/pkg/activity"
	"github.com/billet-sched/billet/pkg/api"
	"github.com/billet-sched/billet/pkg/fleet"
	"github.com/billet-sched/billet/pkg/selection"
	"github.com/billet-sched/billet/pkg/solver"
)

// Plan is where a document's work would go.
type Plan struct {
	Placements []Placement
	Unplaced   []Unplaced
	// Services is nil if the document has neither services nor replicas.
	Services *solver.Result
}

// Placement is one task on one host.
type Placement struct {
	Task   string `json:"task"`
	Host   string `json:"host"`
	GPUs   []int  `json:"gpus"`
	Reason string `json:"reason"`
	// Excluded lists the first clusters that a topology planner passed over.
	Excluded []activity.Exclusion `json:"excluded,omitempty"`
}

// Unplaced is a task that fitted nowhere when its turn came.
type Unplaced struct {
	Task     string               `json:"task"`
	Summary  string               `json:"summary"`
	Reasons  []activity.Reason    `json:"reasons"`
	Excluded []activity.Exclusion `json:"excluded,omitempty"`
	// Group is the task's gang or else its array, in words.
	Group string `json:"-"`
}

// Options are what a plan needs beside its document.
type Options struct {
	// Planner and Strategy, unless they are empty, override the document's settings.
	Planner  api.Planner
	Strategy api.Strategy
	// Owner is the client that the tasks belong to.
	Owner string
}

// Make places a valid document's tasks, and then its services around them.
func Make(ctx context.Context, doc api.Document, o Options) (Plan, error) {
	index := selection.NewIndex()
	settings := *cmp.Or(doc.Settings, new(api.Settings))
	settings.Planner = cmp.Or(o.Planner, settings.Planner)
	settings.Rebalance.Strategy = cmp.Or(o.Strategy, settings.Rebalance.Strategy)
	index.Configure(settings)
	for _, spec := range doc.Hosts {
		index.Update(fleet.NewHost(spec))
	}
	tasks, err := expand(doc.Tasks)
	if err != nil {
		return Plan{}, err
	}
	plan := placeTasks(index, tasks, o.Owner)
	if len(doc.Services) == 0 && len(doc.Current) == 0 {
		return plan, nil
	}
	result, err := placeServices(ctx, index.Hosts(), doc, settings.Rebalance)
	if err != nil {
		return Plan{}, fmt.Errorf("place the services: %w", err)
	}
	plan.Services = &result
	return plan, nil
}

// placer is a plan in the making.
type placer struct {
	Plan
	index *selection.Index
	owner string
	// A diagnosis looks at every host, so in a large pool it serves its shape for a few placements.
	diagnoses  map[string]selection.Diagnosis
	renewEvery int
}

// placeTasks offers tasks one at a time, in order, and a gang whole at its first member.
// Nothing ends, so priority, queues and `after` play no part.
func placeTasks(index *selection.Index, tasks []task, owner string) Plan {
	p := placer{index: index, owner: owner, diagnoses: map[string]selection.Diagnosis{}, renewEvery: 1 + len(index.Hosts())/8}
	gangs := map[string][]task{}
	for _, t := range tasks {
		if t.Gang != "" {
			gangs[t.Gang] = append(gangs[t.Gang], t)
		}
	}
	for _, t := range tasks {
		if t.Gang == "" {
			p.place(t)
		} else if members := gangs[t.Gang]; members[0].ID == t.ID {
			p.placeGang(members)
		}
	}
	return p.Plan
}

func (p *placer) place(t task) {
	p.index.Observe(&t.Task)
	demand := p.demand(t)
	if choice, ok := p.index.Select(demand); ok {
		if p.Placements = append(p.Placements, p.take(demand, choice)); len(p.Placements)%p.renewEvery == 0 {
			clear(p.diagnoses)
		}
		return
	}
	key := t.Context + " " + demand.Shape()
	diagnosis, known := p.diagnoses[key]
	if !known {
		diagnosis = p.index.Diagnose(demand)
		p.diagnoses[key] = diagnosis
	}
	p.refuse(t.ID, t.group, diagnosis)
}

func (p *placer) demand(t task) *selection.Demand {
	return p.index.Demand(t.Task, selection.History{Owner: p.owner})
}

func (p *placer) take(demand *selection.Demand, choice selection.Choice) Placement {
	demand.GPUs = choice.GPUs
	p.index.Take(choice.Host, demand.Claim)
	return Placement{
		Task: demand.Task, Host: choice.Host.ID(), GPUs: append([]int{}, choice.GPUs...), Reason: choice.Why.String(),
		Excluded: choice.Why.Excluded(),
	}
}

func (p *placer) refuse(id, group string, d selection.Diagnosis) {
	p.Unplaced = append(p.Unplaced, Unplaced{Task: id, Group: group, Summary: d.Summary, Reasons: d.Reasons, Excluded: d.Excluded})
}
