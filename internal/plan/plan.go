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
}

// defaultContext holds the tasks that name no context.
const defaultContext = "doc"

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
	plan := placeTasks(index, doc.Tasks, o.Owner)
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

// placeTasks offers tasks one at a time, in order. Nothing ends, so priority, queues
// and `after` play no part.
func placeTasks(index *selection.Index, tasks []api.Task, owner string) Plan {
	var plan Plan
	// A diagnosis looks at every host, so in a large pool it serves its shape for a few placements.
	diagnoses, renewEvery := map[string]selection.Diagnosis{}, 1+len(index.Hosts())/8
	for _, task := range Named(tasks) {
		index.Observe(&task)
		demand := index.Demand(task, selection.History{Owner: owner})
		if choice, ok := index.Select(demand); ok {
			demand.GPUs = choice.GPUs
			index.Take(choice.Host, demand.Claim)
			plan.Placements = append(plan.Placements, Placement{
				Task: task.ID, Host: choice.Host.ID(), GPUs: append([]int{}, choice.GPUs...), Reason: choice.Why.String(),
				Excluded: choice.Why.Excluded(),
			})
			if len(plan.Placements)%renewEvery == 0 {
				clear(diagnoses)
			}
			continue
		}
		key := task.Context + " " + demand.Shape()
		diagnosis, known := diagnoses[key]
		if !known {
			diagnosis = index.Diagnose(demand)
			diagnoses[key] = diagnosis
		}
		plan.Unplaced = append(plan.Unplaced, Unplaced{Task: task.ID, Summary: diagnosis.Summary, Reasons: diagnosis.Reasons, Excluded: diagnosis.Excluded})
	}
	return plan
}

// Named gives every task a context, and an id that no other has.
func Named(tasks []api.Task) []api.Task {
	taken := make(map[string]bool, len(tasks))
	for _, task := range tasks {
		taken[task.ID] = true
	}
	out := make([]api.Task, len(tasks))
	for i, task := range tasks {
		if task.ID == "" {
			for task.ID = fmt.Sprintf("task-%d", i+1); taken[task.ID]; {
				task.ID += "+"
			}
		}
		task.Context = cmp.Or(task.Context, defaultContext)
		out[i] = task
	}
	return out
}
